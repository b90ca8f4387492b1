"""Sums into indexed places, which are added in order of position, and the other reductions into them."""

import math
from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

import pkc
from pkc._kernels import _add_rows
from pkc.torch.block.operators.complex_numbers import on_parts
from pkc.torch.block.original_kernel import OriginalKernel
from pkc.torch.block.replacements import (
    COMPLEX,
    FLOATS,
    NARROW,
    OutOfRange,
    Unsupported,
    guards,
    holds_floats,
    on_host,
    rehearsed,
    replaces,
    require,
    widened,
)
from pkc.torch.core.results import statistic_type

_SPARSE = 32  # elements for each index, from which an update in place touches only those that it names
_ROWS_FOR_EACH_TERM = 32  # the most that a table may have, where `_add_rows` walks all of them
_MANY = 4096  # with so many rows of one element, `scatter_add` is quicker than `_add_rows`


def _adds_densely(target: Tensor, count: int) -> bool:
    """Whether so many terms repay a pass over the whole target."""
    return target.is_cpu and count * _SPARSE > target.numel()


def _checked(index: Tensor, length: int, wraps: bool) -> Tensor:
    """As int64 from 0 up. If it `wraps`, a negative one counts from the end."""
    require(index.dtype in (torch.int64, torch.int32), f"an index must be int64 or int32, got {index.dtype}")
    least, most = map(int, index.aminmax()) if index.numel() else (0, -1)
    if least < -length * wraps or most >= length:
        raise OutOfRange(f"an index is out of range for an axis of length {length}")
    return index.long() % length if least < 0 else index.long()


def _takes_rows(table: Tensor, rows: Tensor) -> bool:
    """Whether `_add_rows` suits. A CPU skips a row with no terms in one step, and a GPU in one for each column."""
    terms = rows.numel() if table.is_cpu else len(rows)
    return table.is_contiguous() and terms * _ROWS_FOR_EACH_TERM > len(table)


def _accumulate(target: Tensor, indices: Sequence[Tensor], values: Tensor, wraps: bool) -> None:
    """target[indices] += values, where the indices are for the first axes. Only the places named are touched."""
    require(values.dtype == target.dtype, f"the values must have self's dtype, {target.dtype}, got {values.dtype}")
    indexed, rest = target.shape[: len(indices)], target.shape[len(indices) :]
    checked = [_checked(*each, wraps).to(target.device) for each in zip(indices, indexed, strict=True)]
    places = checked[0]
    for index, length in zip(checked[1:], indexed[1:], strict=True):
        places = index.add(places, alpha=length)
    rows = values.expand(*places.shape, *rest).reshape(places.numel(), math.prod(rest))
    if not rows.numel():
        return
    if rows.shape[1] == 1 and len(rows) >= _MANY and target.is_contiguous() and _adds_densely(target, len(rows)):
        target.view(-1).scatter_add_(0, places.flatten(), rows.flatten())
        return
    if target.is_contiguous() and _takes_rows(table := target.view(-1, rows.shape[1]), rows):
        _add_rows(table, places.flatten(), rows)
        return
    touched, inverse = places.flatten().unique(return_inverse=True)
    sums = pkc.embedding_backward(widened(rows), inverse, len(touched)).view(-1, *rest)
    if len(indices) == 1:  # these two move whole rows, and so are faster
        target.index_copy_(0, touched, sums.add_(target.index_select(0, touched)).to(target.dtype))
        return
    where = torch.unravel_index(touched, indexed)
    target[where] = sums.add_(target[where]).to(target.dtype)


def _overlap(a: Tensor, b: Tensor) -> bool:
    """Like PyTorch, it judges only tensors that have no gaps."""
    are_near = a.device == b.device and -b.nbytes < b.data_ptr() - a.data_ptr() < a.nbytes
    return are_near and all(each.numel() and each.permute(each.dim_order()).is_contiguous() for each in (a, b))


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
    require(not _overlap(x, values), "index_put_: the values share memory with the tensor that is written to")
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


def _spread(index: Tensor, dim: int, source: Tensor) -> Tensor:
    """An index of slices, as one of each of their elements."""
    return index.long().reshape(-1, *[1] * (source.ndim - 1)).movedim(0, dim).expand(source.shape)


