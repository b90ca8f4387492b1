"""Random fills and ranges. A fill takes one seed from the generator, and then follows pkc's stream in C order."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import pkc
from pkc._kernels import _uniform_draws
from pkc.torch.block.replacements import NARROW, Unsupported, converted, for_complex, replaces, require
from pkc.torch.core.results import statistic_type
from pkc.torch.ops.dropout import random_words, top_bits

_CHUNK = {"cpu": 1 << 16, "cuda": 1 << 24}  # elements at a time: on a CPU, the steps' arrays stay in the cache


def seed_from(generator: torch.Generator | None) -> int:
    """By default from the host's generator, whatever the tensor's device, so that devices agree."""
    device = "cpu" if generator is None else generator.device
    return int(torch.empty((), dtype=torch.int64, device=device).random_(generator=generator))


def _draws(seed: int, start: int, count: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """The top bits of these words of the stream, as fractions."""
    if device.type == "cpu":
        return torch.from_numpy(_uniform_draws(seed, start, count, dtype == torch.float64))
    bits = 53 if dtype == torch.float64 else 24
    words = random_words(seed, torch.arange(start, start + count, device=device))
    return top_bits(words, bits).to(dtype).mul_(2.0**-bits)


def _filled(x: Tensor, generator: Any, shape: Callable[[Tensor], Tensor], dtype: torch.dtype | None = None) -> Tensor:
    """`shape` takes an even count of draws that are uniform in [0, 1), in the computing type."""
    seed, wide = seed_from(generator), statistic_type(x)
    result = x if dtype is None and x.is_contiguous() else x.new_empty(x.shape, dtype=dtype)
    for index, part in enumerate(result.view(-1).split(_CHUNK[x.device.type])):
        start = index * _CHUNK[x.device.type]
        draws = _draws(seed, start, len(part) + len(part) % 2, wide, x.device)
        part.copy_(shape(draws)[: len(part)])
    return result


@replaces("uniform")
def uniform(x: Tensor, low: float = 0.0, high: float = 1.0, *, generator: Any = None) -> Tensor:
    def shape(u: Tensor) -> Tensor:
        values = u.mul_(high - low).add_(low).to(x.dtype)
        # Rounding can reach the end, which is left out.
        return (
            values.masked_fill_(values >= high, low)
            if not x.is_cpu or (len(values) and values.max() >= high)
            else values
        )

    return _filled(x, generator, shape)


def _box_muller(u: Tensor) -> Tensor:
    first, second = u.view(-1, 2).T
    radius = pkc.sqrt(pkc.log(1.0 - first).mul_(-2.0))
    angle = second * math.tau
    return torch.stack([pkc.cos(angle).mul_(radius), pkc.sin(angle).mul_(radius)], 1).view(-1)


@replaces("normal")
def normal(first: Any, *others: Any, generator: Any = None, in_place: bool = False) -> Any:
    """The in-place form takes a tensor, a mean and a deviation. The others take the last two, and one is a tensor."""
    given = list(others) if in_place else [first, *others]
    mean, std = given + [0.0, 1.0][len(given) :]
    require(bool((torch.as_tensor(std, device=getattr(std, "device", "cpu")) >= 0).all()), "normal expects std >= 0.0")
    if in_place:
        return _filled(first, generator, lambda u: _box_muller(u).mul_(std).add_(mean))
    return _filled(torch.empty_like(mean + std), generator, _box_muller) * std + mean


@for_complex("uniform")
def complex_uniform(z: Tensor, *limits: float, generator: Any = None) -> Tensor:
    return torch.view_as_complex(uniform(z.real.new_empty(*z.shape, 2), *limits, generator=generator))


@for_complex("normal")
def complex_normal(
    z: Any, mean: float = 0.0, std: float = 1.0, *, generator: Any = None, in_place: bool = False
) -> Tensor:
    """As in PyTorch, each part has the mean, and half of the variance."""
    if not in_place:
        raise Unsupported("for a complex mean")
    parts = normal(z.real.new_empty(*z.shape, 2), mean, std * math.sqrt(0.5), generator=generator, in_place=True)
    return torch.view_as_complex(parts)


@replaces("exponential")
def exponential(x: Tensor, rate: float = 1.0, *, generator: Any = None) -> Tensor:
    """Never 0, since `multinomial` divides by it."""
    least = 2.0**-54 if x.dtype == torch.float64 else 2.0**-24
    return _filled(x, generator, lambda u: pkc.log(1.0 - u).neg_().clamp_min_(least).div_(rate))


@replaces("bernoulli", integers=True)
def bernoulli(x: Tensor, p: Any = None, *, generator: Any = None, out: Any = None, in_place: bool = False) -> Any:
    """The in-place forms fill x, with a p of 0.5 by default. Otherwise x holds the probabilities."""
    p = x if not in_place else 0.5 if p is None else p
    p = p.to(x.device) if isinstance(p, Tensor) else torch.full((), p, dtype=torch.float64, device=x.device)
    require(bool(((p >= 0) & (p <= 1)).all()), "bernoulli expects p to be in [0, 1]")
    return (_filled(x, generator, lambda u: u, statistic_type(x)) < p).to(x.dtype if out is None else out.dtype)


def _on_host(generator: torch.Generator | None) -> torch.Generator | None:
    return None if generator is None else torch.Generator().manual_seed(seed_from(generator))


# PyTorch's integer draws are exact on a CPU. On a GPU they depend on its size. The CPU's kernel checks them.


@replaces("random", integers=True, rehearsed=False)
def random(x: Tensor, *limits: Any, generator: Any = None) -> Any:
    if x.is_contiguous() if x.is_cpu else generator is not None and x.numel() == 1:
        return NotImplemented  # on a GPU it is a seed, which one thread draws
    in_c_order = torch.empty(x.shape, dtype=x.dtype, device="cpu")
    return in_c_order.random_(*limits, generator=generator if x.is_cpu else _on_host(generator))


@replaces("randperm", integers=True, only_on_gpu=True, rehearsed=False)
def randperm(n: int, *, generator: Any) -> Tensor:
    return torch.randperm(n, generator=_on_host(generator), device="cpu")


@replaces("multinomial", only_on_gpu=True, rehearsed=False)
def multinomial(weights: Tensor, *options: Any, generator: Any = None) -> Tensor:
    return weights.cpu().multinomial(*options, generator=_on_host(generator)).to(weights.device)


def _steps(start: float, step: float, count: int, like: Tensor) -> Tensor:
    return torch.arange(count, device=like.device).double().mul_(step).add_(start)


@replaces("arange")
def arange(start: float, end: float, step: float = 1, *, out: Tensor) -> Any:
    if out.dtype not in NARROW and all(each % 1 == 0 and abs(each) <= 2**22 for each in (start, end, step)):
        return NotImplemented  # every step of PyTorch's kernel is exact
    return converted(_steps(start, step, math.ceil((end - start) / step), out), out.dtype)


@replaces("linspace", integers=True)
def linspace(start: float, end: float, count: int, *, out: Tensor) -> Tensor:
    values = _steps(start, (end - start) / max(count - 1, 1), count, out)
    if count > 1:
        values[-1] = end
    return converted(values, out.dtype)


@replaces("logspace", integers=True)
def logspace(start: float, end: float, count: int, base: float = 10.0, *, out: Tensor) -> Tensor:
    """Even PyTorch's integers come from the C library's `pow`."""
    exponents = linspace(start, end, count, out=out.new_empty(0, dtype=torch.float64))
    return converted(pkc.pow(base, exponents), out.dtype)


@replaces("rrelu_with_noise")
def rrelu(
    x: Tensor, noise: Tensor, low: float = 1 / 8, high: float = 1 / 3, training: bool = False, generator: Any = None
) -> Tensor:
    if not training:
        return torch.nn.functional.leaky_relu(x, (low + high) / 2)
    noise.copy_(uniform(torch.empty_like(x), low, high, generator=generator).masked_fill_(x > 0, 1))
    return x * noise
