"""The tangent, and the inverse trigonometric and hyperbolic functions."""

import math
from typing import Any

import torch
from torch import Tensor

from pkc.torch.block.operators.functions import LOG_2
from pkc.torch.block.operators.wide import in_float64, polynomial

_ANGLES = (0.0, 0.24497866312686414, 0.4636476090008061, 0.6435011087932844, math.pi / 4)  # whose tangents are 0 to 1
_ATAN_SERIES = [(-1) ** k / (2 * k + 1) for k in range(10)]


@in_float64("tan")
def tan(x: Tensor) -> Tensor:
    return x.sin() / x.cos()


@in_float64("atan2")
def atan2(y: Tensor, x: Tensor) -> Any:
    """The nearest quarter is taken off the tangent, which leaves at most an eighth for the series."""
    rise, run = y.abs(), x.abs()
    is_steep = rise > run
    slope = torch.where(is_steep, run / rise, rise / run)
    slope = torch.where(rise == run, rise.sign(), slope)  # for two zeros or two infinities
    quarters = (slope * 4.0).round().nan_to_num()
    rest = (slope - quarters * 0.25) / (slope * quarters * 0.25 + 1.0)
    angle = polynomial(rest * rest, _ATAN_SERIES) * rest + x.new_tensor(_ANGLES)[quarters.long()]
    angle = torch.where(is_steep, math.pi / 2 - angle, angle)
    return torch.where(x.signbit(), math.pi - angle, angle).copysign(y)


@in_float64("atan")
def atan(x: Tensor) -> Any:
    return atan2(x, torch.ones_like(x))


def _other_side(x: Tensor) -> Any:
    return ((1.0 - x) * (1.0 + x)).sqrt()


@in_float64("asin")
def asin(x: Tensor) -> Any:
    return atan2(x, _other_side(x))


@in_float64("acos")
def acos(x: Tensor) -> Any:
    return atan2(_other_side(x), x)


@in_float64("asinh")
def asinh(x: Tensor) -> Tensor:
    size = x.abs()
    near = (size + size * size / ((size * size + 1.0).sqrt() + 1.0)).log1p()
    return torch.where(size > 1e9, size.log() + LOG_2, near).copysign(x)


@in_float64("acosh")
def acosh(x: Tensor) -> Tensor:
    excess = x - 1.0
    return torch.where(x > 1e9, x.log() + LOG_2, (excess + excess.sqrt() * (x + 1.0).sqrt()).log1p())


@in_float64("atanh")
def atanh(x: Tensor) -> Any:
    size = x.abs()
    twice = (size * 2.0 / (1.0 - size)).log1p().masked_fill_(size > 1, math.nan)
    return torch.where(size < 1e-9, x, twice * 0.5).copysign(x)


def sin_pi(x: Tensor) -> Any:
    """sin(pi x). Whole half turns are taken off exactly."""
    whole = x.round()
    sine = ((x - whole) * math.pi).sin()
    return torch.where((whole * 0.5).frac() == 0, sine, -sine)


@in_float64("sinc")
def sinc(x: Tensor) -> Any:
    return torch.where(x.abs() < 1e-9, 1.0, sin_pi(x) / x / math.pi)
