"""Subclasses of the torch.nn modules with the same names."""

from typing import Any

from torch import Tensor, nn

from pkc.torch.dropouts import dropout
from pkc.torch.elementwise import sigmoid, silu
from pkc.torch.losses import cross_entropy
from pkc.torch.rows import log_softmax, softmax


class Sigmoid(nn.Sigmoid):
    def forward(self, input: Tensor) -> Tensor:
        return sigmoid(input)


class SiLU(nn.SiLU):
    def forward(self, input: Tensor) -> Tensor:
        return silu(input, self.inplace)


class Dropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        return dropout(input, self.p, self.training, self.inplace)


class Softmax(nn.Softmax):
    def forward(self, input: Tensor) -> Tensor:
        return softmax(input, self.dim, _stacklevel=6)


class LogSoftmax(nn.LogSoftmax):
    def forward(self, input: Tensor) -> Tensor:
        return log_softmax(input, self.dim, _stacklevel=6)


class CrossEntropyLoss(nn.CrossEntropyLoss):
    """Also takes `z_loss` and `softcap`, as keywords."""

    z_loss, softcap = 0.0, None  # for a torch.nn module that `patch` has made into this

    def __init__(self, *arguments: Any, z_loss: float = 0.0, softcap: float | None = None, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        vars(self).update(z_loss=z_loss, softcap=softcap)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        return cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
            z_loss=self.z_loss,
            softcap=self.softcap,
        )
