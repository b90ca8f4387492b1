"""Functions that keep their digits where a plain formula would underflow or overflow."""

import math
from fractions import Fraction
from typing import Any

import torch
from torch import Tensor

import pkc
from pkc.torch.block.operators.distributions.gamma import LOG_ROOT_OF_TAU
from pkc.torch.block.operators.functions import erfc
from pkc.torch.block.operators.wide import in_float64, polynomial

_ERFC_SERIES = [(-1) ** k * math.prod(range(1, 2 * k, 2)) / 2**k for k in range(20)]  # asymptotic, in 1 / x^2


@in_float64("special_erfcx")
def erfcx(x: Tensor) -> Tensor:
    """exp(x^2) erfc(x)."""
    inverse = x.reciprocal()
    far = polynomial(inverse * inverse, _ERFC_SERIES) * inverse / math.sqrt(math.pi)
    return torch.where(x > 8, far, (x * x).exp() * erfc(x))


@in_float64("special_log_ndtr")
def log_ndtr(x: Tensor) -> Tensor:
    """The logarithm of the normal distribution's integral."""
    t = x * math.sqrt(0.5)
    # gelu(-x) is -x times the upper tail, and does not round x as t does.
    lowered = -x.clamp_max(50)
    tail = torch.where(x > 1, pkc.gelu(lowered) / lowered, erfc(t) * 0.5)
    return torch.where(x < -1, (erfcx(-t) * 0.5).log() - t * t, (-tail).log1p())


@in_float64("special_ndtri")
def ndtri(p: Tensor) -> Tensor:
    """That integral's inverse. The tails take Newton's steps on its logarithm."""
    goal = torch.minimum(p, 1.0 - p).log()
    x = -(goal * -2.0).sqrt()
    for _ in range(6):
        own = log_ndtr(x)
        x = x - (own - goal) * (own + x * x * 0.5 + LOG_ROOT_OF_TAU).exp()
    tail = x.masked_fill_(goal == -math.inf, math.inf).copysign(p - 0.5)
    return torch.where((p - 0.5).abs() < 0.4, (p * 2.0 - 1.0).erfinv() * math.sqrt(2), tail)


def _replace_bessel(order: int) -> None:
    """The modified function of the first kind, and its product with exp(-abs(x))."""
    series = [1 / (math.factorial(k) * math.factorial(k + order)) for k in range(40)]  # in x^2 / 4
    factors = [Fraction((2 * k - 1) ** 2 - 4 * order**2, 8 * k) for k in range(1, 24)]
    asymptotic = [float(math.prod(factors[:k])) for k in range(24)]  # in 1 / x

    def scaled(x: Tensor) -> Any:
        size = x.abs()
        near = polynomial(size * size * 0.25, series) * (-size).exp() * (size * 0.5 if order else 1.0)
        far = polynomial(size.reciprocal(), asymptotic) / size.sqrt() / math.sqrt(math.tau)
        y = torch.where(size > 20, far, near)
        return y.copysign(x) if order else y

    def plain(x: Tensor) -> Any:
        half = (x.abs().clamp_max(1400) * 0.5).exp()
        return scaled(x.clamp(-1400, 1400).copysign(x)) * half * half

    in_float64(f"special_i{order}e")(scaled)
    in_float64("special_i1" if order else "i0", f"special_modified_bessel_i{order}")(plain)


_replace_bessel(0)
_replace_bessel(1)
