"""The records cover the ops, and refuse a gradient that autograd would call wrongly."""

import pytest

from pkc.contracts import CONTRACTS, PRIVATE, QUANTIZED
from pkc.records import RECORDS
from pkc.records.record import record


def test_every_forward_op_has_a_record():
    forward = {op for op in CONTRACTS if not op.endswith(("_backward", "_inplace")) and op not in PRIVATE + QUANTIZED}
    assert forward <= RECORDS.keys() <= CONTRACTS.keys()


@pytest.mark.parametrize("reads", ["axis x", "wanted x", "x statistics wanted", "y", "x_shape result"])
def test_a_gradient_must_read_in_order(reads):
    with pytest.raises(ValueError, match="in that order"):
        record("new", "Tensor x, int axis", gradient=print, reads=reads.split())
