"""The functions of one tensor, such as `exp`. pkc/records/functions.py lists them."""

from torch import Tensor

from pkc.records import FUNCTIONS
from pkc.torch.core.conversions import as_floats, checked_into
from pkc.torch.core.define import define
from pkc.torch.core.definition import Operator


def _function(name: str) -> Operator:
    operator = define(name)

    def function(input: Tensor, *, out: Tensor | None = None) -> Tensor:
        return checked_into(out, operator(as_floats(input, "input")))

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"As torch.{name}."
    return function


__all__ = FUNCTIONS
globals().update({name: _function(name) for name in FUNCTIONS})
