"""Runs an op on DTensors' own shards. Dropout and the loss have rules of their own.

The data stays sharded along the axes whose rows are independent, and is gathered along any other. A plain tensor
counts as one that every rank has a copy of.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from pkc.records.record import row_shape
from pkc.records.rows import Arguments, Rows
from pkc.torch.core import private_api
from pkc.torch.distributed.split import Split
from pkc.torch.distributed.vocab_parallel import vocab_parallel_cross_entropy
from pkc.torch.ops.losses.options import Options, divisor_of, keywords


def gathered(tensor: Any, first: int) -> Any:
    split = Split(tensor, lambda axis: axis < first)
    return split.whole(split.part(tensor))


def on_shards(op: Callable[..., Any], rows: Rows | None, arguments: Arguments) -> Any:
    inner = None if rows is None else rows.inner_axes(arguments)
    data = next(iter(arguments.values())) if rows is None else arguments[rows.arrays[0]]
    split = Split(data, lambda axis: inner is not None and axis not in inner)

    def lacks(tensor: Any) -> int | None:
        return min(inner) if inner and getattr(tensor, "ndim", 0) < data.ndim else None

    def part_of(name: str, value: Any) -> Any:
        if rows is not None and name in rows.per_row:
            return split.part(value, lacks=lacks(value))
        if name == "seed":
            return split.first_seed(value)
        return split.part(value, is_shared=rows is None or name not in rows.arrays)

    results = op(*[part_of(name, value) for name, value in arguments.items()])
    return private_api.tree_map(lambda result: split.whole(result, lacks(result)), results)


def dropout(x: Any, seed: Tensor, p: float, offset: int, row_stride: int | None) -> Any:
    """Each shard gets its part of the whole tensor's mask.

    The stream's index has one stride for rows, so only the first axis and one other may be cut.
    """
    split = Split(x, lambda axis: row_stride is None)
    split.keep_first(lambda axis: axis > 0)
    part, seed = split.part(x), split.first_seed(seed)
    if row_stride is not None or x.ndim == 0:
        return split.whole(torch.ops.pkc.dropout(part, seed, p, offset, row_stride))
    last_cut = max([axis or 0 for axis in split.axes])
    offset += sum(split.start(axis) * math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim))
    signed = (offset + 2**63) % 2**64 - 2**63
    y = torch.ops.pkc.dropout(part.flatten(last_cut), seed, p, signed, math.prod(x.shape[last_cut:]))
    return split.whole(y.reshape(part.shape))


def cross_entropy(logits: Any, targets: Tensor, *values: Any) -> Any:
    """Classes that are sharded take the vocabulary-parallel loss, unless a gradient is wanted that it lacks."""
    options = Options(*values[:-1])
    if not -logits.ndim <= options.axis < logits.ndim:
        raise IndexError(f"axis must be one of the {logits.ndim} of logits, got {options.axis}")
    axis = options.axis % logits.ndim
    needs_more = any(getattr(each, "requires_grad", False) for each in (options.weight, options.denominator))
    split = Split(logits, lambda each: each != axis or not needs_more)
    split.keep_first(lambda each: each == axis)
    cuts_rows = [place for place, each in enumerate(split.axes) if each not in (None, axis)]

    weight, denominator = (split.part(each, is_shared=True) for each in options[:2])
    options = options._replace(weight=weight, denominator=denominator)
    part, own_targets = split.part(logits), split.part(targets, lacks=None if targets.is_floating_point() else axis)
    if cuts_rows and options.reduction == "mean":
        labels = own_targets if targets.is_floating_point() else split.part(targets, is_shared=True)
        options = options._replace(denominator=divisor_of(math.prod(row_shape(logits, axis)), labels, options, part))
    if axis in split.axes:
        group = split.mesh.get_group(split.axes.index(axis))
        place = {"start": split.start(axis), "classes": logits.shape[axis]}
        loss = vocab_parallel_cross_entropy(part, own_targets, group, **keywords(options), **place)
    else:
        loss = torch.ops.pkc.cross_entropy(part, own_targets, *options, False)
    return split.whole(loss, axis) if options.reduction == "none" else split.summed(loss, cuts_rows)
