"""Seeded property tests: no shape, layout, alignment, output or thread count changes a bit."""

import numpy as np
import pytest
from calls import (
    arguments_for,
    as_list,
    changed,
    data_name,
    each_array,
    fingerprint,
    is_array,
    parameters,
    plain_results,
)
from devices import HOST_CUDA

import pkc
from pkc.contracts import CONTRACTS, FORMATS
from pkc.contracts.formats import same_bits

# On both sides of each width at which some loop changes its method.
WIDTHS = [1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 129, 257, 513, 1025, 2049, 4097, 8200]


def random_shape(random):
    width = int(random.choice(WIDTHS))
    rows = [int(random.choice([1, 2, 3, 5, 17, 70])) for _ in range(random.integers(4))]
    while np.prod(rows) * width > (9000 if HOST_CUDA else 60000):
        rows.remove(max(rows))
    return (*rows, width)


def relaid(array, random, unusual):
    """The same values in another memory order, with gaps, backwards, at another alignment or in another byte order."""
    order = random.permutation(array.ndim) if random.random() < 0.4 else np.arange(array.ndim)
    steps = [int(random.choice([1, 1, 1, 1, 2, -1])) for _ in order]
    padded = [
        array.shape[axis] * abs(step) + int(random.choice([0, 0, 3])) for axis, step in zip(order, steps, strict=True)
    ]
    dtype = (
        array.dtype.newbyteorder() if unusual and array.dtype != np.uint16 and random.random() < 0.1 else array.dtype
    )
    offset = int(random.integers(16)) * array.itemsize + int(random.random() < 0.1)
    memory = np.full(offset + int(np.prod(padded)) * array.itemsize, 0xFF, np.uint8)
    view = memory[offset:].view(dtype).reshape(padded)[(*(slice(None, None, step) for step in steps), ...)]
    view = view[(*(slice(array.shape[axis]) for axis in order), ...)].transpose(np.argsort(order))
    view[...] = array
    return view


def call(op, arguments, run):
    sent = {name: run.send(value) if is_array(value) else value for name, value in arguments.items()}
    if arguments.get("out") is arguments[data_name(arguments)]:
        sent["out"] = sent[data_name(arguments)]
    return [run.fetch(result) for result in as_list(getattr(pkc, op)(**sent, backend=run.backend))]


@pytest.mark.parametrize("op", CONTRACTS)
def test_any_shape_layout_and_output(run, op):
    random = np.random.default_rng([len(op), *op.encode()])
    on_host = isinstance(run.prepare(np.zeros(1)), np.ndarray)
    for trial in range(24 if HOST_CUDA else 120):
        format, shape = list(FORMATS.values())[trial % 4], random_shape(random)
        clean = arguments_for(op, shape, format, random)
        arguments = each_array(
            clean, lambda array: relaid(array, random, on_host) if random.random() < 0.7 else array.copy()
        )
        data = arguments[data_name(arguments)]
        if "out" in parameters(op) and "dtype" not in arguments:
            arguments["out"] = [None, data, changed(data, lambda array: relaid(np.zeros_like(array), random, False))][
                trial // 4 % 3
            ]
        assert fingerprint(call(op, arguments, run)) == fingerprint(plain_results(op, clean)), (
            format.name,
            shape,
            trial,
        )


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
