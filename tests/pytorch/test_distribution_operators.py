"""The functions and the draws of torch.distributions, inside the block."""

import math

import mpmath
import numpy as np
import pytest
import scipy.stats
import torch
from draws import TIMES
from families import assert_same_bits, hash_of
from torch import distributions, special

import pkc.torch as pt

COUNT = round(400 * TIMES)


def spread(low, high, signed=False):
    """Evenly over the exponents, in float32's values."""
    values = torch.empty(COUNT).uniform_(low, high).double().exp2().float().double()
    return values * (torch.randint(2, (COUNT,)) * 2 - 1) if signed else values


def unit():
    return torch.cat([spread(-60, 0, True), 1 - spread(-24, -1)]).float().double()


def ndtri(p):
    return mpmath.findroot(lambda x: mpmath.log(mpmath.ncdf(x) / p), scipy.stats.norm.ppf(float(p)))


# Each function: its exact value, its inputs, and the absolute error that is allowed beside the relative one.
FUNCTIONS = {
    "tan": (mpmath.tan, lambda: [spread(-30, 60, True)], 0),
    "atan": (mpmath.atan, lambda: [spread(-30, 30, True)], 0),
    "atan2": (mpmath.atan2, lambda: [spread(-5, 5, True), spread(-5, 5, True)], 0),
    **{name: (getattr(mpmath, name), lambda: [unit()], 0) for name in ("asin", "acos", "atanh")},
    "asinh": (mpmath.asinh, lambda: [spread(-60, 100, True)], 0),
    "acosh": (mpmath.acosh, lambda: [(1 + spread(-23, 60)).float().double()], 0),
    "hypot": (mpmath.hypot, lambda: [spread(-100, 100), spread(-100, 100)], 0),
    "sinc": (mpmath.sincpi, lambda: [spread(-40, 20, True)], 0),
    "lgamma": (lambda x: mpmath.log(abs(mpmath.gamma(x))), lambda: [torch.cat([spread(-20, 60), -spread(-20, 7)])], 1),
    "digamma": (mpmath.digamma, lambda: [torch.cat([spread(-20, 60), -spread(-20, 7)])], 1),
    "zeta": (mpmath.zeta, lambda: [(1 + spread(-5, 2)).float().double(), spread(-5, 10)], 0),
    "erfcx": (lambda x: mpmath.exp(x * x) * mpmath.erfc(x), lambda: [torch.cat([spread(-9, 30), -spread(-9, 3)])], 0),
    "log_ndtr": (
        lambda x: mpmath.log1p(-mpmath.ncdf(-x)) if x > 0 else mpmath.log(mpmath.ncdf(x)),
        lambda: [torch.cat([spread(-9, 3), -spread(-9, 20)])],
        0,
    ),
    "ndtri": (ndtri, lambda: [torch.cat([spread(-120, 0)[:20], unit().abs()[-20:]])], 0),
    "i0": (lambda x: mpmath.besseli(0, x), lambda: [spread(-9, 6, True)], 0),
    "i1e": (lambda x: mpmath.besseli(1, x) * mpmath.exp(-abs(x)), lambda: [spread(-9, 20, True)], 0),
    **{
        f"polygamma {n}": (
            lambda x, n=n: (-1) ** (n + 1) * mpmath.factorial(n) * mpmath.zeta(n + 1, x),
            lambda: [torch.cat([spread(-4, 12), -spread(-4, 3)])[::4]],
            int(n == 2),
        )
        for n in (1, 2, 7)
    },
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_is_within_its_bound(name):
    exact, draw, absolute = FUNCTIONS[name]
    own, *order = name.split()
    function, inputs = getattr(special, own, None) or getattr(torch, own), draw()
    with mpmath.workprec(200):
        expected = torch.tensor(
            [float(exact(*map(mpmath.mpf, each))) for each in zip(*[x.tolist() for x in inputs], strict=True)],
            dtype=torch.float64,
        )
    for dtype, rounding in ((torch.float64, 0), (torch.float32, 2.0**-24)):
        with pt.reproducible():
            found = function(*map(int, order), *[x.to(dtype) for x in inputs])
        assert ((found - expected).abs() <= rounding * expected.abs() + 2.0**-44 * (absolute + expected.abs())).all()


SPECIAL = torch.tensor(
    [0.0, -0.0, 1, -1, 2, -2, math.inf, -math.inf, math.nan, 1e-310, 1e308, -1e-310], dtype=torch.float64
)


@pytest.mark.parametrize(
    "name", [name for name in FUNCTIONS if " " not in name and name not in ("zeta", "sinc", "i0", "i1e")]
)
def test_special_values_are_pytorchs(name):
    function = getattr(special, name, None) or getattr(torch, name)
    inputs = torch.meshgrid(SPECIAL, SPECIAL, indexing="ij") if name in ("atan2", "hypot") else [SPECIAL]
    expected = function(*inputs)
    with pt.reproducible():
        found = function(*inputs)
    torch.testing.assert_close(found, expected, equal_nan=True, atol=1e-320, rtol=1e-12)
    assert torch.equal(found[expected == 0].signbit(), expected[expected == 0].signbit())


PARAMETERS = [1e-3, 0.1, 0.9, 3, 40, 2000]


def test_the_incomplete_gamma_function_and_a_draws_slope():
    def lower(a, x):
        return mpmath.gammainc(a, 0, x, regularized=True)

    for a in PARAMETERS:
        for x in scipy.stats.gamma.ppf([1e-6, 0.3, 0.6, 0.95, 1 - 1e-6], a).clip(1e-30):
            with mpmath.workprec(120):
                slope = -mpmath.diff(lambda a, x=x: lower(a, x), a) / mpmath.exp(
                    (a - 1) * mpmath.log(x) - x - mpmath.loggamma(a)
                )
                expected = [float(lower(a, x)), float(1 - lower(a, x)), float(slope)]
            with pt.reproducible():
                found = [
                    f(*torch.tensor([a, x], dtype=torch.float64)).item()
                    for f in (torch.igamma, torch.igammac, torch._standard_gamma_grad)
                ]
            assert found == pytest.approx(expected, rel=2.0**-24, abs=0), (a, x)


def test_a_beta_draws_slope():
    for a, b in [(a, b) for a in PARAMETERS[:5] for b in PARAMETERS[1:5]][:: round(1 / min(TIMES, 1))]:
        for x in scipy.stats.beta.ppf([1e-4, 0.4, 0.7, 0.999], a, b).clip(1e-30, 1 - 1e-7):
            with mpmath.workprec(120):
                x_ = mpmath.mpf(x)
                density = x_ ** (a - 1) * (1 - x_) ** b / mpmath.beta(a, b)
                expected = -mpmath.diff(lambda a, b=b, x=x: mpmath.betainc(a, b, 0, x, regularized=True), a) / density
            with pt.reproducible():
                found = torch._dirichlet_grad(*torch.tensor([x, a, a + b], dtype=torch.float64)).item()
            assert found == pytest.approx(float(expected), rel=2.0**-24), (a, b, x)


def many(distribution):
    return lambda: distribution.sample((20000,))


DRAWS = {
    **{f"gamma {a}": (many(distributions.Gamma(a, 1.0)), scipy.stats.gamma(a)) for a in (0.2, 1.0, 50.0)},
    "beta": (many(distributions.Beta(0.5, 3.0)), scipy.stats.beta(0.5, 3)),
    "student": (many(distributions.StudentT(4.0)), scipy.stats.t(4)),
    "cauchy": (many(distributions.Cauchy(1.0, 2.0)), scipy.stats.cauchy(1, 2)),
    "log_normal": (lambda: torch.empty(20000).log_normal_(0, 0.5), scipy.stats.lognorm(0.5)),
    "geometric": (lambda: torch.empty(20000).geometric_(0.2), scipy.stats.geom(0.2)),
    **{
        f"poisson {rate}": (many(distributions.Poisson(rate)), scipy.stats.poisson(rate))
        for rate in (0.3, 9.0, 11.0, 1e5)
    },
    **{f"binomial {n}": (many(distributions.Binomial(n, 0.3)), scipy.stats.binom(n, 0.3)) for n in (1, 7, 500)},
}


@pytest.mark.parametrize("name", DRAWS)
def test_draws_follow_their_distribution(name):
    draw, law = DRAWS[name]
    values = pt.reproducible()(draw)().double().numpy()
    # A random share of each step makes a discrete law's probabilities uniform too.
    step = law.pmf(values) * np.random.default_rng(0).random(len(values)) if hasattr(law, "pmf") else 0
    assert scipy.stats.kstest(law.cdf(values) - step, "uniform").pvalue > 1e-3


@pt.reproducible()
def test_a_draw_depends_on_the_seed_its_place_and_its_parameter_alone():
    def draws(parameters):
        torch.manual_seed(3)
        return [
            torch._standard_gamma(parameters),
            torch.poisson(parameters),
            torch.binomial(parameters, parameters * 0 + 0.4),
        ]

    parameters = torch.linspace(0.1, 30, 99)
    changed = torch.cat([parameters[:50], torch.full((9,), 1e4)])
    for whole, part in zip(draws(parameters), draws(changed), strict=True):
        assert_same_bits(whole[:50], part[:50])
    assert hash_of(*draws(parameters), torch._sample_dirichlet(parameters.view(9, 11))) == "de4c004bc413ecc2"


@pt.reproducible()
def test_odd_parameters_end():
    odd = torch.tensor([0, math.inf, math.nan, -3])
    assert torch._standard_gamma(odd)[:3].nan_to_num(7).tolist() == [2.0**-126, torch.finfo().max, 7]
    assert torch.poisson(odd[:2]).tolist() == [0, math.inf]
    assert torch.binomial(odd, torch.full((4,), 0.5)).nan_to_num(7).tolist() == [0, 7, 7, 0]
    assert torch._sample_dirichlet(torch.full((99, 3), 1e-4)).sum(1).allclose(torch.ones(99))
    with pytest.raises(RuntimeError, match="non-negative"):
        torch.poisson(odd)
