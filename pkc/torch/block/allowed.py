"""Refusals, and `allow`, which lifts them."""

import threading
from collections.abc import Iterable
from typing import Any

from pkc.records.record import Function
from pkc.torch.block.names import family
from pkc.torch.core import private_api
from pkc.torch.core.open_blocks import NotReproducibleError, applying

# The names in `allow` that are not operators: a transformers model's own code, and the options of `generate`.
NOT_OPERATORS = frozenset({"architecture", "generate"})
_thread = threading.local()


def families_of(allow: Any) -> frozenset[str]:
    """From names such as "erf", "aten::erf" or "aten.erf.default", or from the objects of torch.ops."""
    items = (
        allow if isinstance(allow, Iterable) and not isinstance(allow, str | private_api.OpOverloadPacket) else [allow]
    )
    found = set()
    for item in items:
        if not isinstance(item, str | private_api.OpOverload | private_api.OpOverloadPacket):
            raise TypeError(f"allow must hold names of operators, got {type(item).__name__}")
        found.add(family(str(item).lower().removeprefix("torch.").removeprefix("ops.").removeprefix("aten.")))
    operators = found - NOT_OPERATORS
    unknown = operators and operators - {
        family(name) for name in private_api.all_operators() if not name.startswith("pkc::")
    }
    if unknown:
        raise ValueError(f"allow must hold names of PyTorch's operators, such as 'linalg_eig', got {min(unknown)!r}")
    return frozenset(found)


def covers(name: str) -> bool:
    own = family(name)
    return getattr(_thread, "is_inside", False) or all(own in entry.allow for entry in applying())


def lifting(original: Function, *arguments: Any, **keywords: Any) -> Any:
    """Runs an allowed operator. Nothing that it calls is refused, and what pkc has a kernel for is still pkc's."""
    was_inside = getattr(_thread, "is_inside", False)
    try:
        _thread.is_inside = True
        return original(*arguments, **keywords)
    finally:
        _thread.is_inside = was_inside


def refuse(name: str, reason: str) -> None:
    """Raises, unless `name` is allowed. The reason ends with advice, which the message goes on from."""
    if covers(name):
        return
    error = NotReproducibleError(f"{reason}, or accept that with pkc.torch.reproducible(allow=[{family(name)!r}]).")
    error.operator = family(name)
    raise error from None


def require(name: str, what: str = "of its own", advice: str = "Compute it from other operators") -> None:
    """Refuses the operator, unless it is allowed."""
    refuse(
        name,
        f"{name} is not reproducible: its bits may change with the batch, the thread count or the machine, "
        f"and pkc has none {what}. {advice}",
    )
