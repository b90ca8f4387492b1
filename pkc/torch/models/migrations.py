"""Gives a model the bits that it had in an earlier release, so that a text which it compressed then still opens."""

import contextlib
import functools
from collections.abc import Iterator

from torch import nn

from pkc.torch.models.architectures import cures
from pkc.torch.ops.products import linear


@contextlib.contextmanager
def arithmetic_of_0_2_0(model: nn.Module) -> Iterator[None]:
    """Each architecture then ran its own formulas, and a linear layer was summed in runs whatever its values."""
    with contextlib.ExitStack() as undo:
        undo.callback(cures.are_off.reset, cures.are_off.set(True))
        for layer in [each for each in model.modules() if type(each) is nn.Linear]:
            vars(layer)["forward"] = functools.partial(linear, weight=layer.weight, bias=layer.bias)
            undo.callback(vars(layer).pop, "forward")
        yield
