"""Softmax and its relatives. Each saves only its input, and a few numbers for each row."""

from pkc.records.record import WIDE, Array, Function, Ops, Result, by_backward_kernel, like, record, row_shape
from pkc.records.rows import along_axis


def _gradient_of(name: str) -> Function:
    backward = f"{name}_backward"

    def gradient(ops: Ops, dy: Array, x: Array, axis: int, statistics: object) -> tuple[Array]:
        return (getattr(ops, backward)(dy, x, axis, _statistics=statistics),)

    return gradient


def _one_a_row(x: Array, axis: int) -> Result:
    return Result(x, row_shape(x, axis), WIDE)


for _name in ("softmax", "log_softmax"):
    record(
        _name,
        "Tensor x, int axis, ScalarType? dtype",
        lambda x, axis, dtype: Result(x, dtype=dtype),
        along_axis("x"),
        _gradient_of(_name),
    )
    record(f"{_name}_backward", "Tensor dy, Tensor x, int axis", like(1), along_axis("x", "dy"))

record("logsumexp", "Tensor x, int axis", _one_a_row, along_axis("x"), _gradient_of("logsumexp"))
record("logsumexp_backward", "Tensor dy, Tensor x, int axis", like(1), along_axis("x", per_row=("dy",)))

record(
    "entropy",
    "Tensor logits, int axis",
    _one_a_row,
    along_axis("logits"),
    by_backward_kernel("entropy"),
    reads=["logits", "axis"],
)
record("entropy_backward", "Tensor dy, Tensor logits, int axis", like(1), along_axis("logits", per_row=("dy",)))
