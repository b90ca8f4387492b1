"""Bags of a table's rows. A bag's rows are added in order of position, as are the terms of a row's gradient."""

from typing import Any

import torch
from torch import Tensor

import pkc
from pkc.records.record import Function
from pkc.torch.block.replacements import OutOfRange, Unsupported, replaces, require, widened

SUM, MEAN, MAX = range(3)
_CHUNK = {"cpu": 1 << 20, "cuda": 1 << 26}  # gathered values at a time


def _by_columns(function: Function, table: Tensor, count: int) -> Any:
    """For a function that gathers so many of the table's rows, and treats each column by itself."""
    parts = [function(part) for part in table.split(max(_CHUNK[table.device.type] // max(count, 1), 16), 1)]
    return [torch.cat(each, 1) if len(each) > 1 else each[0] for each in zip(*parts, strict=True)]


def _largest(rows: Tensor, indices: Tensor, bags: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """With the table's row that each value came from, which is the first of equals, or -1 for an empty bag."""
    spread = bags[:, None].expand_as(rows)
    largest = rows.new_zeros(count, rows.shape[1]).scatter_reduce_(0, spread, rows, "amax", include_self=False)
    places = torch.arange(len(rows), device=rows.device)[:, None].expand_as(rows)
    places = places.masked_fill((rows != largest[bags]) & ~rows.isnan(), len(rows))
    first = places.new_full(largest.shape, len(rows)).scatter_reduce_(0, spread, places, "amin")
    return largest, torch.cat([indices, indices.new_full((1,), -1)])[first]


@replaces("_embedding_bag", "_embedding_bag_forward_only")
def bag(
    weight: Tensor,
    indices: Tensor,
    offsets: Tensor,
    scales_by_frequency: bool = False,
    mode: int = SUM,
    sparse: bool = False,
    factors: Tensor | None = None,
    has_last_offset: bool = False,
    padding_index: int = -1,
) -> tuple[Tensor, ...]:
    """The other results are for the backward pass: each index's bag or -1, the bags' sizes, and for MAX the rows."""
    indices, offsets = indices.flatten().long(), offsets.long()
    count = len(offsets) - has_last_offset
    ends = torch.cat([offsets, offsets.new_full((1,), len(indices))])
    is_ordered = not len(offsets) or (bool(ends[0] == 0) and bool((ends.diff() >= 0).all()))
    require(is_ordered, f"offsets must start at 0, never decrease, and be at most the {len(indices)} indices")
    if ((indices < 0) | (indices >= len(weight))).any():
        raise OutOfRange(f"embedding_bag: an index is out of range for a table of {len(weight)} rows")
    bags = torch.searchsorted(ends[1 : count + 1], torch.arange(len(indices), device=weight.device), right=True)
    is_used = (bags < count) & (indices != padding_index)
    used, own_bags = indices[is_used], bags[is_used]
    sizes = own_bags.bincount(minlength=count)
    scales = None if factors is None else factors.flatten()[is_used, None]

    def reduced(columns: Tensor) -> tuple[Tensor, ...]:
        rows = widened(columns.index_select(0, used))
        if mode == MAX:
            return _largest(rows, used, own_bags, count)
        return (pkc.embedding_backward(rows if scales is None else rows.mul_(scales), own_bags, count),)

    y, *sources = _by_columns(reduced, weight, len(used))
    if mode == MEAN:
        y /= sizes.clamp_min(1)[:, None]
    return y.to(weight.dtype), bags.masked_fill_(~is_used, -1), sizes, sources[0] if sources else sizes.new_empty(0)


@replaces("_embedding_bag_backward")
def bag_backward(
    dy: Tensor, indices: Tensor, offsets: Tensor, bags: Tensor, sizes: Tensor, sources: Tensor, *options: Any
) -> Any:
    rows, scales_by_frequency, mode, sparse, factors, *_ = options
    if sparse:
        raise Unsupported("for a sparse gradient")
    if mode == MAX:
        table = dy.new_zeros(rows + 1, dy.shape[1])
        return table.scatter_add_(0, sources.masked_fill(sources < 0, rows), dy)[:rows]
    is_used = bags >= 0
    used = indices.flatten()[is_used]
    own_bags, scales = bags[is_used], None if factors is None else factors.flatten()[is_used, None]

    def spread(columns: Tensor) -> tuple[Tensor]:
        terms = columns.index_select(0, own_bags)
        return (pkc.embedding_backward(terms if scales is None else terms.mul_(scales), used, rows),)

    shares = widened(dy) / sizes.clamp_min(1)[:, None] if mode == MEAN else widened(dy)
    (table,) = _by_columns(spread, shares, len(used))
    if scales_by_frequency:
        table /= used.bincount(minlength=rows).clamp_min(1)[:, None]
    return table.to(dy.dtype)


@replaces("_embedding_bag_per_sample_weights_backward")
def factors_backward(dy: Tensor, weight: Tensor, indices: Tensor, offsets: Tensor, bags: Tensor, *_: Any) -> Any:
    of_bags = torch.cat([widened(dy), dy.new_zeros(1, dy.shape[1])])
    count = max(_CHUNK[dy.device.type] // max(dy.shape[1], 1), 1)
    parts = zip(bags.split(count), indices.flatten().split(count), strict=True)
    sums = torch.cat([pkc.sum(of_bags[own].mul_(weight.index_select(0, used)), -1) for own, used in parts])
    return sums.masked_fill_(bags < 0, 0).to(dy.dtype)


@replaces("embedding_renorm")
def renorm(weight: Tensor, indices: Tensor, most: float, p: float, *, in_place: bool = False) -> Tensor:
    """Scales down the rows that are looked up, if their norm is above the limit."""
    result = weight if in_place else weight.clone()
    used = indices.unique()
    rows = widened(result[used])
    norms = torch.linalg.vector_norm(rows, p, 1, keepdim=True)
    result[used] = torch.where(norms > most, rows * (most / (norms + 1e-7)), rows).to(weight.dtype)
    return result
