"""Draws that may take several tries, in float64. A call takes one seed from the generator, and each element has its own
part of pkc's stream, so its value depends on that seed, its place and its parameters alone.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import pkc
from pkc.torch.block.operators.distributions.gamma import lgamma
from pkc.torch.block.operators.fills import seed_from
from pkc.torch.block.replacements import converted, replaces, require
from pkc.torch.ops.dropout import random_words, top_bits

_MOST_ELEMENTS_BITS = 40
_SMALL_RATE = 10


Uniforms = Callable[[int], Tensor]  # each element's uniform number, for any turn
# From those and each element's parameter: a value, and whether it is rejected.
Attempt = Callable[[Uniforms, Tensor], tuple[Tensor, Tensor]]


def _first_accepted(attempt: Attempt, seed: int, places: Tensor, parameters: Tensor) -> Tensor:
    """An attempt has turns 0 to 2 of its own. It must accept a NaN."""
    results = torch.empty_like(parameters)
    left = torch.arange(len(places), device=places.device)
    number = 0
    while len(left):
        number += 1
        values, is_rejected = attempt(_uniforms(seed, places[left], 3 * number), parameters[left])
        results[left] = values
        left = left[is_rejected]
    return results


def _uniforms(seed: int, places: Tensor, first: int = 0) -> Uniforms:
    def uniform(turn: int) -> Tensor:
        """In (0, 1)."""
        words = random_words(seed, places + ((first + turn) << _MOST_ELEMENTS_BITS))
        return top_bits(words, 52).double().add_(0.5).mul_(2.0**-52)

    return uniform


def _places(x: Tensor) -> Tensor:
    return torch.arange(x.numel(), device=x.device)


def _normal(uniform: Uniforms) -> Tensor:
    return (uniform(0).log() * -2.0).sqrt() * (uniform(1) * math.tau).cos()


def _gamma_attempt(uniform: Uniforms, shape: Tensor) -> tuple[Tensor, Tensor]:
    """Marsaglia and Tsang's, for a shape of at least 1."""
    d = shape - 1 / 3
    normal = _normal(uniform)
    root = normal / (d * 9.0).sqrt() + 1.0
    cube = root * root * root
    return d * cube, (root <= 0) | (uniform(2).log() >= normal * normal * 0.5 + d * (1.0 - cube + cube.log()))


def _gamma_parts(seed: int, places: Tensor, shape: Tensor) -> tuple[Tensor, Tensor]:
    """A draw is the first times exp of the second, which is 0 but for a shape below 1."""
    is_small = shape < 1
    draws = _first_accepted(_gamma_attempt, seed, places, torch.where(is_small, shape + 1.0, shape))
    return draws, torch.where(is_small, _uniforms(seed, places)(0).log() / shape, 0.0)


@replaces("_standard_gamma")
def gamma(shape: Tensor, generator: Any = None) -> Tensor:
    draws, logs = _gamma_parts(seed_from(generator), _places(shape), shape.flatten().double())
    return converted(draws * logs.exp(), shape.dtype).clamp_min(torch.finfo(shape.dtype).tiny).view(shape.shape)


@replaces("_sample_dirichlet")
def dirichlet(shapes: Tensor, generator: Any = None) -> Tensor:
    """From the logarithms of gamma draws, which could all underflow. As in PyTorch, no share is 0 or 1."""
    draws, logs = _gamma_parts(seed_from(generator), _places(shapes), shapes.flatten().double())
    shares = (draws.log() + logs).view(shapes.shape).softmax(-1)
    limits = torch.finfo(shapes.dtype)
    return converted(shares, shapes.dtype).clamp(limits.tiny, 1 - limits.eps / 2)


def _poisson_attempt(uniform: Uniforms, rate: Tensor) -> tuple[Tensor, Tensor]:
    """Hörmann's transformed rejection, for a rate of at least 10."""
    b = rate.sqrt() * 2.53 + 0.931
    a = b * 0.02483 - 0.059
    u, v = uniform(0) - 0.5, uniform(1)
    margin = 0.5 - u.abs()
    count = ((a * 2.0 / margin + b) * u + rate + 0.43).floor()
    is_sure = (margin >= 0.07) & (v <= 0.9277 - 3.6224 / (b - 2.0))
    height = (v * (1.1328 / (b - 3.4) + 1.1239) / (a / (margin * margin) + b)).log()
    is_above = height > _log_poisson(count, rate)
    return torch.where(rate.isinf(), rate, count), ~is_sure & (
        (count < 0) | ((margin < 0.013) & (v > margin)) | is_above
    )


