"""NumPy's masked arrays: an elementwise op keeps the mask, and any other refuses a masked element."""

import numpy as np
import pytest
from calls import OF_IMAGES, arguments_for, as_list, data_name, fingerprint, plain_results

import pkc
from pkc.contracts import CONTRACTS, FORMATS, function_of
from pkc.contracts.formats import same_bits


def arguments_and_arrays(op):
    arguments = arguments_for(op, (3, 4), FORMATS["float32"], np.random.default_rng(0), options=False)
    return arguments, [name for name, value in arguments.items() if isinstance(value, np.ndarray)]


def is_elementwise(op):
    """Whether one element of the data reaches no other place in any result."""
    if op in ("adamw", "embedding_backward", *OF_IMAGES):  # whose results only happen to look so
        return False
    if op == "_fused_arithmetic":  # pkc's layers never give it a masked array, so it refuses one
        return False
    arguments, _ = arguments_and_arrays(op)
    arguments[data_name(arguments)][..., 1, 2] += 5
    before = as_list(function_of(op)(**arguments_and_arrays(op)[0]))
    after = as_list(function_of(op)(**arguments))
    elsewhere = np.arange(12).reshape(3, 4) != 6
    return all(
        np.shape(a) == (3, 4) and same_bits(a[elsewhere], b[elsewhere]) for a, b in zip(before, after, strict=True)
    )


@pytest.mark.parametrize("op", CONTRACTS)
def test_a_masked_element_is_carried_over_or_refused(op):
    for name in arguments_and_arrays(op)[1]:
        arguments, _ = arguments_and_arrays(op)
        if op == "bias_add_inplace":
            arguments["x"] = np.ma.array(arguments["x"])
        mask = np.arange(arguments[name].size).reshape(arguments[name].shape) % 3 == 1
        arguments[name] = np.ma.array(arguments[name], mask=mask)
        if not is_elementwise(op):
            with pytest.raises(ValueError, match=rf"^({name}|weight) has masked elements.*fill"):
                function_of(op)(**arguments)
            continue
        expected = as_list(function_of(op)(**arguments_and_arrays(op)[0]))
        for result, plain in zip(as_list(function_of(op)(**arguments)), expected, strict=True):
            assert np.array_equal(result.mask, np.broadcast_to(mask, plain.shape))
            assert np.array_equal(result.compressed(), plain[~result.mask], equal_nan=True)


@pytest.mark.parametrize("op", CONTRACTS)
def test_an_array_with_nothing_masked_is_its_values(op):
    arguments, _ = arguments_and_arrays(op)
    name = data_name(arguments)
    expected = fingerprint(plain_results(op, arguments))
    results = as_list(function_of(op)(**arguments | {name: np.ma.array(arguments[name], mask=False)}))
    assert fingerprint(map(np.asarray, results)) == expected


def test_a_masked_output_gets_the_inputs_mask():
    x, out = np.ma.array([0.0, 1], mask=[False, True]), np.ma.array([7.0, 7], mask=[True, False])
    assert pkc.sigmoid(x, out=out) is out
    assert out.tolist() == [0.5, None]
    assert pkc.softmax(np.zeros(2), out=out).tolist() == [0.5, 0.5]


def test_a_mask_is_not_lost_in_a_list_or_a_single_element():
    x = np.ma.array([1.0, 2, 100], mask=[False, False, True])
    assert pkc.sigmoid(x[2]).mask
    with pytest.raises(ValueError, match=r"^x has masked elements"):
        pkc.logsumexp([[x], [x]])
