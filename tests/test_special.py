"""pkc.special against SciPy, and under SciPy's own tests."""

import inspect
import re
import subprocess
import sys

import numpy as np
import pytest
import scipy.special
import torch

import pkc
from pkc import special

X = np.random.default_rng(0).standard_normal((3, 4, 5)) * 3


def assert_alike(found, expected):
    for ours, theirs in zip(*(each if isinstance(each, tuple) else [each] for each in (found, expected)), strict=True):
        assert type(ours) is type(theirs)
        precision = np.finfo(np.float64 if ours.dtype == np.longdouble else ours.dtype).eps
        np.testing.assert_allclose(ours, theirs, rtol=50 * precision, atol=50 * precision, strict=True)


@pytest.mark.parametrize("name", ["logsumexp", "softmax", "log_softmax"])
def test_the_signature_and_the_results_are_scipys(name):
    ours, theirs = getattr(special, name), getattr(scipy.special, name)
    described = (
        [(p.name, p.kind, p.default) for p in inspect.signature(f).parameters.values()] for f in (ours, theirs)
    )
    assert next(described) == next(described)
    for x in (X, X.T, X.astype("f4"), X.astype("f2"), X.astype(">f8"), X.astype("g"), X.astype(int), X.tolist()):
        for axis in (None, 0, -1, (0, 2), (2, -2), ()):
            assert_alike(ours(x, axis), theirs(x, axis))
    for x in (3, 2.5, np.float32(1), np.array(2.0)):
        assert_alike(ours(x), theirs(x))


def test_logsumexp_with_any_weights_and_special_values():
    random = np.random.default_rng(1)
    for _ in range(500):
        shape = tuple(random.integers(1, 4, random.integers(1, 4)))
        a = random.choice([-np.inf, np.inf, np.nan, 0, 1, 2, -30.5, 3.3], shape, p=[0.1, 0.03, 0.02] + [0.17] * 5)
        b = random.choice([0, 1, -1, 2.5], shape[random.integers(len(shape) + 1) :])
        options = {"axis": [None, 0, -1][random.integers(3)], "b": b if random.random() < 0.8 else None}
        options |= {"keepdims": random.random() < 0.5, "return_sign": random.random() < 0.5}
        if np.isnan(a).any() or (a == np.inf).any():
            options["b"] = None if options["b"] is None else np.where(b == 0, 1, b)  # SciPy would find 0 * inf
        assert_alike(special.logsumexp(a, **options), scipy.special.logsumexp(a, **options))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_logsumexp_of_an_empty_axis(axis):
    assert_alike(
        *(each.logsumexp(np.zeros((2, 0), np.float32), axis, return_sign=True) for each in (special, scipy.special))
    )


def test_expit_is_called_as_a_ufunc_is():
    for x in (X, X.astype("f4"), X.astype("f2"), X.astype("g"), X > 0, X.astype("i1"), 2, [1.5], np.float32(3), X[:0]):
        assert_alike(special.expit(x), scipy.special.expit(x))
    for options in ({}, {"where": X[0] > 0}, {"where": False}, {"dtype": "f4"}):
        for out in (np.full(X.shape, 7.0), np.full((2, *X.shape), 7, np.float32)):
            expected = np.where(options.get("where", True), scipy.special.expit(X), out)
            assert special.expit(X, out, **options) is out
            np.testing.assert_allclose(out, expected, rtol=1e-6)
    masked = np.ma.masked_less(X, 0)
    assert np.array_equal(special.expit(masked).mask, masked.mask)


def test_the_bits_are_pkcs_for_any_kind_of_array_on_the_host():
    x = X.astype(np.float32)
    for given in (x, torch.from_numpy(x)):
        assert np.array_equal(special.softmax(given), pkc.softmax(x.ravel()).reshape(x.shape))
        assert special.logsumexp(given) == pkc.logsumexp(x.ravel())
        assert np.array_equal(special.expit(given), pkc.sigmoid(x))


@pytest.mark.parametrize("name", special.__all__)
def test_input_that_is_not_real_is_refused(name):
    for x in (X + 1j, 1j, torch.ones(2, dtype=torch.complex64), "a", 10**30):
        with pytest.raises(TypeError, match=r"^[ax] must"):
            getattr(special, name)(x)


RUNNER = r"""
import re, sys, pytest, scipy.special, pkc.special
from scipy._lib._array_api import xp_capabilities

class RealOnly:
    def pytest_collection_modifyitems(self, items):
        items[:] = [item for item in items if not re.search(r"complex|imaginary|[\df]j\b|radians", item.name)]

for name in pkc.special.__all__:
    setattr(scipy.special, name, xp_capabilities()(getattr(pkc.special, name)))
modules = ["scipy.special.tests.test_logsumexp", "scipy.special.tests.test_logit::TestExpit"]
sys.exit(pytest.main(["-q", "--tb=short", "-p", "no:cacheprovider", "--pyargs", *modules], [RealOnly()]))
"""


def test_scipys_own_tests_of_real_values_pass(tmp_path):
    done = subprocess.run([sys.executable, "-c", RUNNER], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-9000:] + done.stderr
    assert int(re.search(r"(\d+) passed", done.stdout)[1]) >= 60
