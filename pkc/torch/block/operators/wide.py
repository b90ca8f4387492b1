"""Operators on elements that are written as a few of the block's others, in float64, and then rounded."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from pkc.records.record import Function
from pkc.torch.block.original_kernel import constant
from pkc.torch.block.replacements import FLOATS, F, Unsupported, converted, replaces

_CHUNK = {"cpu": 1 << 14, "cuda": 1 << 24}  # elements at a time: on a CPU, the steps' arrays stay in the cache


def through_float64(function: Function, *values: Any, terms: int = 1) -> Tensor:
    """The function gets flat float64 tensors, which it must not change. It has so many `terms` for each element."""
    dtype = torch.result_type(values[0], values[-1])
    dtype = dtype if dtype.is_floating_point or dtype.is_complex else torch.get_default_dtype()
    if dtype not in FLOATS:
        raise Unsupported(f"for {dtype}")
    device = max((each.device for each in values if isinstance(each, Tensor)), key=lambda each: each.type != "cpu")
    tensors = [each if isinstance(each, Tensor) else constant(each, torch.float64) for each in values]
    tensors = torch.broadcast_tensors(*[each.to(device) for each in tensors])
    chunks = zip(*[each.reshape(-1).split(max(_CHUNK[device.type] // terms, 1024)) for each in tensors], strict=True)
    parts = [converted(function(*[each.double() for each in chunk]), dtype) for chunk in chunks]
    return (torch.cat(parts) if len(parts) > 1 else parts[0]).view(tensors[0].shape)


def in_float64(*names: str, terms: int = 1) -> Callable[[F], F]:
    """It leaves the function as it is, for others to call."""

    def record(function: F) -> F:
        replaces(*names, integers=True)(lambda *values: through_float64(function, *values, terms=terms))
        return function

    return record


def polynomial(x: Tensor, coefficients: Sequence[float]) -> Tensor:
    """They start with the lowest."""
    y = torch.full_like(x, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        y.mul_(x).add_(coefficient)
    return y
