"""The logarithm of the gamma function, and its derivatives. Each takes ten steps up, and then an asymptotic series."""

import functools
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import torch
from torch import Tensor

import pkc
from pkc.torch.block.operators.distributions.trigonometry import sin_pi
from pkc.torch.block.operators.wide import in_float64, polynomial, through_float64
from pkc.torch.block.replacements import replaces

_STEPS = 10
_LOG_PI, LOG_ROOT_OF_TAU = 1.1447298858494002, 0.9189385332046728
# By k from 1: Bernoulli's number 2k.
_BERNOULLI = dict(enumerate(map(Fraction, "1/6 -1/30 1/42 -1/30 5/66 -691/2730 7/6 -3617/510 43867/798".split()), 1))  # noqa: SIM905
_LGAMMA_SERIES = [float(number / (2 * k * (2 * k - 1))) for k, number in _BERNOULLI.items()]
_DIGAMMA_SERIES = [float(number / (2 * k)) for k, number in _BERNOULLI.items()]


def _steps(x: Tensor) -> Iterator[Tensor]:
    """Down to x, so that a sum takes its small terms first."""
    return (x + step for step in reversed(range(_STEPS)))


def _is_pole(x: Tensor) -> Tensor:
    return (x <= 0) & (x == x.floor())


def _positive_lgamma(x: Tensor) -> Any:
    is_small = x < _STEPS
    z = torch.where(is_small, x + float(_STEPS), x)
    inverse = z.reciprocal()
    series = polynomial(inverse * inverse, _LGAMMA_SERIES) * inverse
    stirling = (z - 0.5) * (z.log() - 1.0) + (series + (LOG_ROOT_OF_TAU - 0.5))
    return torch.where(is_small, stirling - functools.reduce(Tensor.mul_, _steps(x)).log(), stirling)


@in_float64("lgamma")
def lgamma(x: Tensor) -> Any:
    """The first steps serve a tiny negative x, whose sine could be subnormal."""
    of_size = _positive_lgamma(torch.where(x < 0, 1.0 - x, x))
    reflected = torch.where(x > -1e-300, -(-x).log(), _LOG_PI - sin_pi(x).abs().log() - of_size)
    y = torch.where(x < 0, reflected, of_size).masked_fill_((x == 1) | (x == 2), 0)
    return y.masked_fill_(_is_pole(x), math.inf)


@replaces("mvlgamma", integers=True)
def multivariate_lgamma(x: Tensor, p: int) -> Tensor:
    def total(wide: Tensor) -> Any:
        return sum(lgamma(wide - j / 2) for j in range(p)) + p * (p - 1) / 4 * _LOG_PI

    return through_float64(total, x)


@in_float64("digamma")
def digamma(x: Tensor) -> Any:
    size = torch.where(x < 0, 1.0 - x, x)
    inverse = (size + float(_STEPS)).reciprocal()
    series = (polynomial(inverse * inverse, _DIGAMMA_SERIES) * inverse + 0.5) * inverse
    y = (size + float(_STEPS)).log() - series - functools.reduce(Tensor.add_, map(Tensor.reciprocal_, _steps(size)))
    angle = (x - x.round()) * math.pi
    reflected = (y - angle.cos() / angle.sin() * math.pi).masked_fill_(x == x.floor(), math.nan)
    return torch.where(x < 0, reflected, torch.where(x == 0, -x.reciprocal(), y))


def _inverse_power(x: Tensor, s: Any) -> Any:
    """Squares and cubes are quick. A higher power would magnify the reciprocal's rounding."""
    return x.reciprocal() ** s if not isinstance(s, Tensor) and s <= 3 else x**-s


def _positive_zeta(s: Any, q: Tensor) -> Any:
    """By the formula of Euler and Maclaurin."""
    far = q + float(_STEPS)
    series, factor = far / (s - 1.0) + 0.5, s / far
    for k, number in _BERNOULLI.items():
        series += factor * float(number / math.factorial(2 * k))
        factor = factor * ((s + (2.0 * k - 1)) / far) * ((s + 2.0 * k) / far)
    power = _inverse_power(far, s)
    nearest = functools.reduce(Tensor.add_, (_inverse_power(each, s) for each in _steps(q)))
    return nearest + torch.where(power == 0, 0.0, series * power)


@in_float64("special_zeta")
def zeta(s: Any, q: Tensor) -> Any:
    """Hurwitz's: the sum of (q + k)^-s. For a negative q, the terms below 0 are a difference of two such sums.

    s may be a number above 1, whose powers can be faster.
    """
    y = _positive_zeta(s, torch.where(q < 0, q - q.floor(), q))
    if (q < 0).any():
        below = _positive_zeta(s, q.ceil() - q) - _positive_zeta(s, 1.0 - q)
        y = torch.where(q < 0, y + below * pkc.pow(torch.full_like(q, -1), s), y)
    y.masked_fill_(_is_pole(q), math.inf)
    return y.masked_fill_(~(s > 1), math.nan).masked_fill_(s == 1, math.inf) if isinstance(s, Tensor) else y


@replaces("polygamma", integers=True)
def polygamma(first: Any, second: Any) -> Tensor:
    """The in-place form has the tensor first."""
    n, x = (second, first) if isinstance(first, Tensor) else (first, second)
    if n == 0:
        return through_float64(digamma, x)
    factor = (float(math.factorial(n)) if n <= 170 else math.inf) * (1 if n % 2 else -1)
    return through_float64(lambda q: zeta(n + 1, q) * factor, x)
