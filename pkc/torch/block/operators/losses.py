"""The mean squared error. The losses that matter less to a model's time are in decomposed.py."""

import torch
from torch import Tensor

from pkc.torch.block.replacements import replaces

NONE, MEAN, SUM = range(3)


def _differences(x: Tensor, target: Tensor) -> Tensor:
    dtype = torch.promote_types(torch.result_type(x, target), torch.float32)
    return x.to(dtype) - target.to(dtype)


@replaces("mse_loss")
def mse_loss(x: Tensor, target: Tensor, reduction: int = MEAN) -> Tensor:
    differences = _differences(x, target)
    squares = differences.mul_(differences)
    loss = squares if reduction == NONE else squares.mean() if reduction == MEAN else squares.sum()
    return loss.to(torch.result_type(x, target))


@replaces("mse_loss_backward")
def mse_loss_backward(dy: Tensor, x: Tensor, target: Tensor, reduction: int) -> Tensor:
    differences = _differences(x, target).mul_(2.0 / max(x.numel(), 1) if reduction == MEAN else 2.0)
    return differences.mul_(dy.to(differences.dtype)).to(torch.result_type(x, target))