def _log_poisson(count: Tensor, rate: Tensor) -> Any:
    """The logarithm of the count's probability. For a large one, Stirling's formula cancels the large terms."""
    excess = rate - count
    of_large = count * (excess / count).log1p() - excess - (count * math.tau).log() * 0.5 - (count * 12.0).reciprocal()
    return torch.where(count > 1000, of_large, count * rate.log() - rate - lgamma(count + 1.0))


def _poisson_by_inversion(uniform: Tensor, rate: Tensor) -> Tensor:
    """Below a rate of 10, the chance of a count of 56 is under 2^-70."""
    counts, chance = torch.zeros_like(rate), (-rate).exp()
    for count in range(1, 56):
        uniform = uniform - chance
        if not (goes_on := uniform > 0).any():
            break
        counts += goes_on
        chance = chance * rate / float(count)
    return counts


@replaces("poisson")
def poisson(rates: Tensor, generator: Any = None) -> Tensor:
    require(bool((rates >= 0).all()), "invalid Poisson rate, expected rate to be non-negative")
    seed, places, wide = seed_from(generator), _places(rates), rates.flatten().double()
    is_small = wide < _SMALL_RATE
    counts = torch.empty_like(wide)
    counts[is_small] = _poisson_by_inversion(_uniforms(seed, places[is_small])(0), wide[is_small])
    counts[~is_small] = _first_accepted(_poisson_attempt, seed, places[~is_small], wide[~is_small])
    return converted(counts, rates.dtype).view(rates.shape)


@replaces("binomial")
def binomial(counts: Tensor, chances: Tensor, generator: Any = None) -> Tensor:
    """The middle one of n uniform numbers is a beta draw. It settles half of the trials, and leaves the others so."""
    seed, (left, p) = seed_from(generator), torch.broadcast_tensors(counts, chances)
    shape, left, p = left.shape, left.flatten().double().floor().clamp_min(0), p.flatten().double()
    is_valid = left.isfinite() & ~p.isnan()
    successes, left, places = torch.zeros_like(left), left.masked_fill(~is_valid, 0), _places(left)
    while (left > 0).any():
        seed, of_lower, of_upper = random_words(seed, torch.arange(3, device="cpu")).tolist()
        rank = (left * 0.5).ceil()
        lower = _first_accepted(_gamma_attempt, of_lower, places, rank.clamp_min(1))
        middle = lower / (lower + _first_accepted(_gamma_attempt, of_upper, places, left - rank + 1.0))
        succeeds = middle <= p
        successes += rank * succeeds
        left = torch.where(succeeds, left - rank, (rank - 1.0).clamp_min(0))
        p = torch.where(succeeds, (p - middle) / (1.0 - middle), p / middle)
    return converted(successes.masked_fill_(~is_valid, math.nan), counts.dtype).view(shape)


def _replace_fill(name: str, of_uniforms: Callable[..., Tensor]) -> None:
    @replaces(name, integers=True)
    def fill(x: Tensor, *parameters: float, generator: Any = None) -> Tensor:
        return converted(of_uniforms(_uniforms(seed_from(generator), _places(x)), *parameters), x.dtype).view(x.shape)


def _cauchy(uniform: Uniforms, median: float = 0.0, sigma: float = 1.0) -> Any:
    return ((uniform(0) - 0.5) * math.pi).tan() * sigma + median


def _log_normal(uniform: Uniforms, mean: float = 1.0, std: float = 2.0) -> Any:
    return (_normal(uniform) * std + mean).exp()


_replace_fill("cauchy", _cauchy)
_replace_fill("log_normal", _log_normal)
_replace_fill("geometric", lambda uniform, p: (uniform(0).log() / float(pkc.log1p(-p))).ceil())
