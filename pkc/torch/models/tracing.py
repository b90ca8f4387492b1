"""Keeps transformers on eager's path under `torch.compile`, where its other path would change bits.

When it is traced, it makes a mask that eager leaves out, and then repeats the keys that heads share. The results are
the same, but the keys' gradients are added in another order.
"""

from collections.abc import Iterator
from typing import Any

import torch

from pkc.records.record import Function
from pkc.torch.block import changes
from pkc.torch.block.changes import Change
from pkc.torch.core.modes import is_exporting
from pkc.torch.models import adapting


def _unless_compiling(original: Function, *arguments: Any) -> Any:
    return False if torch.compiler.is_dynamo_compiling() and not is_exporting() else original(*arguments)


def _unless_training(original: Function, *arguments: Any) -> Any:
    """Reading a mask's values ends a graph, which only gradients are worth."""
    return _unless_compiling(original, *arguments) if torch.is_grad_enabled() else original(*arguments)


@adapting.adapts(r"transformers\.masking_utils")
def _in_masks(module: Any) -> Iterator[Change]:
    for name in vars(module).keys() & {"is_tracing", "is_torchdynamo_exporting"}:
        yield changes.wrapped(module, name, _unless_training)


@adapting.adapts(r"transformers\.integrations\.sdpa_attention")
def _in_attention(module: Any) -> Iterator[Change]:
    if hasattr(module, "is_torchdynamo_compiling"):
        yield changes.wrapped(module, "is_torchdynamo_compiling", _unless_compiling)
