"""The elementary functions."""

import math
from collections.abc import Sequence

from pkc.records.record import WIDE, Array, Function, Ops, Result, broadcast_shape, record
from pkc.records.rows import elementwise

FUNCTIONS: list[str] = []  # of one array. pkc.torch, pkc.jax and the block have each with no code of their own.


def _function(name: str, reads: str, slope: Function) -> None:
    """PyTorch has the same name for it. `slope` takes the ops, dy, and the array that it reads."""
    FUNCTIONS.append(name)

    def gradient(ops: Ops, dy: Array, array: Array) -> tuple[Array]:
        return (slope(ops, dy, array),)

    record(name, "Tensor x", rows=elementwise("x"), gradient=gradient, reads=[reads], in_pytorch=name)


_function("exp", "result", lambda ops, dy, y: ops.times(dy, y))
_function("log", "x", lambda ops, dy, x: ops.over(dy, x))
# 1 - tanh^2 would cancel.
_function("tanh", "x", lambda ops, dy, x: ops.times(ops.sigmoid_backward(dy, ops.times(x, 2)), 4))
_function("sin", "x", lambda ops, dy, x: ops.times(dy, ops.cos(x)))
_function("cos", "x", lambda ops, dy, x: ops.times(ops.negated(dy), ops.sin(x)))
_function("sqrt", "result", lambda ops, dy, y: ops.over(dy, ops.times(y, 2)))
_function("rsqrt", "result", lambda ops, dy, y: ops.times(dy, -0.5, y, y, y))


_SLOPE_OF_ERF = 2 / math.sqrt(math.pi)  # at 0


def _erf_slope(ops: Ops, dy: Array, x: Array) -> Array:
    x = ops.cast(x, WIDE)
    return ops.times(ops.exp(ops.times(ops.negated(x), x)), _SLOPE_OF_ERF, dy)


def _erfinv_slope(ops: Ops, dy: Array, x: Array) -> Array:
    """From the input, since the slope would magnify the rounding of a 16-bit result."""
    y = ops.erfinv(ops.cast(x, WIDE))
    return ops.times(ops.exp(ops.times(y, y)), 1 / _SLOPE_OF_ERF, dy)


_function("log1p", "x", lambda ops, dy, x: ops.over(dy, x + 1))
_function("expm1", "x", lambda ops, dy, x: ops.times(ops.exp(ops.cast(x, WIDE)), dy))
_function("erf", "x", _erf_slope)
_function("erfinv", "x", _erfinv_slope)


def _power_shape(x: Array, y: Array) -> Result:
    if x.ndim and y.ndim:
        return Result(x, broadcast_shape(x.shape, y.shape)) if x.shape != y.shape else Result(x)
    return Result(x if x.ndim or not y.ndim else y)


def _power_gradient(ops: Ops, dy: Array, x: Array, y: Array, wanted: Sequence[bool]) -> tuple[Array, Array]:
    """As in PyTorch, x^0 has no slope in x, and 0^y none in y where y is 0 or more."""
    # In 16 bits, a slope could overflow before a small dy scales it.
    x, y, dy = (ops.cast(each, WIDE) for each in (x, y, dy))
    of_x = of_y = None
    if wanted[0]:
        slope = ops.times(ops.pow(x, ops.where(y == 0, 0, y - 1)), y)
        of_x = ops.summed_to(ops.times(dy, slope), x.shape)
    if wanted[1]:
        base = ops.where((x == 0) & (y >= 0), 1, x)
        slope = ops.times(ops.pow(base, y), ops.log(base))
        of_y = ops.summed_to(ops.times(dy, slope), y.shape)
    return of_x, of_y


record("pow", "Tensor x, Tensor y", _power_shape, elementwise("x", "y"), _power_gradient)