@replaces("index_add")
def index_add(x: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: float = 1, out: Any = None) -> Tensor:
    source = source if alpha == 1 else source * alpha
    if x.is_cpu and x.ndim == 2 and dim % 2 == 0 and index.ndim == 1 and _takes_rows(x, source):
        # This is how experts add their tokens. On the host, the kernel checks the indices by itself.
        try:
            return cast(Tensor, _add_rows(x if out is x else x.clone(), index, source))
        except IndexError as error:
            raise OutOfRange(*error.args) from None
    if x.is_cpu and x.ndim > 1 and 2 * source.numel() > x.numel():
        index = _checked(index, x.shape[dim], wraps=False)
        return x.scatter_add(dim, _spread(index, dim, source), source)
    result = x if out is x else x.clone()
    target, values = (torch.atleast_1d(each).movedim(dim, 0) for each in (result, source))
    _accumulate(target, [index.flatten()], values, wraps=False)
    return result


@guards("scatter_add")
@rehearsed
def scatter_add(original: OriginalKernel, x: Tensor, dim: int, index: Tensor, source: Tensor, **out: Tensor) -> Any:
    if x.dtype in COMPLEX:
        return original.deliver(on_parts(torch.scatter_add, x, dim, index, source), original.destinations((x,), out))
    if not holds_floats(x):
        return original.on_tensors(x, dim, index, source, **out)
    destinations = original.destinations((x,), out)
    if _adds_densely(x, index.numel()) or (x.is_cpu and not original.is_in_place):
        # The CPU's kernel adds in order of position. A -0 stays only where nothing was added.
        sums = torch.full_like(x, -0.0, dtype=statistic_type(x))
        terms = widened(source) + 0.0
        sums = original.on_tensors(sums, dim, index, terms, **dict.fromkeys(original.outs, sums))
        return original.deliver(sums.add_(x).to(x.dtype), destinations)
    result = x if original.is_in_place else x.clone()
    if index.numel():
        target, index, source = torch.atleast_1d(result, index, source)
        axes = [torch.arange(length, device=x.device) for length in index.shape]
        indices = list(torch.meshgrid(axes, indexing="ij"))
        indices[dim] = index
        _accumulate(target, indices, source[tuple(map(slice, index.shape))], wraps=False)
    return original.deliver(result, destinations)


def _reduced(x: Tensor, dim: int, index: Tensor, source: Tensor, how: str, includes_self: bool) -> Tensor:
    """A sum or a mean."""
    start = widened(x) if includes_self else widened(x).scatter(dim, index, 0)
    y = start.scatter_add(dim, index, widened(source))
    if how == "mean":
        ones = index.new_ones(()).long().expand(index.shape)
        y /= torch.full_like(x, includes_self, dtype=torch.int64).scatter_add_(dim, index, ones).clamp_min_(1)
    return y.to(x.dtype)


@guards("scatter_reduce")
@rehearsed
def scatter_reduce(
    original: OriginalKernel,
    x: Tensor,
    dim: int,
    index: Tensor,
    source: Tensor,
    how: str,
    *,
    include_self: bool = True,
    **out: Tensor,
) -> Any:
    if not holds_floats(x):
        return original.on_tensors(x, dim, index, source, how, include_self=include_self, **out)
    if how in ("sum", "add", "mean"):
        return original.deliver(_reduced(x, dim, index, source, how, include_self), original.destinations((x,), out))
    if how not in ("prod", "multiply"):
        # Which of two zeros is the larger depends on the instruction.
        return original.on_tensors(x, dim, index, source, how, include_self=include_self, **out).add_(0.0)
    if x.dtype in NARROW:
        y = x.float().scatter_reduce(dim, index, source.float(), how, include_self=include_self)
        return original.deliver(y.to(x.dtype), original.destinations((x,), out))
    return on_host(original, x, dim, index, source, how, include_self=include_self, **out)  # in order of position


@replaces("index_reduce")
def index_reduce(x: Tensor, dim: int, index: Tensor, source: Tensor, how: str, *, include_self: bool = True) -> Any:
    target, values = torch.atleast_1d(x, source)
    return target.scatter_reduce(dim, _spread(index, dim, values), values, how, include_self=include_self).view(x.shape)


@replaces("put")
def put(x: Tensor, index: Tensor, source: Tensor, accumulate: bool = False, *, in_place: bool = False) -> Tensor:
    result = x if in_place else x.clone()
    if ((index < -x.numel()) | (index >= x.numel())).any():
        raise OutOfRange(f"put: an index is out of range for {x.numel()} elements")
    if index.numel():
        target = torch.atleast_1d(result)
        target.index_put_(torch.unravel_index(index.flatten() % x.numel(), target.shape), source.flatten(), accumulate)
    return result


@replaces("embedding_dense_backward")
def embedding_backward(dy: Tensor, index: Tensor, rows: int, padding_index: int, scales_by_frequency: bool) -> Any:
    table = pkc.embedding_backward(dy, index, rows, padding_index=None if padding_index < 0 else padding_index)
    if scales_by_frequency:
        table.div_(index.flatten().bincount(minlength=rows).clamp_min(1)[:, None])
    return table
