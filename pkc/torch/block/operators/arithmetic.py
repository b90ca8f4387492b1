"""Arithmetic on elements. PyTorch's kernels do what takes one IEEE operation, and pkc's what may be fused."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pkc._kernels import _fused_arithmetic, _note_value_read
from pkc.records.record import Function
from pkc.torch.block.names import stem
from pkc.torch.block.operators import complex_numbers
from pkc.torch.block.original_kernel import OriginalKernel, constant
from pkc.torch.block.replacements import (
    COMPLEX,
    FLOATS,
    NARROW,
    Unsupported,
    converted,
    guards,
    if_it_fits,
    rehearsed,
    replaces,
    require,
    widened,
)


def _result_type(a: Any, b: Any) -> torch.dtype:
    dtype = torch.result_type(a, b)
    if dtype.is_complex:
        raise Unsupported("for complex numbers")
    return dtype


def on_device_of(data: Tensor, value: Any, dtype: torch.dtype) -> Tensor:
    """A number, or a 0-d tensor on the host, is filled in, since a copy to a GPU would wait for it."""
    if isinstance(value, Tensor) and (value.device == data.device or value.ndim or not value.is_cpu):
        return converted(value, dtype)
    number = converted(value, dtype) if isinstance(value, Tensor) else constant(value, dtype)
    return number if data.is_cpu else torch.full((), number.item(), dtype=dtype, device=data.device)


def _data_among(*values: Any) -> Tensor:
    """Where all are numbers, as in `torch.add(1.5, 2)`, the result is on the host."""
    tensors = [each for each in values if isinstance(each, Tensor)] or [constant(0, torch.int64)]
    return max(tensors, key=lambda each: (not each.is_cpu, each.ndim))


def _one_operation(
    original: OriginalKernel, a: Any, b: Any, keywords: dict[str, Any], op: Any, is_scaling: bool
) -> Any:
    """PyTorch rounds operands of two types in ways that depend on the device and the shapes.

    Here both are rounded to the result's type, but for a scalar factor or divisor, which keeps float32's digits.
    """
    dtype = _result_type(a, b)
    if dtype not in FLOATS and (dtype.is_floating_point or op is not torch.div):
        return original(a, b, **keywords)
    dtype = dtype if dtype in FLOATS else torch.get_default_dtype()
    data = _data_among(a, b)
    keeps_digits = is_scaling and dtype in NARROW and not getattr(b, "ndim", 0)
    left = on_device_of(data, a, dtype)
    right = on_device_of(data, b, torch.float32 if keeps_digits else dtype)
    if keeps_digits and not (data.is_cpu and left.ndim):
        result = op(left.float(), right).to(dtype)  # what a CPU does by itself, for an array
    elif original.is_in_place and left is not a:
        result = op(left, right)
    else:
        return original.on_tensors(left, right, **keywords)
    return original.deliver(result, original.destinations((a,), keywords))


def _are_alike(*values: Any) -> bool:
    """As the tensors of an optimizer's step are, which then need no promotion and no broadcasting."""
    kinds = {(each.dtype, each.shape, each.device) if isinstance(each, Tensor) else None for each in values}
    return len(kinds) == 1 and None not in kinds


def _updated(form: str, operands: list[Any], number: Any, out: Tensor | None, dtype: torch.dtype | None = None) -> Any:
    """The operands are x, a and perhaps b. By default the result has their common type."""
    are_alike = _are_alike(*operands)
    dtype = dtype or (operands[0].dtype if are_alike else _common_type(*operands))
    if dtype.is_complex or isinstance(number, complex):
        raise Unsupported("for complex numbers")
    if not are_alike:
        data = _data_among(*operands)
        operands = torch.broadcast_tensors(*[on_device_of(data, each, dtype) for each in operands])
    x, a, *factor = operands
    return _fused_arithmetic(form, x, a, factor[0] if factor else None, number, out=if_it_fits(out, x))


def _scaled_sum(original: OriginalKernel, a: Any, b: Any, alpha: Any, sign: int, keywords: dict[str, Any]) -> Any:
    dtype = _result_type(a, b)
    if dtype not in FLOATS:
        return original(a, b, alpha=alpha, **keywords)
    destinations = original.destinations((a,), keywords)
    result = _updated("product", [a, b], sign * alpha, destinations[0] if destinations else None, dtype)
    return original.deliver(result, destinations)


