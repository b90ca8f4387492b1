"""Sums, means and norms. Each keeps the axes that it sums, with a length of 1."""

import math
from collections.abc import Sequence
from typing import Any

from pkc.records.record import WIDE, Array, Ops, Result, record
from pkc.records.rows import Arguments, Rows, listed_axes


def _kept_shape(x: Array, axes: Sequence[int]) -> Result:
    return Result(x, [1 if axis in axes else length for axis, length in enumerate(x.shape)], WIDE)


def _summed_axes(arguments: Arguments) -> Any:
    """The kernel calls them `axis`."""
    return listed_axes(arguments["x"], arguments.get("axes", arguments.get("axis"))) or None


def _sum_gradient(ops: Ops, dy: Array, x_shape: Sequence[int], x_dtype: Any) -> tuple[Array]:
    return (ops.broadcast_to(ops.cast(dy, x_dtype), x_shape),)


def _mean_gradient(ops: Ops, dy: Array, x_shape: Sequence[int], x_dtype: Any, axes: Sequence[int]) -> tuple[Array]:
    count = math.prod([x_shape[axis] for axis in axes])
    return _sum_gradient(ops, ops.over(dy, count), x_shape, x_dtype)


def _norm_gradient(ops: Ops, dy: Array, x: Array, result: Array) -> tuple[Array]:
    direction = ops.over(ops.cast(x, WIDE), ops.where(result == 0, 1, result))
    return (ops.cast(ops.times(direction, dy), x.dtype),)


for _name, _gradient in {"sum": _sum_gradient, "mean": _mean_gradient, "norm": _norm_gradient}.items():
    record(_name, "Tensor x, int[] axes", _kept_shape, Rows(("x",), inner=_summed_axes), _gradient)  # type: ignore[arg-type]
