"""Every backend gives the bits of `scalar` on a dense copy, for calls that are drawn at random.

PKC_TEST_SEED gives other draws.
"""

import collections

import numpy as np
import pytest
from calls import UPDATED, call, fingerprint, is_array, parameters, plain_results
from devices import HOST_CUDA, PLACES
from draws import SEED, TIMES
from random_calls import RandomCall, memory_around, stored

from pkc import _kernels
from pkc.contracts import CONTRACTS, FORMATS, Runner

# About the most elements, and the draws for each op. Threads start at 2^17 elements. The CUDA stand-in is slow.
SIZES = {3000: 30, 50_000: 4} if HOST_CUDA else {3000: 160, 50_000: 80, 600_000: 10}
# Results bypass the cache from 16 MB.
SIZES |= {} if HOST_CUDA else {9_000_000: 0.25}


def faults(drawn, runners, on_host, expected):
    """What is wrong with each backend's call. They share one layout, which each must leave as it found it."""
    arguments = drawn.laid_out(on_host)
    arrays = [value for value in arguments.values() if is_array(value)]
    before = [memory_around(array).copy() for array in arrays]
    written = [stored(arguments[name]) for name in UPDATED.get(drawn.op, ["out"]) if name in arguments]
    overwritten = [array.copy(order="K") for array in written]
    for name, run in runners.items():
        if fingerprint(call(drawn.op, arguments, run)) != expected:
            yield f"{name} gave other bits"
        for array, values in zip(written, overwritten, strict=True):
            array[...] = values
        if not all(map(np.array_equal, map(memory_around, arrays), before)):
            yield f"{name} wrote outside its output"


@pytest.mark.parametrize("op", CONTRACTS)
def test_any_call_has_the_bits_of_scalar_on_a_dense_copy(op, threads):
    groups = collections.defaultdict(dict)
    for name, place in PLACES.items():
        run = Runner(format=FORMATS["float32"], **place)
        groups[isinstance(run.prepare(np.zeros(1)), np.ndarray)][name] = run
    for elements, count in SIZES.items():
        for number in range(int(count * TIMES)):
            with np.errstate(all="ignore"):
                drawn = RandomCall.draw(op, np.random.default_rng([SEED, elements, number, *op.encode()]), elements)
                threads(1)
                expected = fingerprint(plain_results(op, drawn.arguments))
                threads(drawn.threads)
                for on_host, runners in groups.items():
                    wrong = next(faults(drawn, runners, on_host, expected), None)
                    assert not wrong, f"{wrong} in draw {number} of size {elements}: {drawn}"


def through_statistics(op, statistics, arguments, backend):
    taken = {name: value for name, value in arguments.items() if name in parameters(op)}
    return getattr(_kernels, op)(**taken | {"backend": backend}, _statistics=statistics)


@pytest.mark.parametrize("op", ["softmax", "log_softmax", "logsumexp", "cross_entropy", "kl_div"])
def test_saved_statistics_change_no_bit(op, backend, threads):
    backward = f"{op}_backward"
    for elements, count in {3000: 40, 50_000: 60, 600_000: 6}.items():
        for number in range(int(count * TIMES)):
            with np.errstate(all="ignore"):
                drawn = RandomCall.draw(backward, np.random.default_rng([SEED, elements, number]), elements)
                arguments = {name: value for name, value in drawn.laid_out(True).items() if name != "out"}
                forward = {name: value for name, value in drawn.arguments.items() if name in parameters(op)}
                expected = fingerprint(plain_results(op, forward) + plain_results(backward, drawn.arguments))
                threads(drawn.threads)
                statistics = _kernels._Statistics()
                found = [
                    through_statistics(op, statistics, forward, backend),
                    through_statistics(backward, statistics, arguments, backend),
                ]
                assert fingerprint(found) == expected, f"draw {number} of size {elements}: {drawn}"


@pytest.mark.parametrize("op", ["softmax", "log_softmax", "logsumexp", "cross_entropy"])
def test_a_backward_pass_uses_the_saved_statistics(op, backend):
    x = np.random.default_rng(0).standard_normal((3, 300), np.float32)
    dy = x[:, 0] if op == "logsumexp" else x
    arguments = {"x": x, "logits": x, "dy": dy, "dloss": 1.0, "targets": [0, 1, 2]}
    results = []
    for seen in (x, x + 1):
        statistics = _kernels._Statistics()
        through_statistics(op, statistics, arguments | {"x": seen, "logits": seen}, backend)
        results.append(through_statistics(f"{op}_backward", statistics, arguments, backend))
    assert not np.allclose(*results)