def _complex_operands(a: Any, b: Any) -> tuple[Tensor, Tensor] | None:
    """Both in the result's type, if that is complex. As in PyTorch, a real one gets an imaginary part of 0."""
    dtype = torch.result_type(a, b)
    if dtype not in COMPLEX:
        return None
    data = _data_among(a, b)
    return on_device_of(data, a, dtype), on_device_of(data, b, dtype)


def _sum(original: OriginalKernel, a: Any, b: Any, alpha: Any, sign: int, keywords: dict[str, Any]) -> Any:
    """a + sign alpha b."""
    if operands := _complex_operands(a, b):
        left, right = operands
        if isinstance(alpha, complex):
            result = complex_numbers.scaled_sum(left, right * alpha, sign)
        else:
            result = complex_numbers.scaled_sum(left, right, sign * alpha)
        return original.deliver(result, original.destinations((a,), keywords))
    if alpha == 1:
        return _one_operation(original, a, b, keywords, torch.add if sign > 0 else torch.sub, False)
    return _scaled_sum(original, a, b, alpha, sign, keywords)


@guards("add")
@rehearsed
def add(original: OriginalKernel, a: Any, b: Any, *, alpha: Any = 1, **out: Tensor) -> Any:
    return _sum(original, a, b, alpha, 1, out)


@guards("sub")
@rehearsed
def sub(original: OriginalKernel, a: Any, b: Any, *, alpha: Any = 1, **out: Tensor) -> Any:
    return _sum(original, a, b, alpha, -1, out)


@guards("rsub")
def rsub(original: OriginalKernel, a: Any, b: Any, *, alpha: Any = 1) -> Any:
    return torch.ops.aten.sub.Tensor(b, a, alpha=alpha)


@guards("mul")
@rehearsed
def mul(original: OriginalKernel, a: Any, b: Any, **out: Tensor) -> Any:
    if not isinstance(a, Tensor):  # as `mul_` passes a scalar
        a, b = b, a
    if operands := _complex_operands(a, b):
        return original.deliver(complex_numbers.product(*operands), original.destinations((a,), out))
    return _one_operation(original, a, b, out, torch.mul, True)


@guards("div")
@rehearsed
def div(original: OriginalKernel, a: Any, b: Any, **keywords: Any) -> Any:
    """A GPU would multiply by the reciprocal of a divisor that is on the host."""
    if keywords.get("rounding_mode") is not None:
        return whole_quotient(original, a, b, **keywords)
    if operands := _complex_operands(a, b):
        return original.deliver(complex_numbers.quotient(*operands), original.destinations((a,), keywords))
    return _one_operation(original, a, b, keywords, torch.div, True)


@guards("floor_divide", "remainder", "fmod")
@rehearsed
def whole_quotient(original: OriginalKernel, a: Any, b: Any, **keywords: Any) -> Any:
    """PyTorch's kernels for these differ in their steps. NumPy has one, from the exact fmod."""
    dtype = _result_type(a, b)
    if dtype not in FLOATS:
        return original(a, b, **keywords)
    data = _data_among(a, b)
    destinations = original.destinations((a,), keywords)
    name = keywords.get("rounding_mode") or stem(original.name)
    keeps_digits = name not in ("remainder", "fmod") and dtype in NARROW and not getattr(b, "ndim", 0)
    x = on_device_of(data, a, dtype)
    y = on_device_of(data, b, torch.float32 if keeps_digits else dtype)
    if name == "trunc":
        # The quotient is rounded first, so that 1 / 0.1 is 10.
        return original.deliver((widened(x) / y if keeps_digits else x / y).trunc().to(dtype), destinations)
    _note_value_read()
    with np.errstate(all="ignore"):
        result = _QUOTIENTS[name](*(each.detach().to("cpu", torch.float64).numpy() for each in (x, y)))
    return original.deliver(converted(torch.from_numpy(np.asarray(result)), dtype).to(data.device), destinations)


