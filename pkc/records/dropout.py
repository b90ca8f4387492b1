"""Dropout. With a seed it numbers its elements through the whole array, so no rows are independent."""

from typing import Any

from pkc.records.record import Array, Result, column_sums, record
from pkc.records.rows import elementwise

_STREAM = "Tensor seed, float p, SymInt offset, SymInt? row_stride"


def _gradient_shapes(dy: Array, *stream: Any) -> tuple[Result, Result]:
    return Result(dy), column_sums(dy)


record("dropout", f"Tensor x, {_STREAM}")
record("dropout_train", "Tensor x, Tensor mask, float p", rows=elementwise("x", "mask"))
record("dropout_eval", "Tensor x", rows=elementwise("x"), gradient=lambda ops, dy: (dy,))
record("bias_dropout_add", f"Tensor x, Tensor bias, Tensor residual, {_STREAM}")
record("bias_dropout_add_backward", f"Tensor dy, {_STREAM}", _gradient_shapes, results=2)
