"""What the ops know of DTensors. pkc.torch.distributed has the rules for them."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

# "on_shards" runs any op on DTensors, unless that op has a rule under its own name.
RULES: dict[str, Callable[..., Any]] = {}


def is_dtensor(tensor: Any) -> bool:
    return isinstance(tensor, Tensor) and hasattr(tensor, "placements")


def gathered(tensor: Tensor, first: int = 0) -> Tensor:
    """A DTensor and its gradient, whole from this axis on, since PyTorch cannot flatten every kind of shard."""
    whole: Tensor = RULES["gathered"](tensor, first) if is_dtensor(tensor) else tensor
    return whole
