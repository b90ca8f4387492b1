"""Products and attention at sizes and in layouts that take each of their loops, and their bad input."""

import re

import numpy as np
import pytest
from processes import python
from random_calls import near, pick, relaid

import pkc
from pkc.contracts import FORMATS
from pkc.contracts.formats import decode, same_bits
from pkc.contracts.products import RUN, holds_probabilities

# Where a loop changes its method: tiles, few rows, slabs, small products, runs, blocks and stretches.
ROWS = [1, 2, 4, 6, 8, 12, 16, 18, 32, 48, 128, 192, 256, 768]
DEPTHS = [1, 8, 16, 64, 128, 256, 512, 4096]
COLUMNS = [1, 8, 16, 32, 64, 192, 256, 384, 1024, 1408, 12288]


def in_the_order(a, b, run=RUN):
    """Where b holds powers of two, each product is exact, so plain additions follow the chains."""
    total = np.zeros((len(a), b.shape[1]), a.dtype)
    for first in range(0, len(b), run):
        chain = np.zeros_like(total)
        for k in range(first, min(first + run, len(b))):
            chain += a[:, k, None] * b[k]
        total += chain
    return total


def laid_out(values, format, random):
    """By rows or by columns, in one of the types."""
    array = format.encode(values)
    moved = relaid(getattr(array, "bits", array), random, random.permutation(values.ndim), swaps=False)
    return type(array)(moved) if format.name == "bfloat16" else moved


