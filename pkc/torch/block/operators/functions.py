"""Functions of one element. Those that pkc has no kernel for are made from its others, in float64."""

import math
from typing import Any

import torch
from torch import Tensor

import pkc
from pkc._kernels import _fused_arithmetic
from pkc.records import RECORDS
from pkc.records.record import Function
from pkc.torch.block.operators.wide import in_float64, through_float64
from pkc.torch.block.replacements import FLOATS, Unsupported, converted, if_it_fits, replaces, widened
from pkc.torch.core.conversions import as_floats
from pkc.torch.ops import power as powers

LOG_2 = 0.6931471805599453


def _replace_with_kernel(name: str, kernel: Function) -> None:
    @replaces(name, integers=True)
    def function(x: Tensor, *, out: Tensor | None = None) -> Any:
        x = x if x.dtype in FLOATS else as_floats(x, "input")
        return kernel(x) if out is None else kernel(x, out=if_it_fits(out, x))


for _record in RECORDS.values():
    if _record.in_pytorch:
        _replace_with_kernel(_record.in_pytorch, getattr(pkc, _record.name))


@replaces("gelu")
def gelu(x: Tensor, *, approximate: str = "none", out: Tensor | None = None) -> Any:
    return pkc.gelu(x, approximate, out=if_it_fits(out, x))


@replaces("gelu_backward")
def gelu_backward(dy: Tensor, x: Tensor, *, approximate: str = "none") -> Any:
    dy, x = torch.broadcast_tensors(dy, x)
    return pkc.gelu_backward(dy, x, approximate)


@replaces("silu_backward")
def silu_backward(dy: Tensor, x: Tensor) -> Any:
    return pkc.silu_backward(*torch.broadcast_tensors(dy, x))


@replaces("sigmoid_backward")
def sigmoid_backward(dy: Tensor, y: Tensor) -> Tensor:
    dtype = torch.result_type(dy, y)
    dy, y = torch.broadcast_tensors(dy, y.to(torch.promote_types(dtype, torch.float32)))
    return torch.rsub(y, 1).mul_(y).mul_(dy).to(dtype)


@replaces("tanh_backward")
def tanh_backward(dy: Tensor, y: Tensor) -> Any:
    dy, y = torch.broadcast_tensors(dy, widened(y))
    squares = y * y
    return _fused_arithmetic("product", dy, dy, squares, -1, out=if_it_fits(squares, dy))


def _cube(x: Tensor) -> Tensor:
    wide = widened(x)
    return converted((wide * wide).mul_(wide), x.dtype)


# PyTorch treats these exponents apart too, and the general power takes many times as long.
_POWERS: dict[float, Function] = {
    2: lambda x: x * x,
    3: _cube,
    1: torch.clone,
    -1: torch.reciprocal,
    0.5: pkc.sqrt,
    -0.5: pkc.rsqrt,
}


@replaces("pow", integers=True)
def power(base: Any, exponent: Any) -> Any:
    is_number = isinstance(exponent, int | float)
    if is_number and base.dtype in FLOATS and exponent in _POWERS:
        return _POWERS[exponent](base)
    dtype = torch.result_type(base, exponent)
    if dtype.is_complex:
        raise Unsupported("for complex numbers")
    if dtype not in FLOATS:
        return NotImplemented
    with torch.no_grad():
        return powers.pow(base, exponent)


@in_float64("exp2")
def exp2(x: Tensor) -> Any:
    return pkc.pow(2.0, x)


def _replace_logarithm(name: str, base: float, log_of_base: float) -> None:
    def rounded(x: Tensor) -> Tensor:
        return x.log() / log_of_base

    def whole_at_powers(x: Tensor) -> Tensor:
        y = rounded(x)
        return torch.where(pkc.pow(base, y.round()) == x, y.round(), y)

    @replaces(name, integers=True)
    def logarithm(x: Tensor) -> Tensor:
        """A whole power of the base gives a whole number. Rounding to a narrower type does that by itself."""
        return through_float64(whole_at_powers if torch.result_type(x, 1.0) == torch.float64 else rounded, x)


_replace_logarithm("log2", 2.0, LOG_2)
_replace_logarithm("log10", 10.0, 2.302585092994046)


@in_float64("cosh")
def cosh(x: Tensor) -> Tensor:
    """PyTorch's second derivative of GELU's tanh form has it. Two halves keep the largest results from overflowing."""
    half = (x.abs() / 2.0).exp()
    return torch.where(x.abs() < 20, (x.exp() + (-x).exp()) / 2.0, half / 2.0 * half)


@in_float64("sinh")
def sinh(x: Tensor) -> Tensor:
    return torch.where(x.abs() < 20, (x.expm1() - (-x).expm1()) / 2.0, cosh(x)).copysign(x)


@in_float64("erfc")
def erfc(x: Tensor) -> Any:
    """From gelu(z) = z erfc(-z / sqrt(2)) / 2, which is accurate in the tail."""
    z = x.clamp(-40, 40) * -math.sqrt(2)
    return torch.where(x.abs() < 1e-100, 1.0, pkc.gelu(z) / z * 2.0)


@in_float64("hypot")
def hypot(a: Tensor, b: Tensor) -> Any:
    """Scaling by a power of two is exact, and keeps the squares in range."""
    largest = torch.maximum(a.abs(), b.abs())
    scale = torch.ones_like(a).masked_fill_(largest > 1e150, 2.0**-600).masked_fill_(largest < 1e-150, 2.0**600)
    a, b = a * scale, b * scale
    return (torch.addcmul(a * a, b, b).sqrt() / scale).masked_fill_(a.isinf() | b.isinf(), math.inf)


@in_float64("ldexp")
def ldexp(x: Tensor, exponent: Tensor) -> Any:
    """In three steps, since the power alone could be out of range."""
    third = (exponent.clamp(-2400, 2400) / 3.0).trunc()
    return x * exp2(exponent - third * 2.0) * exp2(third) * exp2(third)


def log_of_sum(a: Tensor, b: Tensor) -> Tensor:
    """log(exp(a) + exp(b))."""
    return torch.maximum(a, b) + (-(a - b).abs()).masked_fill_(a == b, 0).exp_().log1p_()


@in_float64("logaddexp2")
def logaddexp2(a: Tensor, b: Tensor) -> Any:
    return torch.maximum(a, b) + exp2((-(a - b).abs()).masked_fill_(a == b, 0)).log1p_() / LOG_2


@in_float64("special_xlog1py")
def xlog1py(x: Tensor, y: Tensor) -> Tensor:
    return (x * y.log1p()).masked_fill_((x == 0) & ~y.isnan(), 0)


@replaces("linalg_cross")
def cross(a: Tensor, b: Tensor, *, dim: int = -1) -> Tensor:
    """Products of float32 values are exact in float64, so their difference is rounded only once."""
    factors = a.roll(-1, dim), b.roll(1, dim), a.roll(1, dim), b.roll(-1, dim)
    return through_float64(lambda p, q, r, s: p * q - r * s, *factors)
