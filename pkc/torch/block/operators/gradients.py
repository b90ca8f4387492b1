"""Operators whose derivative PyTorch picks by the device, or by the values of the whole batch."""

from typing import Any

import torch
from torch import Tensor

from pkc.records.record import Function
from pkc.torch.block.replacements import precedes


def _is_recorded(x: Tensor) -> bool:
    return x.requires_grad and torch.is_grad_enabled() and x.layout == torch.strided and x.numel() > 0


@precedes("max", "min", "median", "nanmedian")
def extreme(original: Function, x: Tensor) -> Any:
    """A GPU multiplies the gradient by a mask, which gives the other elements -0, or NaN for an infinite one."""
    if not _is_recorded(x):
        return original(x)
    with torch.no_grad():
        is_extreme = (x == original(x)) | x.isnan()
    return original(torch.where(is_extreme, x, x.detach()))


@precedes("prod.dim_int", "cumprod")
def product(original: Function, x: Tensor, dim: int, *options: Any, **keywords: Any) -> Any:
    """One zero gives every row a slower formula, so the rows that have one are multiplied apart."""
    if not _is_recorded(x) or not x.ndim:
        return original(x, dim, *options, **keywords)
    has_zero = (x == 0).any(dim, keepdim=True)
    with_zeros = original(torch.where(has_zero, x, 1), dim, *options, **keywords)
    without = original(torch.where(has_zero, 1, x), dim, *options, **keywords)
    return torch.where(has_zero if without.ndim == x.ndim else has_zero.squeeze(dim), with_zeros, without)


@precedes("_linalg_det", "_linalg_slogdet")
def determinant(original: Function, a: Tensor) -> Any:
    """Their derivatives take the saved factors for the transpose's if the matrix is contiguous, as pkc's always are."""
    return original(a.contiguous())