@pytest.mark.parametrize("name", ["float32", "bfloat16", "float16"])
def test_any_product_follows_the_order(name, threads):
    format = FORMATS[name]
    for number in range(250 if name == "float32" else 80):
        random = np.random.default_rng([number, *name.encode()])
        rows = near(random, ROWS, 768)
        depth = near(random, DEPTHS, 400_000 // rows)
        columns = near(random, COLUMNS, min(10_000_000 // (rows * depth), 1_000_000 // max(rows, depth)))
        a = format.round(random.standard_normal((rows, depth))).astype(np.float32)
        b = np.exp2(random.integers(-3, 3, (depth, columns))).astype(np.float32)
        bias = pick(random, [None, random.standard_normal(columns, np.float32)])
        expected = format.round(in_the_order(a, b) + (0 if bias is None else bias))
        x, weight, out = (laid_out(each, format, random) for each in (a, b.T, expected * 0))
        threads(pick(random, [1, 1, 2, 3]))
        for backend in set(pkc.backends()) - {"cuda"}:
            getattr(out, "bits", out)[...] = 77
            pkc.linear(x, weight, bias, out=out, backend=backend)
            assert same_bits(decode(out), expected), f"draw {number} on {backend}: {rows} x {depth} x {columns}"


@pytest.mark.parametrize("name", FORMATS)
def test_each_result_has_the_order_that_its_row_and_column_pick(name, threads):
    format = FORMATS[name]
    for number in range(60 if name == "float32" else 15):
        random = np.random.default_rng([number, *name.encode()])
        rows = near(random, ROWS, 768)
        depth = near(random, [260, 512, 4096], max(260, 100_000 // rows))
        columns = near(random, COLUMNS, min(3_000_000 // (rows * depth), 500_000 // depth))
        a = random.standard_normal((rows, depth))
        b = np.exp2(random.integers(-3, 3, (depth, columns))) * random.choice([-1, 1], (depth, columns))
        # Lines with no negative value, whose sums fall on both sides of the limit, and lines of zeros.
        for lines in (a, b.T):
            share = pick(random, [0, 0, 0.05, 0.5, 1])
            scales = pick(random, [[1], [1], [0, 1, 2, 2]])
            for line in np.flatnonzero(random.random(len(lines)) < share):
                lines[line] = abs(lines[line]) * pick(random, scales) / 2 ** depth.bit_length()
        a, b = (format.round(each).astype(format.computing.name) for each in (a, b))
        is_one_chain = holds_probabilities(a, format)[:, None] | holds_probabilities(b.T, format)
        bias = pick(random, [None, random.standard_normal(columns, np.float32)])
        sums = np.where(is_one_chain, in_the_order(a, b, depth), in_the_order(a, b))
        expected = format.round(sums + (0 if bias is None else bias))
        x, weight, out = (laid_out(each, format, random) for each in (a, b.T, expected * 0))
        threads(pick(random, [1, 1, 2, 3]))
        for backend in set(pkc.backends()) - {"cuda"}:
            getattr(out, "bits", out)[...] = 77
            pkc._kernels._linear_by_values(x, weight, bias, out=out, backend=backend)
            assert same_bits(decode(out), expected), f"draw {number} on {backend}: {rows} x {depth} x {columns}"


def test_any_decoding_step_is_as_in_one_pass(backend):
    """Few queries read the keys where they lie, and many pack them."""
    for number in range(60):
        random = np.random.default_rng(number)
        format = FORMATS[pick(random, ["float32", "float32", "bfloat16", "float16"])]
        keys, group = near(random, [32, 64, 256, 4096], 4096), pick(random, [1, 1, 3, 8, 17])
        width, value_width = (pick(random, [20, 32, 64, 96]) for _ in range(2))
        q, k, v = map(random.standard_normal, [(1, group, 20, width), (1, 1, keys, width), (1, 1, keys, value_width)])
        first, end = np.sort(random.integers(keys + 1, size=2))
        mask = pick(random, [None, (first <= np.arange(keys)) & (np.arange(keys) < end), random.random(keys) < 0.5])
        if mask is not None and random.random() < 0.5:
            k[:, :, ~mask], v[:, :, ~mask] = np.inf, np.nan
        k, v = (laid_out(each, format, random) for each in (k, v))
        whole = decode(pkc.attention(format.encode(q), k, v, mask, causal=True, backend=backend))
        for last in (1, 5):
            found = pkc.attention(format.encode(q[:, :, -last:]), k, v, mask, causal=True, backend=backend)
            assert same_bits(decode(found), whole[:, :, -last:]), f"draw {number}"


def test_out_may_overlap_any_input(backend):
    random = np.random.default_rng(0)
    for op, shape in [(pkc.matmul, (300, 300)), (pkc.linear, (5, 5)), (pkc.attention, (1, 2, 70, 70))]:
        count = 3 if op is pkc.attention else 2
        for overlapped in range(count):
            for turn in (lambda array: array, lambda array: array[..., ::-1].swapaxes(-1, -2)):
                inputs = [random.standard_normal(shape, np.float32) for _ in range(count)]
                expected = op(*inputs, backend=backend)
                assert same_bits(op(*inputs, out=turn(inputs[overlapped]), backend=backend), expected)


def test_attention_drops_what_dropout_would(backend):
    """With values that are the identity, the result is the weights."""
    q, k = np.random.default_rng(0).standard_normal((2, 2, 4, 70, 8), np.float32)
    k, v = k[:, :2], np.broadcast_to(np.eye(70, dtype=np.float32), (2, 2, 70, 70))
    for queries in (q, q[:, :, :1]):
        weights = pkc.attention(queries, k, v)
        found = pkc._kernels._attention_with_dropout(queries, k, v, None, 5, 0.5, "none", None, backend)
        assert same_bits(found, pkc.dropout(weights, 0.5, 5))


@pytest.mark.parametrize("shape", [(1, 1, 1), (3, 9, 70), (50, 9, 70), (50, 300, 70), (300, 9, 300)])
def test_a_negative_product_underflows_to_plus_zero(shape, backend):
    rows, depth, columns = shape
    a, b = np.full((rows, depth), -1e-30, np.float32), np.full((depth, columns), 1e-30, np.float32)
    assert not np.signbit(pkc.matmul(a, b, backend=backend)).any()


QKV = [(2, 4, 3, 8), (2, 2, 5, 8), (2, 2, 5, 6)]
# The argument at fault, and the two shapes that the message gives.
REFUSED = [
    (pkc.matmul, [(2, 3), (4, 5)], "b", (2, 3), (4, 5)),
    (pkc.matmul, [(2, 3), (4,)], "b", (2, 3), (4,)),
    (pkc.matmul, [(2, 2, 3), (5, 3, 4)], "b", (2, 2, 3), (5, 3, 4)),
    (pkc.linear, [(2, 3), (3, 4)], "weight", (2, 3), (3, 4)),
    (pkc.linear, [(2, 3), (3,)], "weight", (2, 3), (3,)),
    (pkc.linear, [(2, 3), (4, 3), (3,)], "bias", (4, 3), (3,)),
    (pkc.linear_backward, [(2, 3), (2, 3), (4, 3)], "dy", (2, 3), (2, 4)),
    (pkc.attention, [QKV[0], (2, 2, 5, 7), QKV[2]], "k", QKV[0], (2, 2, 5, 7)),
    (pkc.attention, [QKV[0], (1, 2, 5, 8), QKV[2]], "k", QKV[0], (1, 2, 5, 8)),
    (pkc.attention, [QKV[0], (2, 3, 5, 8), (2, 3, 5, 6)], "k", QKV[0], (2, 3, 5, 8)),
    (pkc.attention, [*QKV[:2], (2, 2, 4, 6)], "v", QKV[1], (2, 2, 4, 6)),
    (pkc.attention, [*QKV, (2, 5)], "mask", (2, 4, 3, 5), (2, 5)),
    (pkc.attention, [*QKV, (1, 2, 4, 3, 5)], "mask", (2, 4, 3, 5), (1, 2, 4, 3, 5)),
    (pkc.attention_backward, [QKV[0], *QKV], "dy", QKV[0], (2, 4, 3, 6)),
]


@pytest.mark.parametrize(("op", "shapes", "name", "one", "other"), REFUSED)
def test_a_mismatch_gives_both_shapes(op, shapes, name, one, other):
    with pytest.raises(ValueError, match=f"^{name} must(?=.*{re.escape(str(one))})(?=.*{re.escape(str(other))})"):
        op(*map(np.ones, shapes))


def test_a_mask_of_integers_is_refused():
    with pytest.raises(TypeError, match=r"^mask must"):
        pkc.attention(*map(np.ones, QKV), np.ones(5, int))


@pytest.mark.parametrize("keys", [2**45, 2**58])
def test_scratch_that_cannot_be_had_leaves_out_as_it_was(keys):
    q, k = np.ones((1, 1, 20, 1), np.float32), np.broadcast_to(np.float32(1), (1, 1, keys, 1))
    with pytest.raises(MemoryError):
        pkc.attention(q, k, k, out=q)
    assert (q == 1).all()


def test_attention_holds_no_array_of_queries_by_keys():
    code = """
import resource, numpy as np, pkc
x = np.random.default_rng(0).standard_normal((1, 1, 16384, 4), np.float32)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
pkc.attention_backward(pkc.attention(x, x, x), x, x, x)
print((resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / before)
"""
    # Such an array has a gigabyte, and the process far less.
    assert float(python(code, PKC_NUM_THREADS="2")) < 1.5
