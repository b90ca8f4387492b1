"""Conversions of the functions' arguments and results."""

from typing import Any

import torch
from torch import Tensor

from pkc.torch.core.checks import broadcasts, require_floats, require_tensor


def as_floats(tensor: Tensor, name: str) -> Tensor:
    """Integers become the default float type, as in PyTorch's functions."""
    if isinstance(tensor, Tensor) and tensor.is_floating_point():
        return tensor
    require_tensor(tensor, name)
    return tensor if tensor.is_complex() else tensor.to(torch.get_default_dtype())


def as_signed(value: Any, name: str) -> Any:
    """An unsigned 64-bit integer with the same bits, since a schema's integers are signed."""
    if not isinstance(value, int | torch.SymInt):
        if not hasattr(value, "__index__"):
            raise TypeError(f"{name} must be an integer, got {type(value).__name__}")
        value = int(value)
    if not 0 <= value < 2**64:
        raise ValueError(f"{name} must be in [0, 2**64), got {value}")
    return value - 2**64 if value >= 2**63 else value


def number_as_tensor(value: Any, dtype: torch.dtype, device: torch.device | str) -> Tensor:
    """torch.compile would make a new graph for each value that it had to fill a tensor with, but not for a factor."""
    if not torch.compiler.is_compiling():
        return torch.full((), value, dtype=dtype, device=device)
    ones = torch.ones((), dtype=torch.float64 if dtype.is_floating_point else dtype, device=device)
    return torch.mul(ones, value).to(dtype)


def into(out: Tensor | None, result: Tensor) -> Tensor:
    """The result, in `out` if that is given, which is resized to it."""
    if out is None:
        return result
    return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)


def checked_into(out: Tensor | None, result: Tensor) -> Tensor:
    """For a caller's `out`. As in PyTorch, only an empty one may have another shape."""
    if out is None:
        return result
    require_floats(out, "out")
    if out.numel() and out.shape != result.shape:
        raise ValueError(f"out must have the result's shape, {tuple(result.shape)}, got {tuple(out.shape)}")
    return into(out, result)


def autocast_type(tensor: Tensor) -> torch.dtype | None:
    """The type that autocast gives a matrix product on this tensor's device, or None where it is off."""
    device = tensor.device.type
    return torch.get_autocast_dtype(device) if device != "meta" and torch.is_autocast_enabled(device) else None


def as_autocast_would(data: Tensor, *others: Tensor | None) -> tuple[Any, ...]:
    """The operands of a matrix product, in autocast's type where it is on."""
    narrow = autocast_type(data)
    if narrow is None:
        return data, *others
    casts = (torch.float32, torch.bfloat16, torch.float16)
    return tuple(each.to(narrow) if each is not None and each.dtype in casts else each for each in (data, *others))


def promotes(data: Tensor, other: Tensor) -> bool:
    """Whether a fused op would narrow `other`, which autocast has kept wide on purpose."""
    is_wider = other.dtype != data.dtype and other.is_floating_point() and autocast_type(data) is not None
    return is_wider and broadcasts(other.shape, data.shape)
