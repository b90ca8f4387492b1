"""Matrix products and attention."""

import math
from collections.abc import Sequence
from typing import Any

from pkc.records.record import Array, Ops, Result, broadcast_shape, record
from pkc.records.rows import Arguments, Rows, along_last_axis


def _product_shape(a: Array, b: Array) -> Result:
    batch = broadcast_shape(a.shape[:-2], b.shape[:-2])
    return Result(a, (*batch, *a.shape[-2:-1], *(b.shape[-1:] if b.ndim > 1 else ())))


def _summed_over_batch(ops: Ops, left: Array, right: Array, shape: Sequence[int]) -> Array:
    """left @ right, summed over the axes that `shape` lacks or broadcasts. They become part of k, in C order."""
    whole = broadcast_shape(left.shape[:-2], right.shape[:-2])
    kept = (1,) * (len(whole) + 2 - len(shape)) + tuple(shape[:-2])
    summed = [axis for axis, length in enumerate(whole) if kept[axis] != length]
    if summed:
        others = [length for axis, length in enumerate(whole) if axis not in summed]
        depth = math.prod([whole[axis] for axis in summed]) * left.shape[-1]
        left, right = (ops.broadcast_to(each, (*whole, *each.shape[-2:])) for each in (left, right))
        left = ops.moveaxis(left, summed, list(range(-len(summed) - 1, -1))).reshape(*others, shape[-2], depth)
        right = ops.moveaxis(right, summed, list(range(-len(summed) - 2, -2))).reshape(*others, depth, shape[-1])
    return ops.matmul(left, right)


def _matmul_gradient(ops: Ops, dy: Array, a: Array, b: Array, wanted: Sequence[bool]) -> tuple[Array, Array]:
    left = a[None] if a.ndim == 1 else a
    right = b[:, None] if b.ndim == 1 else b
    dy = dy[..., None] if b.ndim == 1 else dy
    dy = dy[..., None, :] if a.ndim == 1 else dy
    da = _summed_over_batch(ops, dy, right.mT, left.shape).reshape(a.shape) if wanted[0] else None
    db = _summed_over_batch(ops, left.mT, dy, right.shape).reshape(b.shape) if wanted[1] else None
    return da, db


def _axes_of_matrices(arguments: Arguments) -> tuple[int, ...] | None:
    return (-2, -1) if arguments["b"].ndim > 1 else None


def _linear_shape(x: Array, weight: Array, bias: Array) -> Result:
    return Result(x, (*x.shape[:-1], weight.shape[0]))


record("matmul", "Tensor a, Tensor b", _product_shape, Rows(("a", "b"), inner=_axes_of_matrices), _matmul_gradient)
record("linear", "Tensor x, Tensor weight, Tensor? bias", _linear_shape, along_last_axis("x"))


def _attention_shape(q: Array, k: Array, v: Array, *others: Any) -> Result:
    return Result(q, (*q.shape[:3], v.shape[3]))


def _axes_of_attention(arguments: Arguments) -> tuple[int, ...] | None:
    """Heads that share their keys stay together, and dropout numbers its elements through the whole batch."""
    if arguments["seed"] is not None:
        return None
    return (2, 3) if arguments["q"].shape[1] == arguments["k"].shape[1] else (1, 2, 3)


record(
    "attention",
    "Tensor q, Tensor k, Tensor v, Tensor? mask, Tensor? seed, float p, str aligned, float? scale",
    _attention_shape,
    Rows(("q", "k", "v", "mask"), inner=_axes_of_attention, takes_any_rank=False),
)
