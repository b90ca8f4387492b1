"""The operators that the caller has asked to leave as they are."""

import threading
from collections.abc import Iterable
from typing import Any

import torch

from pkc.torch.aten.table import family
from pkc.torch.registry import Function

families: frozenset[str] = frozenset()  # of the innermost block
_thread = threading.local()


def families_of(allow: Any) -> frozenset[str]:
    """From names such as "erf", "aten::erf" or "aten.erf.default", or from the objects of torch.ops."""
    items = (
        allow if isinstance(allow, Iterable) and not isinstance(allow, str | torch._ops.OpOverloadPacket) else [allow]
    )
    found = set()
    for item in items:
        if not isinstance(item, str | torch._ops.OpOverload | torch._ops.OpOverloadPacket):
            raise TypeError(f"allow must hold names of operators, got {type(item).__name__}")
        found.add(family(str(item).lower().removeprefix("torch.").removeprefix("ops.").removeprefix("aten.")))
    unknown = found and found - {
        family(name) for name in torch._C._dispatch_get_all_op_names() if not name.startswith("pkc::")
    }
    if unknown:
        raise ValueError(f"allow must hold names of PyTorch's operators, such as 'lgamma', got {min(unknown)!r}")
    return frozenset(found)


def covers(name: str) -> bool:
    """An allowed operator is PyTorch's throughout, with all that it calls."""
    return getattr(_thread, "is_inside", False) or family(name) in families


def run(stock: Function, *arguments: Any, **keywords: Any) -> Any:
    was_inside = getattr(_thread, "is_inside", False)
    _thread.is_inside = True
    try:
        return stock(*arguments, **keywords)
    finally:
        _thread.is_inside = was_inside
