"""Dense calls on a device, which take the plain CUDA kernels. The differential test draws few of them."""

import numpy as np
import pytest
from calls import (
    OF_IMAGES,
    PRODUCTS,
    RECURRENCES,
    arguments_for,
    call,
    data_name,
    fingerprint,
    parameters,
    plain_results,
)
from devices import DEVICE, HOST_CUDA, PLACES

import pkc
from pkc.contracts import CONTRACTS, FORMATS, QUANTIZED, Runner

ON_DEVICE = [PLACES[name] for name in ("sm_90", "sm_75", "tensor") if name in PLACES]
pytestmark = pytest.mark.needs_device  # test_native.py gives it the stand-in
ROW_OPS = [
    op for op in CONTRACTS if {"axis", "index", "eps", "target_logits"} & set(parameters(op)) and op not in QUANTIZED
]
ROW_OPS = [op for op in ROW_OPS if op not in ("adamw", "embedding_backward")]
TYPES = [FORMATS[name] for name in ("float32", "bfloat16", "float16")]


@pytest.fixture
def force_teams():
    yield pkc._kernels._force_teams
    pkc._kernels._force_teams()


def assert_same_bits(op, arguments, format, place, in_place=False):
    expected = fingerprint(plain_results(op, arguments))
    if in_place and "out" in parameters(op) and "dtype" not in arguments and op not in OF_IMAGES:
        arguments = arguments | {"out": arguments[data_name(arguments)]}
    assert fingerprint(call(op, arguments, Runner(format=format, **place))) == expected


@pytest.mark.parametrize("op", ROW_OPS)
def test_no_launch_shape_changes_a_bit(op, force_teams):
    """Two teams take all the rows, so each fetches rows ahead, and most rows have another alignment than the last."""
    random = np.random.default_rng([*op.encode()])
    for number in range(12):
        threads, blocks = [(32, 1), (64, 1), (32, 2), (128, 4)][number % 4]
        step = random.choice([1, 8])
        shape = int(random.integers(4, 9)), int(random.integers(33, 50 * threads * blocks)) // step * step + 8
        arguments = arguments_for(op, shape, TYPES[number % 3], random, number >= 8, axis=1)
        force_teams(threads, blocks, stay=number != 5, most_teams=2)
        assert_same_bits(op, arguments, TYPES[number % 3], ON_DEVICE[0 if blocks > 1 else -1], random.random() < 0.5)


@pytest.mark.skipif(bool(HOST_CUDA), reason="the stand-in is too slow")
@pytest.mark.parametrize("shape", [(9000, 1031), (700, 20001), (300, 50257), (70, 262144)])
@pytest.mark.parametrize("op", ["log_softmax", "cross_entropy", "cross_entropy_with_grad", "softmax_backward"])
def test_more_rows_than_a_gpu_has_teams(op, shape):
    shape = (3, shape[1]) if DEVICE == "cpu" else shape
    for format in TYPES[:2]:
        arguments = arguments_for(op, shape, format, np.random.default_rng(0), options=False)
        assert_same_bits(op, arguments, format, ON_DEVICE[0], in_place=True)


@pytest.mark.parametrize(
    "op",
    sorted(
        {*CONTRACTS} - {*ROW_OPS, *PRODUCTS, *RECURRENCES, *QUANTIZED} | {"rms_norm_backward", "layer_norm_backward"}
    ),
)
def test_maps_and_column_sums(op):
    random = np.random.default_rng([*op.encode()])
    for number in range(9):
        shape = int(random.integers(1, 20)), 8 * int(random.integers(70, 150)) + (number == 8)
        arguments = arguments_for(op, shape, TYPES[number % 3], random, number >= 3, axis=1)
        assert_same_bits(op, arguments, TYPES[number % 3], ON_DEVICE[0], random.random() < 0.3)
