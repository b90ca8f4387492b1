"""The norms. Each saves only its input and its weight, and any statistics that it is given."""

from collections.abc import Sequence
from typing import Any

from pkc.records.record import WIDE, Array, Ops, Result, column_sums, record
from pkc.records.rows import along_last_axis, by_sample


def _only(wanted: Sequence[bool], gradients: Sequence[Array]) -> list[Array]:
    return [each if wanted[place] else None for place, each in enumerate(gradients)]


def _norm(name: str, columns: str) -> None:
    backward = f"{name}_backward"
    sums = columns.count("Tensor")

    def gradient(ops: Ops, dy: Array, x: Array, weight: Array, eps: float, wanted: Sequence[bool]) -> list[Array]:
        return _only(wanted, getattr(ops, backward)(dy, x, weight, eps))

    def shapes(dy: Array, x: Array, *others: Any) -> tuple[Result, ...]:
        return Result(x), *[column_sums(x)] * sums

    record(name, f"Tensor x, {columns}, float eps", rows=along_last_axis("x"), gradient=gradient)
    record(backward, "Tensor dy, Tensor x, Tensor? weight, float eps", shapes, results=1 + sums)


_norm("layer_norm", "Tensor? weight, Tensor? bias")
_norm("rms_norm", "Tensor? weight")


def _channel_shapes(dy: Array, x: Array, *others: Any) -> tuple[Result, ...]:
    return Result(x), *[Result(x, x.shape[1:2], WIDE)] * 2


def _group_gradient(
    ops: Ops, dy: Array, x: Array, weight: Array, groups: int, eps: float, wanted: Sequence[bool]
) -> list[Array]:
    return _only(wanted, ops.group_norm_backward(dy, x, weight, groups, eps))


def _batch_gradient(
    ops: Ops, dy: Array, x: Array, weight: Array, mean: Array, variance: Array, eps: float, wanted: Sequence[bool]
) -> list[Array]:
    found = [*ops.batch_norm_backward(dy, x, weight, mean, variance, eps), None, None]
    if wanted[3] or wanted[4]:
        scale = ops.rsqrt(ops.cast(variance, WIDE) + eps)
        factors = [scale] if weight is None else [scale, weight]
        found[3:] = ops.times(found[2], -1, *factors), ops.times(found[1], -0.5, scale, *factors)
    return _only(wanted, found)


_STATISTICS = "Tensor? mean, Tensor? variance, float eps"
record("batch_norm", f"Tensor x, Tensor? weight, Tensor? bias, {_STATISTICS}", gradient=_batch_gradient)
record("batch_norm_backward", f"Tensor dy, Tensor x, Tensor? weight, {_STATISTICS}", _channel_shapes, results=3)
_GROUPS = "int groups, float eps"
record("group_norm", f"Tensor x, Tensor? weight, Tensor? bias, {_GROUPS}", None, by_sample("x"), _group_gradient)
record("group_norm_backward", f"Tensor dy, Tensor x, Tensor? weight, {_GROUPS}", _channel_shapes, results=3)
