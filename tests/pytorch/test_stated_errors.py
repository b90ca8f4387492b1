"""The bounds of docs/reference/operators.md, element by element, where no other test holds an operator to them."""

import itertools

import mpmath
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from accuracy import U
from torch import linalg

import pkc.torch as pt


@pytest.fixture(autouse=True)
def many_digits():
    with mpmath.workprec(120):
        yield


def assert_within(found, exact, bound):
    assert ((found - exact).abs() <= bound).all()


COMPLEX = {
    "quotient": (torch.div, mpmath.fdiv, lambda z, w, y: y.abs()),
    "abs": (lambda z, w: z.abs(), lambda z, w: abs(z), lambda z, w, y: y.abs()),
    "angle": (lambda z, w: z.angle(), lambda z, w: mpmath.arg(z), lambda z, w, y: y.abs()),
    "exp": (lambda z, w: z.exp(), lambda z, w: mpmath.exp(z), lambda z, w, y: y.abs()),
    "sqrt": (lambda z, w: z.sqrt(), lambda z, w: mpmath.sqrt(z), lambda z, w, y: y.abs()),
    "log": (lambda z, w: z.log(), lambda z, w: mpmath.log(z), lambda z, w, y: 1 + y.abs()),
    "pow": (torch.pow, mpmath.power, lambda z, w, y: y.abs() * (1 + w.abs() * (1 + z.log().abs()))),
    "product": (torch.mul, mpmath.fmul, lambda z, w, y: y.abs() * 3 / 8),
}


@pytest.mark.parametrize("name", COMPLEX)
def test_complex_functions(name):
    function, exact, size = COMPLEX[name]
    z, w = torch.view_as_complex(torch.randn(2, 200, 2).double() * torch.empty(2, 200, 2).uniform_(-9, 3).exp2())
    expected = torch.tensor(
        np.array([complex(exact(*map(mpmath.mpc, each))) for each in torch.stack([z, w], 1).tolist()])
    )
    assert_within(pt.reproducible()(function)(z, w), expected, 2.0**-50 * size(z, w, expected))


def resizing(mode, antialias=False, size=(7, 19)):
    return lambda x: F.interpolate(x, size, mode=mode, antialias=antialias)


GRID = torch.linspace(-1.2, 1.2, 60).view(1, 5, 6, 2)
# Each is linear, and has the roundings that it may lose of sum(abs(w x)).
WEIGHTED_SUMS = {
    "linear": (lambda x: F.interpolate(x[0], 19, mode="linear"), 3),
    "trilinear": (lambda x: F.interpolate(x[None], (1, 7, 19), mode="trilinear"), 6),
    "antialiased": (resizing("bilinear", True), 9),
    "sampled": (lambda x: F.grid_sample(x, GRID.to(x), align_corners=False), 5),
    "sampled by cubics": (lambda x: F.grid_sample(x, GRID.to(x), "bicubic", align_corners=False), 17),
}


@pytest.mark.parametrize("name", WEIGHTED_SUMS)
def test_resizing_and_sampling(name):
    function, roundings = WEIGHTED_SUMS[name]
    x = torch.randn(1, 1, 11, 13) * torch.empty(11, 13).uniform_(-9, 9).exp2()
    weights = torch.autograd.functional.jacobian(function, x.double(), vectorize=True)
    sizes = (weights * x).abs().flatten(-4).sum(-1)
    assert_within(pt.reproducible()(function)(x), function(x.double()), roundings * U * sizes)


@pytest.mark.parametrize(("mode", "roundings"), [("bilinear", 4), ("bicubic", 128)])
def test_resizing_that_rounds_its_places(mode, roundings):
    """Along a ramp, a place's error is the value's."""
    x, function = torch.arange(1000.0).expand(1, 1, 2, 1000), resizing(mode, size=(2, 1777))
    assert_within(pt.reproducible()(function)(x), function(x.double()), (3 + roundings) * U * 1000)


def test_ctc_is_the_sum_over_every_path():
    x, target = (torch.randn(7, 1, 3).double() * 9).log_softmax(2), [1, 1, 2]
    chance = sum(
        mpmath.exp(mpmath.fsum(x[range(7), 0, path].tolist()))
        for path in itertools.product(range(3), repeat=7)
        if [label for label, _ in itertools.groupby(path) if label] == target
    )
    found = pt.reproducible()(F.ctc_loss)(x, torch.tensor([target]), [7], [3], reduction="sum")
    assert_within(found, float(-mpmath.log(chance)), 7 * 2.0**-50 * (1 + found))


def test_functions_that_magnify_a_rounding_of_their_argument():
    s, q, x = torch.tensor([1e5, 1.001, 37], dtype=torch.float64)
    exact = [mpmath.zeta(1e5, 1.001), mpmath.log1p(-mpmath.ncdf(-37))]
    with pt.reproducible():
        found = [torch.special.zeta(s, q).item(), torch.special.log_ndtr(x).item()]
    assert found == pytest.approx(list(map(float, exact)), rel=2.0**-44, abs=0)


def test_a_series_that_cancels():
    terms = [mpmath.factorial(10) / mpmath.mpf(k - 10.5) ** 11 for k in range(2000)]
    found = pt.reproducible()(torch.tensor(-10.5, dtype=torch.float64).polygamma)(10)
    assert_within(found, float(-sum(terms)), 2.0**-44 * float(sum(map(abs, terms))))


def test_logcumsumexp():
    x = torch.randn(300).double() * torch.linspace(0.1, 90, 300) - 2
    exact = torch.tensor(
        np.array([float(mpmath.log(each)) for each in itertools.accumulate(map(mpmath.exp, x.tolist()))])
    )
    assert_within(pt.reproducible()(x.logcumsumexp)(0), exact, torch.arange(1, 301) * 2.0**-50 * (1 + exact.abs()))


@pytest.mark.parametrize("p", [1, 2])
def test_distances(p):
    a = torch.randn(30, 700) * torch.empty(700).uniform_(-9, 9).exp2()
    exact = F.pdist(a.double(), p)
    assert_within(pt.reproducible()(F.pdist)(a, p), exact, 3 * U * exact)
    assert_within(pt.reproducible()(torch.cdist)(a[:1], a[1:], p)[0], exact[:29], 3 * U * exact[:29])


def test_solves_lose_no_more_than_the_condition_number():
    u, v = linalg.qr(torch.randn(2, 9, 9).double()).Q
    a = u * torch.logspace(0, -8, 9) @ v
    inverse = torch.tensor(np.array((mpmath.matrix(a.tolist()) ** -1).tolist(), float))
    determinant, share = float(mpmath.det(mpmath.matrix(a.tolist()))), 2.0**-50 * 9 * 1e8
    with pt.reproducible():
        found = a.inverse(), linalg.pinv(a), linalg.solve(a, torch.eye(9).double()), a.det()
    for each in found[:3]:
        assert_within(each, inverse, share * 1e8)
    assert_within(found[3], determinant, share * abs(determinant))
