"""The functions of one array, such as `exp`. pkc/records/functions.py lists them."""

from pkc.jax.registry import define
from pkc.records import FUNCTIONS

__all__ = FUNCTIONS
globals().update({name: define(name) for name in FUNCTIONS})
