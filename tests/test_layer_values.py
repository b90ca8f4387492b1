"""Known values of the norms, functions, sums, sampling and AdamW, which other libraries get wrong."""

import dataclasses
import math

import mpmath
import numpy as np
import pytest
from numpy import inf, nan

import pkc
from pkc.contracts import FORMATS
from pkc.contracts.draws import GOLDEN, dropout_hash
from pkc.contracts.formats import decode, same_bits
from pkc.testing import assert_ulp_eq


def a(*values):
    return np.array(values, np.float64)


def assert_near(found, wanted, ulps):
    assert_ulp_eq(np.float32(found), np.float32(wanted), ulps)


def test_a_mean_far_from_zero(run):
    assert_near(run("layer_norm", a(65536, 65537, 65538)), [-1.2247357, 0, 1.2247357], 0)


def test_gelus_tail(run):
    assert_near(run("gelu", a(-7)), [-8.958688e-12], 4)
    assert run("gelu", a(-7), "tanh") == pytest.approx(-2.315442e-15, rel=1e-5, abs=0)


@pytest.mark.parametrize("op", ["sin", "cos"])
def test_large_angles(run, op):
    x = run.format.round([1e6, 1e22, run.format.largest])
    with mpmath.workprec(300):
        assert_near(run(op, x), [float(getattr(mpmath, op)(each)) for each in x], 1)


def test_a_root_is_ieees(run):
    x = np.random.default_rng(0).integers(2**31, size=3000, dtype=np.uint32).view(np.float32)
    with np.errstate(invalid="ignore"):
        assert same_bits(run("sqrt", x), np.sqrt(x).astype(float))


def test_sums(run):
    assert run("mean", a(3e38, 3e38)) == np.float32(3e38)
    assert run("norm", a(3e-30, 4e-30)) == np.float32(5e-30)
    assert same_bits(a(*(run("sum", x) for x in (a(), a(inf, -inf), a(inf, 1)))), a(0, nan, inf))
    assert run("sum", a(3e38, 3e38, -3e38)) == np.float32(3e38)


def test_twenty_million_ones(backend):
    assert pkc.sum(np.ones(20_000_000, np.float32), backend=backend) == 20_000_000


def test_a_sum_whose_bins_pass_64_bits():
    value, count = np.float32(1023.99), 2**32 + 2**29
    assert pkc.mean(np.broadcast_to(value, count)) == value
    with pytest.raises(ValueError, match=r"^x must have at most"):
        pkc.sum(np.broadcast_to(value, 2**34))


@pytest.mark.parametrize(("shape", "axis"), [((3, 2**18 + 77), 1), ((2**17 + 5,), None), ((4200, 9), 0)])
def test_long_sums_that_a_gpu_cuts_into_parts(run, shape, axis):
    x = np.random.default_rng(0).standard_normal(shape, np.float32) * np.float32(300)
    for op in ("mean", "norm"):
        assert same_bits(run(op, x, axis), np.asarray(getattr(pkc, op)(x, axis, backend="scalar"), float))


def test_import_star_leaves_pythons_functions_alone():
    names = {}
    exec("from pkc import *", names)
    assert "mean" in names
    assert not {"sum", "pow"} & names.keys()


def test_an_index_past_the_table(run):
    arguments = np.ones((3, 2)), np.array([0, 5, 1]), 5
    if isinstance(run.prepare(np.zeros(1)), np.ndarray):
        with pytest.raises(IndexError, match=r"^index must be in \[0, 5\), got 5"):
            run("embedding_backward", *arguments)
    else:
        assert np.isnan(run("embedding_backward", *arguments)).all()


@pytest.mark.parametrize("type", FORMATS)
def test_rows_that_are_added_to_a_table(run, type):
    run, random = dataclasses.replace(run, format=FORMATS[type]), np.random.default_rng(0)
    table, x = (run.format.round(random.standard_normal((rows, 4200))) for rows in (6, 9))
    index = random.integers(5, size=9)
    table[5] = -0.0
    sums = np.zeros(table.shape, run.format.computing.name)
    np.add.at(sums, index, x.astype(sums.dtype))
    expected = run.format.round(sums + table.astype(sums.dtype))
    expected[5] = -0.0
    found = pkc._kernels._add_rows(*map(run.prepare, (table, index, x)), backend=run.backend)
    assert same_bits(decode(run.fetch(found)), expected)


def test_the_divergence_of_close_rows(run):
    random = np.random.default_rng(0)
    x = run.format.round(random.standard_normal((4, 5000)) * 3)
    target = run.format.round(x + random.standard_normal(x.shape) * 1e-3)
    log_q, log_p = (each - np.log(np.exp(each).sum(-1, keepdims=True)) for each in (x, target))
    np.testing.assert_allclose(run("kl_div", x, target), (np.exp(log_p) * (log_p - log_q)).sum(-1), rtol=1e-3)


def test_the_divergence_with_masked_classes(run):
    assert np.isfinite(run("kl_div", a(0, -inf, 1), a(1, -inf, 0)))
    assert run("kl_div", a(0, -inf, 1), a(1, -200, 0)) == inf


def seed_that_draws(z):
    """The stream run backwards, at index 0."""
    for shift, factor in [(31, 0x94D049BB133111EB), (27, 0xBF58476D1CE4E5B9), (30, 1)]:
        z = (z ^ z >> shift ^ z >> 2 * shift) * pow(factor, -1, 2**64) % 2**64
    return (z - int(GOLDEN)) % 2**64


def test_the_extreme_draws_take_no_masked_class(run):
    for z, token in {0: 1, 2**64 - 1: 3}.items():
        seed = seed_that_draws(z)
        assert dropout_hash(seed, np.zeros(1, np.uint64)) == z
        assert run("sample", a(-inf, 0, 1, -20, -inf), seed) == token


