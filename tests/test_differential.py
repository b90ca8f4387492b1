"""Every backend gives the bits of `scalar` on a dense copy, for calls that are drawn at random.

PKC_TEST_DRAWS multiplies the number of draws, and PKC_TEST_SEED gives other draws.
"""

import os

import numpy as np
import pytest
from calls import call, fingerprint, is_array, plain_results
from devices import HOST_CUDA, PLACES
from random_calls import RandomCall, memory_around, stored

from pkc.contracts import CONTRACTS, FORMATS, Runner

SEED = int(os.environ.get("PKC_TEST_SEED", 0))
TIMES = float(os.environ.get("PKC_TEST_DRAWS", 1))
# About the most elements, and the draws for each op. Threads start at 2^17 elements. The CUDA stand-in is slow.
SIZES = {3000: 30, 50_000: 4} if HOST_CUDA else {3000: 250, 50_000: 120, 600_000: 16}
# Results bypass the cache from 16 MB.
SIZES |= {} if HOST_CUDA else {9_000_000: 0.25}


def difference(drawn, run, expected):
    """What is wrong with one backend's call, or None."""
    arguments = drawn.laid_out(on_host=isinstance(run.prepare(np.zeros(1)), np.ndarray))
    arrays = [value for value in arguments.values() if is_array(value)]
    before = [memory_around(array).copy() for array in arrays]
    written = arguments["x"] if "inplace" in drawn.op else arguments.get("out")
    overwritten = None if written is None else stored(written).copy()
    if fingerprint(call(drawn.op, arguments, run)) != expected:
        return "other bits"
    if written is not None:
        stored(written)[...] = overwritten
    if not all(map(np.array_equal, map(memory_around, arrays), before)):
        return "a write outside its output"
    return None


@pytest.mark.parametrize("op", CONTRACTS)
def test_any_call_has_the_bits_of_scalar_on_a_dense_copy(op, threads):
    runners = {name: Runner(format=FORMATS["float32"], **place) for name, place in PLACES.items()}
    for elements, count in SIZES.items():
        for number in range(int(count * TIMES)):
            with np.errstate(all="ignore"):
                drawn = RandomCall.draw(op, np.random.default_rng([SEED, elements, number, *op.encode()]), elements)
                threads(1)
                expected = fingerprint(plain_results(op, drawn.arguments))
                threads(drawn.threads)
                for name, run in runners.items():
                    wrong = difference(drawn, run, expected)
                    assert not wrong, f"{name} gave {wrong} in draw {number} of size {elements}: {drawn}"
