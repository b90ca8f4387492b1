"""Convolution and pooling, whose windows slide over the axes after the batch and the channels."""

from collections.abc import Sequence
from typing import Any

from pkc.records.record import WIDE, Array, Ops, Result, by_backward_kernel, like, names_in, record
from pkc.records.rows import by_sample

CONVOLVING = "int[] stride, int[] padding, int[] dilation, int groups, bool transposed, int[] output_padding"
LARGEST = "int[] size, int[]? stride, int[] padding, int[] dilation, bool ceil_mode, bool adaptive"
MEANS = (
    "int[] size, int[]? stride, int[] padding, bool ceil_mode, "
    "bool count_include_pad, int? divisor_override, bool adaptive"
)


def for_each_axis(x: Array, *options: Any) -> list[tuple[Any, ...]]:
    """The length of each axis of space, with each option's value there."""
    lists = [list(each) if isinstance(each, Sequence) else [each] for each in options]
    return [(length, *[each[axis % len(each)] for each in lists]) for axis, length in enumerate(x.shape[2:])]


def convolved_shape(
    x: Array,
    weight: Array,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
    transposed: bool,
    output_padding: Any,
) -> list[int]:
    shape = [x.shape[0], weight.shape[1] * groups if transposed else weight.shape[0]]
    for length, size, step, gap, spacing, extra in for_each_axis(
        x, weight.shape[2:], stride, padding, dilation, output_padding
    ):
        reach = (size - 1) * spacing - 2 * gap
        shape.append((length - 1) * step + reach + extra + 1 if transposed else (length - reach - 1) // step + 1)
    return shape


def pooled_shape(
    x: Array,
    size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
    adaptive: bool = False,
) -> list[int]:
    shape = list(x.shape[:2])
    for length, taps, step, gap, spacing in for_each_axis(
        x, size, size if stride is None else stride, padding, dilation
    ):
        if adaptive:
            shape.append(taps)
            continue
        last = (length + 2 * gap - (taps - 1) * spacing - 1 + (step - 1) * ceil_mode) // step
        shape.append(last if ceil_mode and last * step >= length + gap else last + 1)
    return shape


def _convolution_gradient(ops: Ops, dy: Array, x: Array, weight: Array, *others: Any) -> tuple[Array, ...]:
    *options, wanted = others
    return (
        ops.convolution_input_backward(dy, x, weight, *options) if wanted[0] else None,
        ops.convolution_weight_backward(dy, x, weight, *options) if wanted[1] else None,
        ops.summed_to(dy, (dy.shape[1], *[1] * (dy.ndim - 2))).reshape(-1) if wanted[2] else None,
    )


def _weight_gradient_shape(dy: Array, x: Array, weight: Array, *options: Any) -> Result:
    is_narrow = x.dtype.itemsize < 8 and weight.dtype.itemsize < 8
    return Result(weight, weight.shape) if is_narrow else Result(x, weight.shape, WIDE)


record(
    "convolution",
    f"Tensor x, Tensor weight, Tensor? bias, {CONVOLVING}",
    lambda x, weight, bias, *options: Result(x, convolved_shape(x, weight, *options)),
    by_sample("x"),
    _convolution_gradient,
    reads=["x", "weight", *names_in(CONVOLVING), "wanted"],
)
record("convolution_input_backward", f"Tensor dy, Tensor x, Tensor weight, {CONVOLVING}", like(1))
record("convolution_weight_backward", f"Tensor dy, Tensor x, Tensor weight, {CONVOLVING}", _weight_gradient_shape)


def _pooling(name: str, options: str, shapes: Any) -> None:
    record(
        name, f"Tensor x, {options}", shapes, by_sample("x"), by_backward_kernel(name), reads=["x", *names_in(options)]
    )
    record(f"{name}_backward", f"Tensor dy, Tensor x, {options}", like(1))


_pooling("max_pool", LARGEST, lambda x, *options: Result(x, pooled_shape(x, *options)))
_pooling(
    "avg_pool",
    MEANS,
    lambda x, size, stride, padding, ceil_mode, *others: Result(
        x, pooled_shape(x, size, stride, padding, 1, ceil_mode, others[-1])
    ),
)
