"""Depthwise convolution has a route of its own inside the block, with the general route's bits."""

import pytest
import torch
import torch.nn.functional as F
from families import TYPES

import pkc.torch as pt
from pkc.torch.block.operators import convolution

# The input's shape, the weight's, and the options.
CALLS = [
    ((2, 37, 90), (37, 1, 4), {"padding": 3}),  # a prompt
    ((3, 37, 4), (37, 1, 4), {}),  # one token
    ((2, 3, 20), (6, 1, 3), {"stride": 2, "dilation": 3}),  # two outputs for each channel
    ((2, 5, 9, 70), (5, 1, 3, 2), {"padding": (1, 2), "stride": (2, 1)}),
    ((1, 2, 18, 19), (2, 1, 17, 17), {}),  # more than one run
    ((2, 3, 4, 5, 6), (3, 1, 2, 3, 2), {"padding": 1, "dilation": (1, 1, 2)}),
    ((0, 3, 9), (3, 1, 4), {}),
]


def results(x, weight, bias, options):
    leaves = [each.detach().requires_grad_() for each in (x, weight, bias)]
    convolve = getattr(F, f"conv{x.ndim - 2}d")
    y = convolve(*leaves, groups=x.shape[1], **options)
    upstream = torch.linspace(-2, 1, y.numel()).view(y.shape).to(y)
    return y, convolve(x, weight, groups=x.shape[1], **options), *torch.autograd.grad(y, leaves, upstream)


@pytest.mark.parametrize("dtype", [*TYPES.values(), torch.float64], ids=str)
def test_it_has_the_general_routes_bits_and_pytorchs_strides(dtype, device, monkeypatch):
    calls = []
    for shape, weight_shape, options in CALLS:
        x, weight, bias = (torch.randn(each, dtype=torch.float64) for each in (shape, weight_shape, weight_shape[:1]))
        # The first channel's products underflow to -0.
        x[:, 0] = torch.finfo(dtype).tiny
        weight[0] = -torch.finfo(dtype).tiny
        bias[0] = -0.0
        for laid_out in (x, x.movedim(1, -1).contiguous().movedim(-1, 1)):
            calls.append([*(each.to(device, dtype) for each in (laid_out, weight, bias)), options])
    strides = [results(*[each.cpu() for each in call[:3]], call[3])[0].stride() for call in calls[:-2]]
    with pt.reproducible():
        found = [each for call in calls for each in results(*call)]
        assert [results(*call)[0].stride() for call in calls[:-2]] == strides
        monkeypatch.setattr(convolution, "_is_depthwise", lambda *_: False)
        expected = [each for call in calls for each in results(*call)]
    for own, general in zip(found, expected, strict=True):
        assert torch.equal(own, general)
        assert torch.equal(own.signbit(), general.signbit())
