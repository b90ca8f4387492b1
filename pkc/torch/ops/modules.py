"""Subclasses of the torch.nn modules with the same names.

Each runs PyTorch's own code where `fallback.obstacle` finds that the kernels cannot. TorchScript compiles only what is
outside the `is_scripting` branch.
"""

# ruff: noqa: SIM102 TorchScript skips a branch only if is_scripting() is its whole condition.

from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.jit import is_scripting  # type: ignore[attr-defined]

from pkc.torch.core import fallback
from pkc.torch.ops.activations import gelu, sigmoid, silu
from pkc.torch.ops.dropout import dropout
from pkc.torch.ops.losses.cross_entropy import cross_entropy
from pkc.torch.ops.losses.options import options_for, stock_loss
from pkc.torch.ops.norms import layer_norm, rms_norm
from pkc.torch.ops.softmax import log_softmax, softmax


class _Kernel(nn.Module):
    # The class that `patch` found here. TorchScript would try to compile it if it had an annotation.
    _pkc_was = cast(Any, None)

    def __getstate__(self) -> Any:
        """Even a None is stored, since a pickle without it is an old one."""
        return {"_pkc_was": None} | super().__getstate__()  # type: ignore[no-untyped-call]

    def _get_name(self) -> str:
        is_own = type(self).__module__ == "pkc.torch"
        return f"pkc.torch.{type(self).__name__}" if is_own else type(self).__name__

    def _own(self, input: Tensor, order: torch.memory_format) -> Tensor:
        """The input of a swapped module, in the order that the stock one gives its result.

        PyTorch's backward pass reads the output, so a stock model may change the input that pkc's would read.
        """
        if self._pkc_was is None:
            return input
        if torch.is_grad_enabled() and input.requires_grad:
            return input.clone(memory_format=order)
        return input if order == torch.preserve_format else input.contiguous()


def _takes(module: nn.Module, *tensors: Any) -> bool:
    """After `unpatch`, a wrapper that another library made of the forward may still call it."""
    return isinstance(module, _Kernel) and not fallback.runs_stock(type(module).__name__, fallback.obstacle(*tensors))


class Sigmoid(_Kernel, nn.Sigmoid):
    """A torch.nn.Sigmoid that calls pkc.torch.sigmoid."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting():
            if _takes(self, input):
                return sigmoid(self._own(input, torch.preserve_format))
        return torch.sigmoid(input)


class SiLU(_Kernel, nn.SiLU):
    """A torch.nn.SiLU that calls pkc.torch.silu."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting():
            if _takes(self, input):
                return silu(input, self.inplace)
        return F.silu(input, self.inplace)


class GELU(_Kernel, nn.GELU):
    """A torch.nn.GELU that calls pkc.torch.gelu."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting():
            if _takes(self, input):
                return gelu(input, self.approximate)
        return F.gelu(input, approximate=self.approximate)


class LayerNorm(_Kernel, nn.LayerNorm):
    """A torch.nn.LayerNorm that calls pkc.torch.layer_norm."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting():
            if _takes(self, input, self.weight, self.bias):
                y = layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)
                return y if self._pkc_was is None else y.contiguous()
        return F.layer_norm(input, self.normalized_shape, self.weight, self.bias, self.eps)


class RMSNorm(_Kernel, nn.RMSNorm):
    """A torch.nn.RMSNorm that calls pkc.torch.rms_norm."""

    def forward(self, x: Tensor) -> Tensor:
        if not is_scripting():
            if _takes(self, x, self.weight):
                return rms_norm(x, self.normalized_shape, self.weight, self.eps)
        return F.rms_norm(x, self.normalized_shape, self.weight, self.eps)


class Dropout(_Kernel, nn.Dropout):
    """A torch.nn.Dropout that calls pkc.torch.dropout."""

    def __getattr__(self, name: str) -> Any:
        """`as_stock` is what a graph of torch.fx takes in this one's place. TorchScript would compile a property."""
        return (
            nn.Dropout(self.p, self.inplace).train(self.training) if name == "as_stock" else super().__getattr__(name)
        )

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting():
            if isinstance(input, torch.fx.Proxy):
                # A graph that calls a module follows `train` and `eval`.
                path = cast(Any, input.tracer).path_of_module(self)
                if path:
                    return input.tracer.create_proxy("call_module", f"{path}.as_stock", (input,), {})
            # In evaluation it returns its input, and there is nothing to warn of.
            if self.training and self.p != 0 and _takes(self, input):
                return dropout(input, self.p, True, self.inplace)
        return F.dropout(input, self.p, self.training, self.inplace)


class Softmax(_Kernel, nn.Softmax):
    """A torch.nn.Softmax that calls pkc.torch.softmax."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting():
            if _takes(self, input):
                return softmax(self._own(input, torch.contiguous_format), self.dim, _stacklevel=6)
        return F.softmax(input, self.dim, _stacklevel=5)


class LogSoftmax(_Kernel, nn.LogSoftmax):
    """A torch.nn.LogSoftmax that calls pkc.torch.log_softmax."""

    def forward(self, input: Tensor) -> Tensor:
        if not is_scripting():
            if _takes(self, input):
                return log_softmax(self._own(input, torch.contiguous_format), self.dim, _stacklevel=6)
        return F.log_softmax(input, self.dim, _stacklevel=5)


class CrossEntropyLoss(_Kernel, nn.CrossEntropyLoss):
    """A torch.nn.CrossEntropyLoss that calls pkc.torch.cross_entropy. It also takes `z_loss` and `softcap`."""

    z_loss, softcap = 0.0, None  # for a torch.nn module that `patch` has made into this
    __constants__ = [*nn.CrossEntropyLoss.__constants__, "z_loss", "softcap"]  # noqa: RUF012, TorchScript reads these

    def __init__(
        self,
        weight: Tensor | None = None,
        size_average: bool | None = None,
        ignore_index: int = -100,
        reduce: bool | None = None,
        reduction: str = "mean",
        label_smoothing: float = 0.0,
        *,
        z_loss: float = 0.0,
        softcap: float | None = None,
    ) -> None:
        super().__init__(weight, size_average, ignore_index, reduce, reduction, label_smoothing)
        vars(self).update(z_loss=z_loss, softcap=softcap)

    def forward(self, input: Tensor, target: Tensor) -> Tensor:
        if not is_scripting():
            if _takes(self, input, target, self.weight):
                return self._by_kernel(input, target)
            if isinstance(self, _Kernel) and (self.z_loss or self.softcap is not None):
                return self._by_formula(input, target)
        else:
            assert self.z_loss == 0 and self.softcap is None, "TorchScript cannot apply z_loss or softcap"
        return F.cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
        )

    # TorchScript parses all of `forward`, and refuses `**` even in a branch that it skips.
    def _by_kernel(self, input: Tensor, target: Tensor) -> Tensor:
        return cross_entropy(input, target, self.weight, **self._options())

    def _by_formula(self, input: Tensor, target: Tensor) -> Tensor:
        axis = min(input.ndim - 1, 1)
        return stock_loss(input, target, options_for(input, self.weight, axis=axis, **self._options()))

    def _options(self) -> dict[str, Any]:
        names = ("ignore_index", "reduction", "label_smoothing", "z_loss", "softcap")
        return {name: getattr(self, name) for name in names}
