"""Quantised weights, against the gguf package and against the product's definition."""

import copy
import pickle
import tracemalloc

import gguf
import numpy as np
import pytest
from calls import random_blocks
from numpy.testing import assert_array_equal

import pkc
from pkc.contracts import FORMATS, Runner
from pkc.contracts.formats import same_bits
from pkc.contracts.gguf_formats import BLOCKS, FLOATS_AT, _integers

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
each_format = pytest.mark.parametrize("format", BLOCKS)
TYPES = gguf.GGMLQuantizationType


@pytest.fixture
def random():
    return np.random.default_rng(0)


def assert_same_bits(found, expected):
    assert found.dtype == expected.dtype and same_bits(found.astype(np.float64), expected.astype(np.float64))


@each_format
def test_any_bytes_expand_as_in_gguf_and_come_back(format, random):
    assert BLOCKS[format] == gguf.GGML_QUANT_SIZES[TYPES[format]]
    blocks = random.integers(256, size=(2, 37, 9 * BLOCKS[format][1]), dtype=np.uint8)
    blocks[0, :2] = [[0], [255]]
    weight, expected = pkc.QuantizedWeight(blocks, TYPES[format]), gguf.dequantize(blocks, TYPES[format])
    assert (weight.shape, weight.format) == (expected.shape, format)
    assert blocks.nbytes <= weight.nbytes <= blocks.nbytes * 48 / 37 * 1.015
    assert_array_equal(weight.blocks(), blocks)
    index = random.integers(37, size=(3, 2))
    for backend in pkc.backends():
        assert_same_bits(weight.dequantize(backend=backend), expected)
        assert_same_bits(weight[-1].dequantize(index, backend=backend), expected[1][index])


@pytest.mark.parametrize("format", list(BLOCKS)[:5])
def test_quantize_has_the_bytes_of_gguf(format, random):
    sizes = np.exp2(random.integers(-149, 14, (400, 1)))
    ties = random.integers(-254, 255, (400, 64)) / 2
    ties[:, 0] = 127
    for weight in (
        random.standard_normal((400, 64)) * sizes,
        ties,
        random.integers(-8, 9, (2, 50, 64)),
        np.zeros((1, 32)),
    ):
        expected = gguf.quantize(weight.astype(np.float32), TYPES[format])
        assert_array_equal(pkc.quantize(weight, format.lower()).blocks(), expected)


def fma(a, b, c):
    """Rounding to odd in float64 first makes the second rounding right."""
    product, c = np.float64(a) * b, np.float64(c)
    total = product + c
    back = total - product
    error = (product - (total - back)) + (c - back)
    is_even = total.view(np.int64) % 2 == 0
    return np.float32(np.where((error != 0) & is_even, np.nextafter(total, np.copysign(np.inf, error)), total))


