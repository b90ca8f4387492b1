"""The conversions that C++ leaves to the processor. Every conversion of a tensor ends in `copy_`."""

from typing import Any

import torch
from torch import Tensor

from pkc._kernels import _is_recording
from pkc.torch.block.original_kernel import OriginalKernel, constant
from pkc.torch.block.replacements import FLOATS, guards


def _fits(x: Tensor, dtype: torch.dtype) -> bool:
    """Whether every value is inside the type's range, where all processors agree."""
    # To look at the values would make the host wait for a GPU, and would split a compiled program.
    if not x.is_cpu or _is_recording() or x.dtype not in FLOATS or not x.numel():
        return False
    limits = torch.iinfo(dtype)
    least, most = map(float, x.aminmax())
    return limits.min <= least and most <= limits.max


def _saturated(original: OriginalKernel, x: Tensor, dtype: torch.dtype) -> Tensor:
    """A NaN becomes 0, and a value beyond the type's range its nearest end."""
    limits = torch.iinfo(dtype)
    wide = x if x.dtype == torch.float64 else x.float()
    # One more than the largest integer is a power of two, which a float holds.
    is_above = wide >= float(limits.max + 1)
    inside = wide.masked_fill(is_above | wide.isnan(), 0).clamp_min_(float(limits.min))
    result: Tensor = original.on_tensors(torch.empty_like(inside, dtype=dtype), inside)
    # The wider unsigned types lack most operators, and all the bits of their largest value are ones.
    signed = result if dtype.is_signed else result.view(getattr(torch, f"int{limits.bits}"))
    signed.masked_fill_(is_above, limits.max if dtype.is_signed else -1)
    return result


def _rounded_to_odd(x: Tensor) -> Tensor:
    """As float32 whose last bit is 1 if it is inexact. Rounding that to float16 is as rounding x once."""
    nearest = x.float()
    bits = nearest.view(torch.int32)
    toward_zero = bits - (nearest.double().abs() > x.abs()).int()
    return toward_zero.bitwise_or_((nearest.double() != x).int()).view(torch.float32)


@guards("copy")
def copy(original: OriginalKernel, destination: Tensor, source: Any, non_blocking: bool = False) -> Any:
    dtype = destination.dtype
    if not isinstance(source, Tensor):
        return original.on_tensors(destination, constant(source, dtype), non_blocking)
    makes_integers = not (dtype.is_floating_point or dtype.is_complex or dtype == torch.bool)
    if makes_integers and (source.is_floating_point() or source.is_complex()) and not _fits(source, dtype):
        source = _saturated(original, source.real.resolve_neg(), dtype)
    elif dtype == torch.float16 and source.dtype in (torch.float64, torch.complex128):
        source = _rounded_to_odd(source.real.resolve_neg())
    return original.on_tensors(destination, source, non_blocking)
