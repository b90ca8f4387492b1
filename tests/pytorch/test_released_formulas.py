"""Operators that were released as PyTorch's decompositions keep those bits in their own quicker forms."""

import math

import pytest
import torch
from families import TYPES

import pkc.torch as pt
from pkc.torch.block.operators.decomposed import decomposition

SPECIAL = [0.0, -0.0, 1, -1, 20, 20.000002, 3, 89, -104, 1e-40, 3e38, math.inf, -math.inf, math.nan]
# By operator: how many tensors it takes, and its other arguments.
CALLS = [
    ("sigmoid_backward", 2, ()),
    *[
        (name, count, options)
        for name, count in (("softplus", 1), ("softplus_backward", 2))
        for options in ((1, 20), (0.3, 0.9), (-2, math.inf))
    ],
    *[
        (name, count, (reduction,))
        for name, count in (("mse_loss", 2), ("mse_loss_backward", 3))
        for reduction in range(3)
    ],
]


@pytest.mark.parametrize(("name", "count", "options"), CALLS)
@pt.reproducible()
def test_the_bits_are_the_decompositions(name, count, options):
    special = torch.tensor(SPECIAL)[torch.randint(len(SPECIAL), (count, 999))]
    for dtype in (*TYPES.values(), torch.float64):
        for values in (torch.randn(count, 999, dtype=torch.float64) * 9, special):
            arguments = *values.to(dtype), *options
            found, expected = getattr(torch.ops.aten, name)(*arguments), decomposition(name)(*arguments)
            torch.testing.assert_close(found, expected, atol=0, rtol=0, equal_nan=True)
            assert torch.equal(found.signbit(), expected.signbit())
