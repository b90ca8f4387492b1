"""Convolution and pooling: their limits, their memory and their errors."""

import numpy as np
import pytest
from processes import python

import pkc

X, WEIGHT = np.ones((2, 4, 5, 6), np.float32), np.ones((6, 4, 3, 3), np.float32)


@pytest.mark.needs_linux
def test_scratch_memory_does_not_grow_with_the_batch_or_the_window():
    code = """
import resource, numpy as np, pkc
x, dy, out = np.ones((3, 16, 96, 56, 56), np.float32)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
for weight, groups in ((np.ones((96, 1, 7, 7), np.float32), 96), (np.ones((96, 96, 1, 7), np.float32), 1)):
    options = {"padding": (weight.shape[2] // 2, 3), "groups": groups}
    pkc.convolution(x, weight, out=out, **options)
    pkc.convolution_input_backward(dy, x, weight, out=out, **options)
    pkc.convolution_weight_backward(dy, x, weight, **options)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""
    assert int(python(code, OMP_NUM_THREADS="2")) < 8000  # KB, where x has 19,000


def test_a_huge_stride_dilation_or_padding_costs_nothing(backend):
    x, weight, far = np.full((1, 1, 1, 1), 3.0), np.arange(9.0).reshape(1, 1, 3, 3), 10**9
    for options, expected in [({"dilation": far}, [[12]]), ({"stride": far - 1}, [[0, 0, 0], [0, 12, 0], [0, 0, 0]])]:
        options |= {"padding": far, "backend": backend}
        y = pkc.convolution(x, weight, **options)
        assert y[0, 0].tolist() == expected
        assert pkc.convolution_input_backward(y, x, weight, **options).item() == 48
        assert pkc.convolution_weight_backward(y, x, weight, **options).sum() == 36


def test_sums_of_no_terms_are_zeros_or_the_bias(backend):
    y = pkc.convolution(X[:, :0], WEIGHT[:, :0], np.arange(6), backend=backend)
    assert y.shape == (2, 6, 3, 4) and (y == np.arange(6)[:, None, None]).all()
    assert not pkc.convolution_weight_backward(y[:0], X[:0], WEIGHT, backend=backend).any()
    assert not pkc.convolution_input_backward(y[:, :0], X, WEIGHT[:0], backend=backend).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pkc.convolution(X[0, 0], WEIGHT), "x must have a batch, channels and one to three axes"),
        (lambda: pkc.convolution(X, WEIGHT[:, :3]), r"weight must have shape \(outputs, 4, \*window\)"),
        (lambda: pkc.convolution(X, WEIGHT, transposed=True), r"weight must have shape \(4, outputs / groups"),
        (lambda: pkc.convolution(X, WEIGHT, groups=3), "groups must be a positive divisor of the 4 channels"),
        (lambda: pkc.convolution(X, WEIGHT[:, :1], groups=4), "groups must divide the 6 outputs"),
        (lambda: pkc.convolution(X, WEIGHT, np.ones(5)), r"bias must have shape \(6,\)"),
        (lambda: pkc.convolution(X, WEIGHT, padding=-1), "padding must be at least 0"),
        (lambda: pkc.convolution(X, WEIGHT, stride=(1, 1, 1)), "stride must be one integer, or one for each of the 2"),
        (lambda: pkc.convolution(X, WEIGHT, dilation=3), "x with its padding must hold a window of 7"),
        (lambda: pkc.convolution(X, WEIGHT, stride=2, output_padding=1), "0 unless transposed"),
        (
            lambda: pkc.convolution_weight_backward(X, X, WEIGHT),
            r"dy must have the shape of the result, \(2, 6, 3, 4\)",
        ),
        (lambda: pkc.max_pool(X, 3, padding=2), "padding must be at most half of a window"),
        (lambda: pkc.max_pool(X, 2, stride=1, adaptive=True), "adaptive pooling takes no stride"),
        (lambda: pkc.avg_pool(X[..., :0], 1), "x must have at least one place"),
        (lambda: pkc.avg_pool(X, 2, divisor_override=0), "divisor_override must not be 0"),
        (lambda: pkc.batch_norm(X, mean=np.ones(4)), "mean and variance must be given together"),
        (lambda: pkc.group_norm(X, groups=3), "groups must be a positive divisor of the 4 channels"),
    ],
)
def test_an_error_names_its_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()
