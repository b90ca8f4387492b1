"""Sigmoid, SiLU, GELU, the soft cap and the bias."""

from collections.abc import Sequence
from typing import Any

from pkc.records.record import Array, Ops, Result, by_backward_kernel, column_sums, like, record
from pkc.records.rows import Rows, elementwise


def _activation(name: str, option: str = "", in_pytorch: str | None = None) -> None:
    parameters = f"Tensor x, {option}" if option else "Tensor x"
    reads = ["x", *option.split()[1:]]
    record(
        name, parameters, rows=elementwise("x"), gradient=by_backward_kernel(name), reads=reads, in_pytorch=in_pytorch
    )
    record(f"{name}_backward", f"Tensor dy, {parameters}", like(1), elementwise("x", "dy"))


_activation("sigmoid", in_pytorch="sigmoid")
_activation("silu", in_pytorch="silu")
_activation("gelu", "str approximate")
_activation("softcap", "float cap")


def _gated(name: str, option: str = "") -> None:
    parameters = f"Tensor gate, Tensor up, {option}" if option else "Tensor gate, Tensor up"
    backward = f"{name}_backward"

    def gradient(ops: Ops, dy: Array, gate: Array, up: Array, *options: Any) -> tuple[Array, Array]:
        dgate, dup = getattr(ops, backward)(dy, gate, up, *options)
        return dgate, ops.summed_to(dup, up.shape)

    def shapes(dy: Array, gate: Array, *others: Any) -> tuple[Result, Result]:
        return Result(gate), Result(gate)

    record(
        name, parameters, rows=elementwise("gate", "up"), gradient=gradient, reads=["gate", "up", *option.split()[1:]]
    )
    record(backward, f"Tensor dy, {parameters}", shapes, elementwise("gate", "up", "dy"), results=2)


_gated("silu_mul")
_gated("gelu_mul", "str approximate")


def _bias_add_gradient(ops: Ops, dy: Array, bias_shape: Sequence[int], wanted: Sequence[bool]) -> tuple[Array, Array]:
    if not wanted[1]:
        return dy, None
    return dy, ops.bias_add_backward(dy) if bias_shape == dy.shape[-1:] else ops.summed_to(dy, bias_shape)


def _bias_silu_gradient(ops: Ops, dy: Array, x: Array, bias: Array) -> tuple[Array, Array]:
    dx, sums = ops.bias_silu_backward(dy, x, bias)
    return dx, sums if bias.shape == x.shape[-1:] else ops.summed_to(dx, bias.shape)


def _spread_over_rows(ops: Ops, dsums: Array, dy_shape: Sequence[int]) -> tuple[Array]:
    return (ops.broadcast_to(dsums, dy_shape),)


_BIASED = Rows(("x", "bias"), usually_shared=("bias",))
record("bias_add", "Tensor x, Tensor bias", rows=_BIASED, gradient=_bias_add_gradient)
record("bias_add_backward", "Tensor dy", column_sums, gradient=_spread_over_rows)
record("bias_silu", "Tensor x, Tensor bias", rows=_BIASED, gradient=_bias_silu_gradient)
record(
    "bias_silu_backward", "Tensor dy, Tensor x, Tensor bias", lambda dy, x, bias: (Result(x), column_sums(x)), results=2
)
