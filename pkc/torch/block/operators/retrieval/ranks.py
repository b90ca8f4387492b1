"""Values that are picked by their rank. Each comes from a stable sort, in which NaN is the largest value."""

from typing import Any

import torch
from torch import Tensor

from pkc._kernels import _top_indices
from pkc.torch.block.original_kernel import OriginalKernel
from pkc.torch.block.replacements import FLOATS, guards, replaces


@guards("sort")
def sort(original: OriginalKernel, x: Tensor, *, stable: bool | None, **keywords: Any) -> Any:
    return original.on_tensors(x, stable=True, **keywords)


@guards("topk")
def topk(
    original: OriginalKernel, x: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True, **out: Any
) -> Any:
    """The first k of a stable sort. Where pkc has no kernel, PyTorch's own selection serves if it meets no tie."""
    if out:
        return original.deliver(tuple(x.topk(k, dim, largest)), original.destinations((x,), out))
    if not x.ndim or not 0 < k <= x.size(dim):
        return original.on_tensors(x, k, dim, largest)
    if x.is_cpu and x.dtype in FLOATS:
        indices = _top_indices(x.movedim(dim, -1), k, largest).movedim(-1, dim).contiguous()
        return x.gather(dim, indices), indices
    values, indices = original.on_tensors(x, min(k + 1, x.size(dim)), dim, largest)
    others = values.size(dim) - 1
    if ((values.narrow(dim, 0, others) == values.narrow(dim, 1, others)).any() | values.isnan().any()).item():
        values, indices = x.sort(dim=dim, descending=largest, stable=True)
    return tuple(each.narrow(dim, 0, k).clone(memory_format=torch.contiguous_format) for each in (values, indices))


def _picked(x: Tensor, dim: int, keepdim: bool, rank_of: Any) -> tuple[Tensor, ...]:
    """`rank_of` gets the sorted values along the last axis, and keeps that axis."""
    if not x.ndim:
        return x.clone(), torch.zeros_like(x, dtype=torch.int64)
    ordered = x.movedim(dim, -1).sort(stable=True)
    rank = rank_of(ordered.values)
    picked = [each.gather(-1, rank) for each in ordered]
    return tuple(each.movedim(-1, dim) if keepdim else each.squeeze(-1) for each in picked)


def _count_numbers(values: Tensor) -> Tensor:
    return (~values.isnan()).sum(-1, keepdim=True)


def _middle(values: Tensor) -> Tensor:
    """The lower of two, or the first NaN."""
    numbers = _count_numbers(values)
    return numbers.masked_fill(numbers == values.shape[-1], (values.shape[-1] - 1) // 2)


def _replace_median(name: str, rank_of: Any) -> None:
    @replaces(name)
    def median(x: Tensor, dim: int | None = None, keepdim: bool = False) -> Any:
        if dim is not None:
            return _picked(x, dim, keepdim, rank_of)
        return _picked(x.flatten(), 0, False, rank_of)[0] if x.numel() else x.new_full((), torch.nan)


_replace_median("median", _middle)
_replace_median("nanmedian", lambda values: (_count_numbers(values) - 1).clamp_min(0) >> 1)


@replaces("kthvalue")
def kthvalue(x: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    return _picked(x, dim, keepdim, lambda values: values.new_full((*values.shape[:-1], 1), k - 1, dtype=torch.int64))


def _end_of_longest_run(values: Tensor) -> Tensor:
    places = torch.arange(values.shape[-1], device=values.device)
    starts = (places * (values != values.roll(1, -1))).cummax(-1).values
    return (places - starts).argmax(-1, keepdim=True)


@replaces("mode")
def mode(x: Tensor, dim: int = -1, keepdim: bool = False) -> tuple[Tensor, ...]:
    """The least of the commonest values, at its last place."""
    return _picked(x, dim, keepdim, _end_of_longest_run)


@guards("_cummax_helper", "_cummin_helper")
def running_extreme(original: OriginalKernel, x: Tensor, values: Tensor, indices: Tensor, dim: int) -> None:
    """The CPU's kernel only compares, and takes the last of equal values."""
    if x.is_cpu:
        original.on_tensors(x, values, indices, dim)
        return
    found = (torch.cummax if "max" in original.name else torch.cummin)(x.cpu(), dim)
    values.copy_(found.values)
    indices.copy_(found.indices)
