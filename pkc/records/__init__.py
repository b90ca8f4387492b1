"""A record of each op, with all that no framework changes. pkc.torch, pkc.jax and the block are made from them."""

from pkc.records import activations, dropout, losses, norms, products, softmax, sums, training  # noqa: F401
from pkc.records.functions import FUNCTIONS
from pkc.records.record import RECORDS, Record

__all__ = ["FUNCTIONS", "RECORDS", "Record"]
