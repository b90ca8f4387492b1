"""Sampling, an embedding's gradient and AdamW's step."""

from typing import Any

from pkc.records.record import Array, Result, record
from pkc.records.rows import Arguments, Rows


def _with_own_seeds(arguments: Arguments) -> tuple[int] | None:
    """Rows that share a seed draw by their place."""
    return (-1,) if arguments["seed"].ndim >= arguments["logits"].ndim - 1 else None


def _table_shape(dy: Array, index: Array, rows: int, padding_index: int | None) -> Result:
    return Result(dy, (rows, dy.shape[-1]))


def _updated_shapes(param: Array, grad: Array, m: Array, v: Array, *options: Any) -> tuple[Result, ...]:
    return Result(param), Result(m), Result(v)


record(
    "sample",
    "Tensor logits, Tensor seed, SymInt offset, float temperature, int? top_k, float top_p, float min_p",
    lambda logits, *others: Result(logits, logits.shape[:-1], "int64"),
    Rows(("logits",), ("seed",), _with_own_seeds),
)
record("embedding_backward", "Tensor dy, Tensor index, SymInt rows, int? padding_index", _table_shape)
record(
    "adamw",
    "Tensor param, Tensor grad, Tensor m, Tensor v, int step, float lr, float[] betas, float eps, float weight_decay",
    _updated_shapes,
    results=3,
)
