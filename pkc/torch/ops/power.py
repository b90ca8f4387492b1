"""The power."""

from typing import Any

import torch
from torch import Tensor

import pkc
from pkc.torch.core.conversions import checked_into, number_as_tensor
from pkc.torch.core.define import define
from pkc.torch.core.definition import Operator


def _broadcast(x: Tensor, y: Tensor) -> Any:
    """The kernel takes a 0-d tensor as it is."""
    return torch.broadcast_tensors(x, y) if x.ndim and y.ndim else (x, y)


_pow: Operator = define("pow", torch.pow, kernel=lambda x, y: pkc.pow(*_broadcast(x, y)))


def _sample_of(value: Any) -> Any:
    """Promotes as the value does. torch.compile cannot follow torch.result_type."""
    if isinstance(value, Tensor):
        return torch.empty((0,) * min(value.ndim, 1), dtype=value.dtype)
    return 0 if isinstance(value, int) else 0.0


def _rank(value: Any) -> int:
    return value.ndim if isinstance(value, Tensor) else -1


def pow(input: Tensor | float, exponent: Tensor | float, *, out: Tensor | None = None) -> Tensor:
    """As torch.pow, where the result is floats."""
    data = exponent if _rank(exponent) > _rank(input) else input
    if not isinstance(data, Tensor):
        raise TypeError(f"input or exponent must be a tensor, got {type(input).__name__} and {type(exponent).__name__}")
    dtype = (_sample_of(input) * _sample_of(exponent)).dtype
    if not dtype.is_floating_point:
        raise TypeError(f"input or exponent must hold floats, but their power would be {dtype}")
    wide = torch.promote_types(dtype, torch.float32)

    def operand(value: Tensor | float) -> Tensor:
        if not isinstance(value, Tensor):
            return number_as_tensor(value, wide, data.device)
        return value.to(dtype) if value.ndim else value.to(data.device, wide)

    return checked_into(out, _pow(operand(input), operand(exponent)).to(dtype))
