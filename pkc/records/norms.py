"""Layer norm and RMS norm. Each saves only its input and its weight."""

from collections.abc import Sequence
from typing import Any

from pkc.records.record import Array, Ops, Result, column_sums, record
from pkc.records.rows import along_last_axis


def _norm(name: str, columns: str) -> None:
    backward = f"{name}_backward"
    sums = columns.count("Tensor")

    def gradient(ops: Ops, dy: Array, x: Array, weight: Array, eps: float, wanted: Sequence[bool]) -> list[Array]:
        found = getattr(ops, backward)(dy, x, weight, eps)
        return [each if wanted[place] else None for place, each in enumerate(found)]

    def shapes(dy: Array, x: Array, *others: Any) -> tuple[Result, ...]:
        return Result(x), *[column_sums(x)] * sums

    record(name, f"Tensor x, {columns}, float eps", rows=along_last_axis("x"), gradient=gradient)
    record(backward, "Tensor dy, Tensor x, Tensor? weight, float eps", shapes, results=1 + sums)


_norm("layer_norm", "Tensor? weight, Tensor? bias")
_norm("rms_norm", "Tensor? weight")
