"""Sums into indexed places, which are added in order of position, and sorts, whose ties stay in order."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

import pkc
from pkc.torch.block.original_kernel import OriginalKernel
from pkc.torch.block.replacements import FLOATS, OutOfRange, Unsupported, guards, replaces, require, widened


def _accumulate(target: Tensor, indices: Sequence[Tensor], values: Tensor, wraps: bool) -> None:
    """target[indices] += values, where the indices are for the first axes. Only the places named are touched."""
    require(values.dtype == target.dtype, f"the values must have self's dtype, {target.dtype}, got {values.dtype}")
    indexed, rest = target.shape[: len(indices)], target.shape[len(indices) :]
    places = torch.zeros((), dtype=torch.int64, device=target.device)
    for index, length in zip(indices, indexed, strict=True):
        require(index.dtype in (torch.int64, torch.int32), f"an index must be int64 or int32, got {index.dtype}")
        if ((index < -length * wraps) | (index >= length)).any():
            raise OutOfRange(f"an index is out of range for an axis of length {length}")
        places = places * length + index.to(target.device, torch.int64) % max(length, 1)
    rows = widened(values).expand(*places.shape, *rest).reshape(places.numel(), math.prod(rest))
    if not rows.numel():
        return
    touched, inverse = places.flatten().unique(return_inverse=True)
    sums = pkc.embedding_backward(rows, inverse, len(touched)).view(-1, *rest)
    where = torch.unravel_index(touched, indexed)
    target[where] = sums.add_(target[where]).to(target.dtype)


@guards("_index_put_impl")
def index_put(
    original: OriginalKernel, x: Tensor, indices: list[Any], values: Tensor, accumulate: bool = False, *more: Any
) -> Any:
    if not accumulate or not (x.is_floating_point() or x.is_complex()):
        # The writes follow the order of the operands in memory, which matters only for indices of several axes.
        if any(each is not None and each.ndim > 1 and each.dtype != torch.bool for each in indices):
            indices = [each if each is None else each.contiguous() for each in indices]
            values = values.contiguous()
        return original.on_tensors(x, indices, values, accumulate, *more)
    if x.dtype not in FLOATS:
        raise Unsupported(f"for {x.dtype}")
    by_axis: list[Any] = []
    for index in indices:
        if index is None or index.dtype not in (torch.bool, torch.uint8):
            by_axis.append(index)
        elif index.shape != x.shape[len(by_axis) : len(by_axis) + index.ndim]:
            raise IndexError(f"a mask of shape {tuple(index.shape)} does not match a tensor of shape {tuple(x.shape)}")
        else:
            by_axis.extend(index.nonzero(as_tuple=True))
    axes = [axis for axis, index in enumerate(by_axis) if index is not None]
    given = torch.broadcast_tensors(*[by_axis[axis] for axis in axes])
    target = x.movedim(axes, list(range(len(axes))))
    # The indices' axes stand where the indexed ones did if those are adjacent, and otherwise first.
    first = axes[0] if axes[-1] - axes[0] + 1 == len(axes) else 0
    rest, count = target.shape[len(axes) :], given[0].ndim
    values = values.to(x.device).expand(*rest[:first], *given[0].shape, *rest[first:])
    _accumulate(target, given, values.movedim(list(range(first, first + count)), list(range(count))), wraps=True)
    return x


@replaces("index_add")
def index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1, out: Any = None) -> Tensor:
    result = x if out is x else x.clone()
    target, values = (torch.atleast_1d(each).movedim(dim, 0) for each in (result, source))
    _accumulate(target, [index.flatten()], values if alpha == 1 else values * alpha, wraps=False)
    return result


@replaces("scatter_add")
def scatter_add(x: Tensor, dim: int, index: Tensor, source: Tensor, *, out: Tensor | None = None) -> Tensor:
    result = x if out is x else x.clone()
    if not index.numel():
        return result
    target, index, source = torch.atleast_1d(result, index, source)
    indices = list(torch.meshgrid([torch.arange(length, device=x.device) for length in index.shape], indexing="ij"))
    indices[dim] = index
    _accumulate(target, indices, source[tuple(map(slice, index.shape))], wraps=False)
    return result


@replaces("embedding_dense_backward")
def embedding_backward(dy: Tensor, index: Tensor, rows: int, padding_index: int, scales_by_frequency: bool) -> Any:
    table = pkc.embedding_backward(dy, index, rows, padding_index=None if padding_index < 0 else padding_index)
    if scales_by_frequency:
        table.div_(index.flatten().bincount(minlength=rows).clamp_min(1)[:, None])
    return table


@guards("sort")
def sort(original: OriginalKernel, x: Tensor, *, stable: bool | None, **keywords: Any) -> Any:
    return original.on_tensors(x, stable=True, **keywords)


@guards("topk")
def topk(
    original: OriginalKernel, x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True, **out: Any
) -> Any:
    """The first k of a stable sort. PyTorch's own selection serves where it meets no tie."""
    if out:
        return original.deliver(tuple(x.topk(k, dim, largest)), original.destinations((x,), out))
    if not x.ndim or not 0 < k <= x.size(dim):
        return original.on_tensors(x, k, dim, largest)
    values, indices = original.on_tensors(x, min(k + 1, x.size(dim)), dim, largest)
    others = values.size(dim) - 1
    if ((values.narrow(dim, 0, others) == values.narrow(dim, 1, others)).any() | values.isnan().any()).item():
        values, indices = x.sort(dim=dim, descending=largest, stable=True)
    return tuple(each.narrow(dim, 0, k).clone(memory_format=torch.contiguous_format) for each in (values, indices))