def by_definition(x, blocks, format):
    count = BLOCKS[format][0]
    total = np.zeros((len(x), len(blocks)), np.float32)
    for values, block in zip(np.hsplit(x, x.shape[1] // count), np.hsplit(blocks, x.shape[1] // count), strict=True):
        step = np.maximum(abs(values).max(1, keepdims=True) / np.float32(127), np.float32(2.0**-149))
        rounded = np.clip(np.rint(values / step), -127, 127).astype(np.int64)
        block = np.ascontiguousarray(block)
        codes, factors, minimums = _integers(block, format)
        floats = [block[:, at : at + 2].view(np.float16).astype(np.float32).T for at in FLOATS_AT[format]]
        scale = floats[0] if floats else np.float32(np.exp2(block[:, 0] - 128.0))
        term = np.float32(rounded @ (np.int64(codes) * factors.repeat(count // factors.shape[1], 1)).T) * scale
        if minimums is not None:
            rest = rounded @ np.int64(minimums).repeat(count // minimums.shape[1], 1).T
            term = fma(rest, floats[1] if count == 32 else -floats[1], term)
        total = fma(term, step, total)
    return total


@each_format
def test_a_product_follows_its_definition(format, random, place):
    blocks, x = random_blocks(random, format, 70, 768), random.standard_normal((11, 768), np.float32)
    x[:5] *= np.float32(np.exp2([[-147], [-140], [-128], [110], [0]]))
    x[4, 256:512], x[5] = 0, random.integers(-254, 255, 768) / 2
    x[5, ::32] = 127
    run = Runner(format=FORMATS["float32"], **place)
    bias, send = random.standard_normal(70, np.float32), run.send
    weight, expected = pkc.QuantizedWeight(send(blocks), format), by_definition(x, blocks, format) + bias
    for rows in (np.s_[:], np.s_[5], np.s_[:2]):
        assert_same_bits(run.fetch(pkc.linear(send(x[rows]), weight, send(bias), backend=run.backend)), expected[rows])
    found = run.fetch(pkc.linear(send(x[:4]), weight, backend=run.backend))
    assert_same_bits(found, by_definition(x[:4], blocks, format))


@pytest.mark.parametrize("size", [1e-40, 1e-30, 1e36])
def test_tiny_and_huge_rows_keep_their_accuracy(size, random):
    weight, x = pkc.quantize(random.standard_normal((20, 256))), np.float32(random.standard_normal(256) * size)
    exact = weight.dequantize().astype(np.float64) @ x
    assert np.linalg.norm(pkc.linear(x, weight) - exact) < 0.015 * np.linalg.norm(exact)


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"), [(1, 2048, 1111), (3, 512, 999), (131, 256, 150), (700, 4096, 20)]
)
def test_threads_and_bands_of_rows_change_no_bit(rows, inputs, outputs, random, threads):
    weight = pkc.QuantizedWeight(random_blocks(random, "Q4_K", outputs, inputs), "Q4_K")
    x = random.standard_normal((rows, inputs), np.float32)
    pkc.set_num_threads(1)
    expected = pkc.linear(x, weight, backend="scalar")
    for count in (1, 2, 5):
        pkc.set_num_threads(count)
        assert_same_bits(pkc.linear(x, weight), expected)


def test_floats_are_expanded_a_part_at_a_time_with_the_bits_of_the_whole(random):
    weight = pkc.QuantizedWeight(random_blocks(random, "Q6_K", 3001, 2048), "Q6_K")
    x, bias, whole = random.standard_normal((2, 2048), np.float32), random.standard_normal(3001), weight.dequantize()
    tracemalloc.start()
    y = pkc.linear(x, weight, bias, activations="FLOAT")
    dx = pkc._kernels._quantized_linear_backward(y, weight._panels, "Q6_K", 3001)
    weight.dequantize([5, 3000])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < whole.nbytes / 4
    assert_same_bits(y, pkc.linear(x, whole, bias))
    assert_same_bits(dx, pkc.matmul(y, whole))


def test_empty_weights_and_inputs():
    for outputs, inputs, rows in [(0, 32, 2), (3, 0, 2), (3, 32, 0)]:
        weight, bias = pkc.quantize(np.ones((outputs, inputs))), np.arange(outputs)
        for activations in ("int8", "float"):
            found = pkc.linear(np.ones((rows, inputs)), weight, bias, activations=activations)
            assert_array_equal(found, np.zeros((rows, outputs)) + bias, strict=True)


def test_it_owns_its_memory_and_pickles_as_ggufs_bytes(random):
    blocks = random_blocks(random, "Q5_0", 20, 64)
    given = np.asfortranarray(blocks)
    weight = pkc.QuantizedWeight(given, " q5_0 ")
    given[:] = 0
    assert blocks.tobytes() in pickle.dumps(weight)
    for each in (weight, pickle.loads(pickle.dumps(weight)), copy.deepcopy(weight)):
        assert_array_equal(each.blocks(), blocks)


WEIGHT = pkc.quantize(np.ones((3, 64)))
BYTES = np.zeros((3, 36), np.uint8)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: pkc.QuantizedWeight(BYTES, "Q8_0"), ValueError, "whole blocks of 34 bytes, got 36"),
        (lambda: pkc.QuantizedWeight(BYTES, "Q4_K_M"), ValueError, "a mix of formats"),
        (lambda: pkc.QuantizedWeight(BYTES, TYPES.IQ2_XXS), ValueError, "got 'IQ2_XXS'"),
        (lambda: pkc.QuantizedWeight(BYTES, 2), TypeError, "format must be a name"),
        (lambda: pkc.QuantizedWeight(BYTES[0], "Q4_0"), ValueError, r"shape \(outputs, bytes\)"),
        (lambda: pkc.QuantizedWeight(BYTES * 1.0, "Q4_0"), TypeError, "use pkc.quantize"),
        (lambda: pkc.quantize(np.ones((3, 40))), ValueError, "multiple of 32"),
        (lambda: pkc.quantize(np.ones((3, 256)), "Q4_K"), ValueError, "Q5_1, got 'Q4_K'"),
        (
            lambda: pkc.quantize(np.r_[[1] * 100, np.nan, [1] * 27].reshape(2, 64)),
            ValueError,
            "row 1 is not, in columns 32",
        ),
        (lambda: pkc.quantize(np.full((1, 32), 1e7)), ValueError, "float16 scales"),
        (lambda: pkc.linear(np.ones(32), WEIGHT), ValueError, r"got \(3, 64\)"),
        (lambda: pkc.linear(np.ones(64), WEIGHT, np.ones(4)), ValueError, r"bias must have shape \(3,\)"),
        (lambda: pkc.linear(np.ones(64), WEIGHT, activations="int4"), ValueError, "activations must be one of"),
        (lambda: pkc.linear(np.ones(32), pkc.quantize(np.ones((2, 3, 32)))), ValueError, r"take weight\[expert\]"),
        (lambda: pkc.matmul(np.ones(3), WEIGHT), TypeError, "only pkc.linear"),
        (lambda: WEIGHT.dequantize([3]), IndexError, r"\[0, 3\), got 3"),
        (lambda: WEIGHT.dequantize([0.5]), TypeError, "index must hold integers"),
        (lambda: WEIGHT[0], TypeError, "only stacked experts"),
    ],
)
def test_bad_input_names_its_cause(call, error, message):
    with pytest.raises(error, match=message):
        call()
