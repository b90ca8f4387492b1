"""Classes along several axes, and operands that broadcast."""

import math

import numpy as np
import pytest
from calls import ELEMENTWISE, arguments_for, call, data_name, fingerprint, is_array, parameters, plain_results
from random_calls import pick, relaid

from pkc.contracts import CONTRACTS, FORMATS

ROW_OPS = [op for op in CONTRACTS if "axis" in parameters(op) and op not in ("sum", "mean", "norm")]


@pytest.mark.parametrize("op", ROW_OPS)
def test_several_axes_are_one_in_c_order(op, run):
    for number in range(25):
        random = np.random.default_rng([number, *op.encode()])
        shape = tuple(map(int, random.integers(1, 7, random.integers(5))))
        axes = sorted(map(int, random.permutation(len(shape))[: random.integers(len(shape) + 1)]))
        rows = tuple(length for axis, length in enumerate(shape) if axis not in axes)
        flat = (*rows, math.prod(shape[axis] for axis in axes))
        arguments = arguments_for(op, flat, FORMATS["float32"], random, axis=len(rows))
        arguments.pop("keepdims", None)

        def unflattened(array, name="", flat=flat, rows=rows, shape=shape, axes=axes):
            if not is_array(array) or array.shape != flat or name == "weight":
                return array
            whole = array.reshape((*rows, *(shape[axis] for axis in axes)))
            return np.moveaxis(whole, range(len(rows), len(shape)), axes)

        expected = [unflattened(each) for each in plain_results(op, arguments)]
        given = {name: unflattened(value, name) for name, value in arguments.items()}
        data = given[data_name(given)] = relaid(given[data_name(given)], random, range(len(shape)), False)
        if "out" in parameters(op) and "dtype" not in given:
            given["out"] = pick(random, [None, data, relaid(data, random, [], False)])
        named = tuple(axis - len(shape) * int(random.integers(2)) for axis in axes[::-1])
        given["axis"] = None if not rows and number % 2 else named
        assert fingerprint(call(op, given, run)) == fingerprint(expected), (shape, axes)


@pytest.mark.parametrize("op", [op for op in ELEMENTWISE if op != "bias_add_inplace"])
def test_an_operand_that_broadcasts_gives_the_bits_of_its_copies(op, run):
    random, shape = np.random.default_rng(0), (3, 5, 70)
    for part in [(), (1,), (70,), (5, 1), (3, 1, 70), (1, 1, 1)]:
        arguments = arguments_for(op, shape, FORMATS["float32"], random, options=False)
        others = [name for name, value in arguments.items() if is_array(value) and name != data_name(arguments)]
        small = {name: np.asarray(random.standard_normal(part), np.float32) for name in others}
        expected = plain_results(op, arguments | {name: np.broadcast_to(each, shape) for name, each in small.items()})
        assert fingerprint(call(op, arguments | small, run)) == fingerprint(expected)
        if op == "bias_add":
            assert np.array_equal(expected[0], arguments["x"] + small["bias"])
