"""Layouts that are too large or too rare for test_differential.py to draw often. None changes a bit."""

import numpy as np
import pytest
from calls import arguments_for, call, each_array, fingerprint, parameters, plain_results
from random_calls import aligned_bytes

import pkc
from pkc.contracts import FORMATS
from pkc.contracts.formats import same_bits


# Each shape is there for a regime: a GPU's clusters of 2 and 16, rows too wide for any shared memory, rows that fill
# the device, a class axis that is not the last, and more rows than one chunk of the total.
@pytest.mark.parametrize("shape", [(3, 50257), (1, 262147), (1, 700001), (140, 4099), (2, 70, 300), (17000, 3)])
@pytest.mark.parametrize(
    "op", ["log_softmax", "cross_entropy_with_grad", "softmax_backward", "bias_dropout_add_backward", "dropout_eval"]
)
def test_large_shapes_on_any_thread_count(run, threads, op, shape):
    arguments = arguments_for(
        op, shape, FORMATS["float32"], np.random.default_rng(len(shape) + shape[0]), len(shape) == 3
    )
    threads(1)
    expected = fingerprint(plain_results(op, arguments))
    for count in [1] if run.backend == "cuda" else [1, 2, 5]:
        threads(count)
        assert fingerprint(call(op, arguments, run)) == expected


@pytest.mark.parametrize("width", [5, 300, 40000])
def test_the_gradient_may_replace_the_logits(run, width):
    random = np.random.default_rng(width)
    arguments = {
        "logits": random.standard_normal((6, width), np.float32),
        "targets": random.integers(width, size=6),
        "softcap": 3.0,
    }
    expected = fingerprint(plain_results("cross_entropy_with_grad", arguments))
    assert fingerprint(call("cross_entropy_with_grad", arguments | {"out": arguments["logits"]}, run)) == expected


@pytest.mark.parametrize("op", ["sigmoid", "silu"])
def test_one_at_a_time_as_all_at_once(run, op):
    x = np.random.default_rng(0).standard_normal(256 if run.backend == "cuda" else 4096) * 5
    assert same_bits(np.array([run(op, np.array(value)) for value in x]), run(op, x))


@pytest.mark.parametrize(
    "other", ["bool", "int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float16", "float64"]
)
def test_a_second_array_of_any_type(run, other):
    random = np.random.default_rng(0)
    x, mask, labels = (
        random.standard_normal((9, 70), np.float32),
        random.integers(2, size=(9, 70)),
        random.integers(70, size=9),
    )
    expected = fingerprint(call("dropout_train", {"x": x, "mask": mask.astype(np.float32), "p": 0.1}, run))
    assert fingerprint(call("dropout_train", {"x": x, "mask": mask.astype(other), "p": 0.1}, run)) == expected
    targets = {"i": labels, "u": labels, "f": mask}.get(np.dtype(other).kind)
    if targets is not None:
        clean = {"logits": x, "targets": targets.astype(np.float32 if targets is mask else np.int64)}
        expected = fingerprint(call("cross_entropy_with_grad", clean, run))
        assert fingerprint(call("cross_entropy_with_grad", clean | {"targets": targets.astype(other)}, run)) == expected


def test_many_axes_that_cannot_merge(run):
    x = np.random.default_rng(0).standard_normal((2,) * 12, np.float32).T
    for op, arguments in [
        ("dropout", {"x": x, "p": 0.5, "seed": 1}),
        ("softmax", {"x": x, "axis": 5}),
        ("bias_add_backward", {"dy": x}),
    ]:
        assert fingerprint(call(op, arguments, run)) == fingerprint(
            plain_results(op, each_array(arguments, np.ascontiguousarray))
        )


@pytest.mark.parametrize("repeated", [(1, 1, 37), (5, 1, 37), (5, 19, 1)])
@pytest.mark.parametrize("op", ["silu", "log_softmax", "bias_add_backward"])
def test_broadcast_data(run, op, repeated):
    base = np.random.default_rng(0).standard_normal(repeated, np.float32)
    x = np.lib.stride_tricks.as_strided(base, (5, 19, 37), np.broadcast_to(base, (5, 19, 37)).strides)
    arguments = {next(iter(parameters(op))): x}
    assert fingerprint(call(op, arguments, run)) == fingerprint(plain_results(op, arguments))


@pytest.mark.parametrize("offset", range(0, 64, 4))
@pytest.mark.parametrize("rows", [4, 8, 16])
def test_one_vector_of_rows_side_by_side_at_any_alignment(run, rows, offset):
    random = np.random.default_rng(0)
    memory = aligned_bytes(offset + 2 * 100 * rows * 4)[offset:].view(np.float32)
    memory[:] = random.standard_normal(memory.size)
    x = memory.reshape(2, 100, rows)
    (p,) = call("softmax", {"x": x[0], "axis": 0, "dtype": "float64"}, run)
    np.testing.assert_allclose(p.sum(axis=0), 1, rtol=1e-14)
    arguments = {"logits": x, "targets": random.integers(100, size=(2, rows)), "axis": 1}
    arguments |= {"weight": random.random(100, np.float32), "label_smoothing": 0.1}
    expected = fingerprint(plain_results("cross_entropy_with_grad", arguments))
    assert fingerprint(call("cross_entropy_with_grad", arguments, run)) == expected


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_copy_past_the_cache_at_any_alignment(backend, count, threads):
    threads(count)
    random = np.random.default_rng(count)
    x = random.integers(2**16, size=2**23 + 77, dtype=np.uint16)[random.integers(9) :].view(np.float16)
    memory, start = np.zeros(x.size + 64, np.uint16), random.integers(1, 32)
    pkc.dropout_eval(x, out=memory[start : start + x.size].view(np.float16), backend=backend)
    assert np.array_equal(memory, np.pad(x.view(np.uint16), (start, 64 - start)))


@pytest.mark.parametrize("op", ["sigmoid", "log_softmax", "dropout_eval"])
def test_a_new_result_whose_pages_are_mapped_ahead(op, threads):
    x = np.random.default_rng(0).standard_normal((171, 50257), np.float32)
    threads(3)  # each of which takes its own page faults
    expected = getattr(pkc, op)(x)
    for count in (1, 2):
        threads(count)
        assert np.array_equal(getattr(pkc, op)(x), expected)
