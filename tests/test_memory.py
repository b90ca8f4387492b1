"""What ops touch and what they allocate, on a CPU."""

import ctypes
import mmap
import tracemalloc

import numpy as np
import pytest
from calls import (
    OF_IMAGES,
    RECURRENCES,
    arguments_for,
    as_list,
    data_name,
    each_array,
    fingerprint,
    is_array,
    parameters,
    plain_results,
    result_shape,
    shape_of,
)
from devices import CPU_BACKENDS
from random_calls import stored

import pkc
from pkc.contracts import CONTRACTS, FORMATS, QUANTIZED, function_of
from pkc.contracts.dropout import mask_of

# These make arrays of their own, as the recurrences and the quantised ops do.
MAKE_ARRAYS = [op for op in OF_IMAGES if "norm" in op or op == "max_pool_backward"]
PAGE = mmap.PAGESIZE
LIBC = ctypes.CDLL(None)


def forbid(memory, start, length):
    assert LIBC.mprotect(ctypes.c_void_p(memory.ctypes.data + start), ctypes.c_size_t(length), 0) == 0


def fenced(array, gap, at_start=False):
    """A copy that ends `gap` bytes before an unreadable page, or starts right after one."""
    pages = -(-(array.nbytes + gap) // PAGE) + 1
    memory = np.frombuffer(mmap.mmap(-1, (pages + 2) * PAGE), np.uint8)
    forbid(memory, 0, PAGE), forbid(memory, (pages + 1) * PAGE, PAGE)
    start = PAGE if at_start else (pages + 1) * PAGE - gap - array.nbytes
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def refill(arguments, clean):
    """Undoes a call that wrote to its inputs."""
    for name, value in clean.items():
        if is_array(value):
            stored(arguments[name])[...] = stored(value)


@pytest.mark.parametrize("op", CONTRACTS)
def test_nothing_is_touched_past_either_end(op):
    random = np.random.default_rng(0)
    for length in range(int(bool({"axis", "index", "logits"} & set(parameters(op)))), 131):
        for format in FORMATS.values():
            clean = arguments_for(op, (int(random.choice([1, 1, 5])), length), format, random, options=length > 0)
            gap, at_start = int(random.choice([0, 0, 0, random.integers(64)])), random.random() < 0.2
            arguments = each_array(clean, lambda array, gap=gap, at_start=at_start: fenced(array, gap, at_start))
            fits = result_shape(op, clean) == shape_of(clean[data_name(clean)])
            if "out" in parameters(op) and "dtype" not in arguments and fits:
                arguments["out"] = arguments[data_name(arguments)]
            expected = fingerprint(plain_results(op, clean))
            for backend in CPU_BACKENDS:
                results = as_list(function_of(op)(**arguments, backend=backend))
                assert fingerprint(results) == expected, (backend, length, format.name)
                refill(arguments, clean)


def test_a_product_reads_no_further_whatever_its_types_and_layouts(backend):
    random = np.random.default_rng(0)
    for _ in range(1500):
        rows, depth, columns = (int(2 ** random.uniform(0, 6.5)) for _ in range(3))
        types = random.choice(["float32", "float32", "float16"], 2)

        def drawn(shape, type):
            array = random.standard_normal(shape).astype(type)
            return fenced(array, 0) if random.random() < 0.6 else fenced(array.T, 0).T

        a, b, out = drawn((rows, depth), types[0]), drawn((depth, columns), types[1]), drawn((rows, columns), types[0])
        assert np.array_equal(pkc.matmul(a, b, out=out, backend=backend), pkc.matmul(a, b, backend="scalar"))


@pytest.mark.parametrize("width", [PAGE // 4, 4 * PAGE])
def test_an_ignored_row_is_never_read(backend, width):
    logits, labels = fenced(np.zeros((8, width), np.float32), 0), np.array([0, 1, -100, 3, 4, 5, 6, 7])
    forbid(logits, 2 * 4 * width, 4 * width)
    loss, gradient = pkc.cross_entropy_with_grad(logits, labels, backend=backend)
    assert loss == pytest.approx(np.log(width))
    assert not gradient[2].any()
    assert pkc.token_logprobs(logits, labels, backend=backend)[2] == 0


def test_any_overlap_is_as_if_the_inputs_were_copied(backend):
    random = np.random.default_rng(0)
    for _ in range(1500):
        memory = random.standard_normal(400, np.float32)
        shape = int(random.integers(1, 5)), int(random.integers(1, 20))

        def view(memory=memory, shape=shape):
            step = int(random.choice([1, 1, 2, -1]))
            strides = (shape[1] * abs(step) + int(random.choice([0, 0, 19]))) * 4, step * 4
            return np.lib.stride_tricks.as_strided(memory[20 + random.integers(40) :], shape, strides)

        x, other, out = view(), view(), view()
        op, arguments = [
            (pkc.sigmoid, (x,)),
            (pkc.dropout_eval, (x,)),
            (pkc.bias_add, (x, out[0])),
            (pkc.silu_mul, (x, other)),
            (pkc.softmax_backward, (other, x)),
            (pkc.logsumexp_backward, (out[:, 0], x)),
            (
                lambda x, w, **more: pkc.cross_entropy_backward(1.0, x, np.zeros(len(x), int), weight=w, **more),
                (x, out[-1]),
            ),
        ][random.integers(7)]
        expected = op(*(array.copy() for array in arguments))
        assert op(*arguments, out=out, backend=backend) is out
        np.testing.assert_array_equal(out, expected)


def test_a_strided_output_interleaved_with_its_input():
    z = np.arange(10, dtype=np.float32)
    expected = pkc.sigmoid(z[0:8:2].copy())
    np.testing.assert_array_equal(pkc.sigmoid(z[0:8:2], out=z[2:9:2]), expected)


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("op", [op for op in CONTRACTS if op not in (*RECURRENCES, *QUANTIZED, *MAKE_ARRAYS)])
def test_nothing_of_the_inputs_size_is_allocated(op):
    arguments = arguments_for(op, (256, 2048), FORMATS["float16"], np.random.default_rng(0), options=False)
    data = arguments[data_name(arguments)]
    arguments |= {"out": np.empty(result_shape(op, arguments), data.dtype)} if "out" in parameters(op) else {}
    not_in_out = data.nbytes * ("mul_backward" in op or op in ("_rotate", "_lstm_cell", "_ctc_paths")) + (
        arguments["weight"].nbytes if op == "linear_backward" else 0
    )
    assert peak_bytes(lambda: function_of(op)(**arguments)) - not_in_out < data.nbytes / 20


def test_views_are_not_copied():
    logits, labels = np.zeros((4, 65, 1000), np.float32), np.zeros((4, 65), int)
    for call in [
        lambda: pkc.cross_entropy(logits[:, :-1], labels[:, 1:]),
        lambda: pkc.cross_entropy_with_grad(logits[..., :900], labels, out=logits[..., :900]),
        lambda: pkc.token_logprobs(logits[:, :-1], labels[:, 1:], temperature=0.5, return_entropy=True),
        lambda: pkc.silu_mul(logits[..., :500], logits[..., 500:], out=logits[..., :500]),
        lambda: pkc.log_softmax(logits, 1, out=logits),
    ]:
        assert peak_bytes(call) < logits.nbytes / 20
    narrow = logits.astype(np.float16)
    assert peak_bytes(lambda: pkc.softmax(narrow, dtype="float32", out=logits)) < narrow.nbytes / 20


@pytest.mark.parametrize("type", ["float32", "float16"])
@pytest.mark.parametrize("shape", [(171, 50257), (8200, 1027)])
def test_results_large_enough_to_bypass_the_cache(backend, type, shape):
    x = np.random.default_rng(0).standard_normal(shape, np.float32).astype(type)
    for op in (pkc.silu, pkc.log_softmax):
        out = np.empty(x.size + 1, type)[1:].reshape(shape)
        assert op(x, out=out, backend=backend).tobytes() == op(x).tobytes()


@pytest.mark.needs_all_draws
def test_more_than_2_to_the_31_elements(threads):
    threads(4)  # so that the last task starts more than 2**32 bytes in
    count, tail = 2**31 + 2**27, 5000
    x = np.zeros(count, np.float16)  # its pages stay shared and zero until they are written
    x[-1] = 30
    assert pkc.cross_entropy(x, count - 1) == pytest.approx(np.log1p((count - 1) * np.exp(-30.0)), rel=1e-6)
    pkc.dropout(pkc.sigmoid(x, out=x), 0.5, 3, out=x)
    np.testing.assert_array_equal(x[-tail:-1], mask_of((tail - 1,), 0.5, 3, offset=count - tail))
    rows = x[: 2**31 + 512].reshape(-1, 256)
    np.testing.assert_array_equal(pkc.logsumexp(rows)[-4:], pkc.logsumexp(rows[-4:]))


def test_a_row_whose_sum_needs_more_than_64_bits(backend):
    assert pkc.logsumexp(np.broadcast_to(np.float32(0), 2**25 + 3), backend=backend) == pytest.approx(
        np.log(2**25 + 3), rel=2e-7
    )


@pytest.mark.parametrize(
    "view",
    [
        lambda stored: np.broadcast_to(stored, (2**12, 2**12)),
        lambda stored: np.lib.stride_tricks.sliding_window_view(stored, 2**11),
        lambda stored: np.lib.stride_tricks.sliding_window_view(stored, 2**11)[::-2, ::-1],
    ],
)
def test_a_byte_swapped_view_is_copied_no_further_than_it_is_stored(view):
    stored = np.random.default_rng(0).standard_normal(2**12, np.float32)
    swapped = view(stored.astype(stored.dtype.newbyteorder()))
    tracemalloc.start()
    result = pkc.logsumexp(swapped)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * stored.nbytes
    assert np.array_equal(result, pkc.logsumexp(view(stored)))
