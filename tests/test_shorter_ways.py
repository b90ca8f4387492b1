"""Where a vector backend takes another way than `scalar` does, it has the same bits. These inputs lie at its edges."""

import numpy as np
import pytest
from calls import changed, fingerprint
from draws import SEED, TIMES

import pkc
from pkc.contracts.formats import FORMATS, same_bits


def assert_as_scalar(function, *arguments, backend):
    assert same_bits(function(*arguments, backend=backend), function(*arguments, backend="scalar"))


@pytest.mark.parametrize(
    "call", [["sigmoid"], ["silu"], *[["softcap", cap] for cap in (30, 0.37, 1e-37, 3e38)]], ids=str
)
def test_functions_of_ordinary_values(call, backend):
    """In order, so that whole blocks are ordinary or not."""
    x = np.arange(SEED % 9973, 2**32, round(9973 / TIMES), dtype=np.uint64).astype(np.uint32).view(np.float32)
    assert_as_scalar(getattr(pkc, call[0]), x, *call[1:], backend=backend)


def hard_sums(random, rows, width):
    """Each kind has sums on or near a border between two floats, or terms that the bins cut short."""
    normal = random.standard_normal((rows, width), np.float32)
    yield normal
    yield normal * np.float32(2.0) ** random.integers(-140, 125, (rows, 1)).astype(np.float32)
    yield normal * np.float32(2.0) ** random.integers(-60, 12, (rows, width)).astype(np.float32)
    yield (normal * 2**21).round()
    yield normal * (random.random((rows, 1)) < 0.5)
    yield np.where(
        random.random((rows, width)) < 0.5 / width,
        random.choice(np.float32([np.inf, -np.inf, np.nan]), (rows, 1)),
        normal,
    )
    # The largest term is near a border of the bins, and the others move a tie by less than the lowest bin holds.
    ties = normal * np.float32(2.0) ** random.integers(-62, -20, (rows, 1)).astype(np.float32)
    ties[:, 0] = random.choice(np.float32([1023.9999, 1024, 1, 2**-10]), rows)
    ties[:, 1] = np.spacing(ties[:, 0]) / 2
    yield ties
    cancelled = normal.copy()
    cancelled[:, :2] = np.float32([1, -1]) * np.float32(2.0) ** random.integers(5, 40, (rows, 1))
    yield cancelled


@pytest.mark.parametrize("function", [pkc.sum, pkc.mean])
@pytest.mark.parametrize("shape", [(300, 48), (1100, 259), (139, 1031), (9, 9001), (1, 300001)], ids=str)
def test_sums_that_are_estimated(function, shape, backend, threads):
    random = np.random.default_rng([SEED, *shape])
    for _ in range(max(round(2 * TIMES), 1)):
        threads(int(random.integers(1, 4)))
        for x in hard_sums(random, *shape):
            assert_as_scalar(function, x, 1, backend=backend)
            assert_as_scalar(function, x.T.copy(), 0, backend=backend)


@pytest.mark.parametrize("width", [2, 3, 8, 32, 33])
@pytest.mark.parametrize("type", ["float32", "bfloat16", "float16"])
def test_sums_of_few_terms(width, type, backend):
    random = np.random.default_rng([SEED, width])
    # Every group of rows has its terms within 2^16 of each other, or just beyond, where a bin's border lies anywhere.
    spread = random.integers(0, np.arange(2100)[:, None] // 100 + 1, (2100, width))
    close = np.ldexp(random.uniform(-2, 2, spread.shape), spread + random.integers(-160, 107, (2100, 1)))
    mantissas = random.choice([1, -1, 2 - 2**-23, 1 + 2**-23, -1 - 2**-23, 0], spread.shape)
    ties = np.ldexp(mantissas, random.choice([0, -8, -15, -16], spread.shape) + random.integers(-130, 128, (2100, 1)))
    # The largest two cancel, which shows any last bit that the bins drop from terms 2^16 or 2^17 below them.
    bared = np.ldexp(random.uniform(1, 2, spread.shape), -16 - np.arange(2100)[:, None] // 1050)
    bared[:, :2] = 1, -1
    bared = np.ldexp(bared, random.integers(-60, 60, (2100, 1)))
    with np.errstate(over="ignore"):
        for x in (*hard_sums(random, 2100, width), close, ties, bared):
            assert_as_scalar(pkc.sum, FORMATS[type].encode(x.T.astype(np.float64, order="C")), 0, backend=backend)


@pytest.mark.parametrize("function", [pkc.log_softmax, pkc.softmax, pkc.layer_norm, pkc.rms_norm])
@pytest.mark.parametrize("type", ["float32", "bfloat16"])
def test_rows_that_are_written_while_the_next_are_summed(function, type, backend, threads):
    random = np.random.default_rng(SEED)
    for rows, width in [(16, 65), (41, 259), (32, 2048), (75, 1031), (32, 4096)]:
        threads(int(random.integers(1, 4)))
        values = random.standard_normal((2, rows + 1, width + 3)) * 3
        values[0, 9, 5], values[1, 20 % rows, 7] = np.nan, np.inf
        x = changed(FORMATS[type].encode(values), lambda array: array[:, 1:, 3:])
        weights = [FORMATS[type].encode(values[0, 0, :width])] * ("norm" in function.__name__ and width % 2)
        expected = fingerprint([function(x, *weights, backend="scalar")])
        assert fingerprint([function(x, *weights, backend=backend)]) == expected
        assert fingerprint([function(x, *weights, out=x, backend=backend)]) == expected


@pytest.mark.parametrize(("batch", "heads", "queries", "keys"), [(1, 1, 300, 211), (1, 5, 50, 400), (3, 2, 130, 97)])
@pytest.mark.parametrize("causal", [False, True])
def test_threads_that_share_a_head_of_keys(batch, heads, queries, keys, causal, backend, threads):
    random = np.random.default_rng(SEED)
    dy, q = random.standard_normal((2, batch, heads, queries, 24), np.float32)
    k, v = random.standard_normal((2, batch, 1, keys, 24), np.float32)
    threads(1)
    expected = pkc.attention_backward(dy, q, k, v, causal=causal, backend=backend)
    for count in (2, 7):
        threads(count)
        assert all(map(np.array_equal, pkc.attention_backward(dy, q, k, v, causal=causal, backend=backend), expected))