_QUOTIENTS: dict[str, Any] = {
    "floor": np.floor_divide,
    "floor_divide": np.floor_divide,
    "remainder": np.remainder,
    "fmod": np.fmod,
}


def _guard_for_complex(name: str, function: Function) -> None:
    """PyTorch's own kernel is exact for real numbers."""

    @guards(name)
    def guard(original: OriginalKernel, x: Tensor, **out: Tensor) -> Any:
        if x.dtype in COMPLEX:
            require(name != "abs" or not original.is_in_place, "In-place abs is not supported for complex tensors.")
            return original.deliver(function(x), original.destinations((x,), out))
        _result_type(x, x)
        return original.on_tensors(x, **out)


_guard_for_complex("abs", complex_numbers.size)
_guard_for_complex("reciprocal", lambda z: complex_numbers.quotient(z.new_ones(()), z))


@guards("neg")
@rehearsed
def neg(original: OriginalKernel, x: Tensor, **out: Tensor) -> Any:
    """Some of a CPU's kernels subtract a complex number from 0, which turns no part into -0."""
    if x.dtype not in COMPLEX:
        return original.on_tensors(x, **out)
    return original.deliver(torch.complex(-x.real, -x.imag), original.destinations((x,), out))


@guards("sgn")
@rehearsed
def sgn(original: OriginalKernel, x: Tensor, **out: Tensor) -> Any:
    if x.dtype not in COMPLEX:
        _result_type(x, x)
        return original.on_tensors(x, **out)
    return original.deliver(complex_numbers.direction(x), original.destinations((x,), out))


@guards("maximum", "minimum", "fmax", "fmin", "max", "min", "amax", "amin", "aminmax")
@guards("clamp", "clamp_min", "clamp_max")
def with_positive_zeros(original: OriginalKernel, *arguments: Any, **keywords: Any) -> Any:
    """Which of -0 and +0 is the larger depends on the instruction, and on their order."""
    result = original(*arguments, **keywords)
    for each in result if isinstance(result, tuple) else [result]:
        if each.dtype in FLOATS:
            each.add_(0.0)
    return result


def _with_positive_nans(x: Any) -> Any:
    """A NaN's sign depends on the processor that made it."""
    return x.masked_fill(x.isnan(), 0) if isinstance(x, Tensor) and x.dtype in FLOATS else x


@guards("signbit")
@rehearsed
def signbit(original: OriginalKernel, x: Tensor, **out: Tensor) -> Any:
    return original(_with_positive_nans(x), **out)


@guards("copysign")
@rehearsed
def copysign(original: OriginalKernel, size: Tensor, sign: Any, **out: Tensor) -> Any:
    return original(size, _with_positive_nans(sign), **out)


@replaces("round", only_on_gpu=True)
def round_to_decimals(x: Tensor, *, decimals: int = 0) -> Any:
    """A GPU would round the scaled value to 16 bits."""
    return x.float().round(decimals=decimals).to(x.dtype) if decimals and x.dtype in NARROW else NotImplemented


def _common_type(*tensors: Any) -> torch.dtype:
    """A 0-d float widens no float that has axes."""
    floats = [each for each in tensors if isinstance(each, Tensor) and each.dtype.is_floating_point]
    others = [each for each in tensors if isinstance(each, Tensor) and each.is_complex()]
    leading = others or [each for each in floats if each.ndim] or floats
    return functools.reduce(torch.promote_types, [each.dtype for each in leading])


@replaces("addcmul")
def addcmul(x: Tensor, a: Tensor, b: Tensor, *, value: float = 1, out: Tensor | None = None) -> Any:
    return _updated("product", [x, a, b], value, out)


@replaces("addcdiv")
def addcdiv(x: Tensor, a: Tensor, b: Tensor, *, value: float = 1, out: Tensor | None = None) -> Any:
    return _updated("quotient", [x, a, b], value, out)


@replaces("lerp")
def lerp(x: Tensor, end: Tensor, weight: Tensor | float, *, out: Tensor | None = None) -> Any:
    operands, number = ([x, end, weight], 1) if isinstance(weight, Tensor) else ([x, end], weight)
    return _updated("lerp", operands, number, out)
