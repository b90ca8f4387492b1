"""A record of each op, with all that no framework changes. pkc.torch, pkc.jax and the block are made from them."""

from pkc.records import (  # noqa: F401
    activations,
    dropout,
    losses,
    norms,
    products,
    recurrences,
    softmax,
    sums,
    training,
    windows,
)
from pkc.records.functions import FUNCTIONS
from pkc.records.record import RECORDS, Record

__all__ = ["FUNCTIONS", "RECORDS", "Record"]