@pytest.mark.parametrize(
    ("probabilities", "options", "drawn"),
    [
        ([0.2, 0.5, 0.3], {"top_p": 1e-9}, {1}),
        ([0.2, 0.5, 0.3], {"top_p": 0}, {1}),
        ([0.2, 0.5, 0.3], {"top_p": -0.0, "temperature": 1e30}, {1}),
        ([0.1, 0.4, 0.4, 0.1], {"top_p": 0}, {1, 2}),
        ([0.1, 0.4, 0.4, 0.1], {"top_p": 0, "temperature": 0}, {1}),
        ([0.2, 0.5, 0.3], {"top_p": 1}, {0, 1, 2}),
        ([0.5, 0.25, 0.25], {"top_p": 0.4999}, {0}),
        ([0.5, 0.25, 0.25], {"top_p": 0.5001}, {0, 1, 2}),
        ([0.25] * 4, {"top_p": 0.25, "top_k": 1}, {0, 1, 2, 3}),
        ([0.4, 0.3, 0.2, 0.1], {"top_k": 2, "top_p": 0.55}, {0}),
        ([0.4, 0.3, 0.2, 0.1], {"top_k": 2**70}, {0, 1, 2, 3}),
        ([0.4, 0.3, 0.2, 0.1], {"min_p": 0.6}, {0, 1}),
        ([0.1, 0.4, 0.4, 0.1], {"min_p": 1}, {1, 2}),
        ([0.1, 0.4, 0.4, 0.1], {"temperature": 0, "top_k": 3, "top_p": 0.5}, {1}),
    ],
)
def test_the_classes_that_can_be_drawn(run, probabilities, options, drawn):
    assert set(run("sample", np.log([probabilities] * 60), 1, **options)) == drawn


@pytest.mark.parametrize("row", [a(-inf, -inf), a(0, nan), a(inf, 0)])
def test_a_row_with_nothing_to_draw(run, row):
    logits = np.stack([a(0, -inf), row])
    if isinstance(run.prepare(row), np.ndarray):
        with pytest.raises(ValueError, match=r"^logits .* row 1"):
            run("sample", logits, 0)
    else:
        assert run("sample", logits, 0).tolist() == [0, -1]


def test_seeds_of_any_kind():
    x, seeds = np.zeros((3, 1000)), [5, 2**64 - 1, 0]
    tokens = pkc.sample(x, seeds).tolist()
    assert tokens == [pkc.sample(x[0], seed) for seed in seeds] == pkc.sample(x, np.int8([5, -1, 0])).tolist()
    assert pkc.sample(x, np.array(5)).tolist() == [pkc.sample(x[0], 5, offset=row) for row in range(3)]


def test_a_second_moment_that_decays_slowly(run):
    state = np.ones(3), np.zeros(3), np.zeros(3)
    for step in range(1, 101):
        state = run("adamw", state[0], np.ones(3), *state[1:], step, lr=1e-3, betas=(0.9, 0.9999))
    np.testing.assert_allclose(state[2], 1 - 0.9999**100, rtol=2e-5)


def test_narrow_weights_with_wide_moments(run):
    narrow, random = dataclasses.replace(run, format=FORMATS["bfloat16"]), np.random.default_rng(0)
    param, grad = narrow.format.round(random.standard_normal((2, 333)))
    m, v = random.random((2, 333), np.float32)
    wanted = run("adamw", param, grad, m, v, 3, lr=0.1)
    found = narrow("adamw", param, grad, m, v, 3, lr=0.1)
    assert all(map(same_bits, found, [narrow.format.round(wanted[0]), *wanted[1:]]))


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("step", lambda _: {"step": 0}),
        ("lr", lambda _: {"lr": -1}),
        ("eps", lambda _: {"eps": -1e-8}),
        ("weight_decay", lambda _: {"weight_decay": math.nan}),
        ("betas", lambda _: {"betas": (0.9, 1)}),
        ("v", lambda memory: {"v": memory[11:15]}),
        ("grad", lambda memory: {"grad": memory[:4]}),
        ("m", lambda memory: {"m": memory[8:11]}),
    ],
)
def test_adamw_refuses_with_nothing_written(name, change):
    memory = np.ones(16, np.float32)
    arguments = dict(zip(("param", "grad", "m", "v"), memory.reshape(4, 4), strict=True)) | {"step": 1, "lr": 0.1}
    with pytest.raises(ValueError, match=rf"^{name} "):
        pkc.adamw(**arguments | change(memory))
    assert (memory == 1).all()


def test_probabilities_are_one_chain_wherever_zeros_are(place):
    """b holds powers of two, so plain additions follow the chain."""
    random = np.random.default_rng(0)
    send, fetch = place.get("send", np.asarray), place.get("fetch", np.asarray)

    def product(a, b):
        return fetch(pkc._kernels._matmul_by_values(send(a), send(b), backend=place["backend"]))

    for rows, columns in [(1, 64), (3, 37), (40, 5), (9, 48), (50, 70)]:
        a = random.dirichlet(np.ones(random.integers(257, 700)), rows).astype(np.float32)
        b = np.exp2(random.integers(-3, 3, (a.shape[1], columns))).astype(np.float32)
        expected = np.cumsum(a[:, :, None] * b, axis=1)[:, -1]
        assert same_bits(product(a, b), expected)
        assert same_bits(product(a, b.T.copy().T), expected)
        assert same_bits(product(b.T, a.T), expected.T)
        assert same_bits(product(np.pad(a, [(0, 0), (7, 3)]), np.pad(b, [(7, 3), (0, 0)], "edge")), expected)
        assert same_bits(product(a * 1e-30, b * np.float32(-1e-20)), np.zeros_like(expected))
