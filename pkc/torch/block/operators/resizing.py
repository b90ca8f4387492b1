"""Resizing images."""

from typing import Any

import torch
from torch import Tensor

from pkc.torch.block.names import stem
from pkc.torch.block.operators.decomposed import decomposition
from pkc.torch.block.original_kernel import OriginalKernel
from pkc.torch.block.replacements import guards, rehearsed, replaces


@replaces("upsample_bilinear2d")
def bilinear(x: Tensor, size: list[int], aligns_corners: bool, *scales: float | None) -> Any:
    """PyTorch's kernel leaves an axis as it is if its length stays, whatever the scale. The decomposition does not."""
    scales = (*scales, None, None)[:2]
    used = [None if new == old else scale for new, old, scale in zip(size, x.shape[2:], scales, strict=True)]
    return decomposition("upsample_bilinear2d")(x, size, aligns_corners, *used)


@replaces("_adaptive_avg_pool2d")
def adaptive_means(x: Tensor, size: list[int]) -> Any:
    return decomposition("_adaptive_avg_pool2d")(x, size) if all(size) else x.new_empty(*x.shape[:-2], *size)


def gathered_as_on_host(name: str, x: Tensor, *options: Any) -> Tensor:
    """A CPU resizes an image of each element's coordinates, which says what to take along each axis."""
    dtype = torch.promote_types(x.dtype, torch.float32)  # in which it computes the places
    axes = [torch.arange(length, device="cpu").to(dtype) for length in x.shape[2:]]
    coordinates = torch.stack(torch.meshgrid(axes, indexing="ij"))
    places = getattr(torch.ops.aten, name).default(coordinates[None], *options)[0]
    for axis, along in enumerate(places):
        line = along.movedim(axis, -1)[(0,) * (along.ndim - 1)]
        x = x.index_select(2 + axis, line.long().to(x.device))
    return x


@guards("upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d")
@rehearsed
def nearest(original: OriginalKernel, x: Tensor, *options: Any, **out: Tensor) -> Any:
    """Its kernels for other layouts and devices take other elements than that for a contiguous tensor on a CPU."""
    destinations = original.destinations((x,), out)
    if not x.is_cpu:
        return original.deliver(gathered_as_on_host(stem(original.name), x, *options), destinations)
    if destinations:
        return original.deliver(getattr(torch.ops.aten, stem(original.name)).default(x, *options), destinations)
    return original.on_tensors(x.contiguous(), *options)
