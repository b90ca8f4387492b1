"""Results are made in the layout that PyTorch is likely to give them, which saves the rehearsal a copy."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

_CHUNK = {"cpu": 1 << 18, "cuda": 1 << 26}  # elements at a time


def has_channels_last(x: Tensor) -> bool:
    return x.ndim > 3 and x.stride(1) == 1 and x.stride(-1) > 1


def new_image(x: Tensor, shape: Sequence[int], channels_last: bool, dtype: torch.dtype | None = None) -> Tensor:
    if not channels_last:
        return x.new_empty(shape, dtype=dtype)
    return x.new_empty(shape[0], *shape[2:], shape[1], dtype=dtype).movedim(-1, 1)


def by_planes(function: Callable[[Tensor], Tensor], x: Tensor, size: list[int]) -> Tensor:
    """For a function that takes each channel's plane to this size through many temporaries, which then stay small."""
    space = x.shape[-len(size) :]
    count = max(_CHUNK[x.device.type] // max(math.prod(space), math.prod(size), 1), 1)
    if x.numel() <= count * math.prod(space):
        return function(x)
    planes = x.reshape(1, -1, *space)
    y = x.new_empty(*planes.shape[:2], *size)
    for part, out in zip(planes.split(count, 1), y.split(count, 1), strict=True):
        out.copy_(function(part))
    return y.view(*x.shape[: -len(size)], *size)
