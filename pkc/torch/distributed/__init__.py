"""Ops across processes: the rules for DTensors, the sharded loss and the ordered all-reduce."""

from collections.abc import Callable
from typing import Any

from pkc.torch.core.sharding import RULES


def _rule(name: str) -> Callable[..., Any]:
    """PyTorch's module for DTensors loads slowly, so it is imported once one is met."""

    def rule(*arguments: Any) -> Any:
        from pkc.torch.distributed import dtensor_rules

        return getattr(dtensor_rules, name)(*arguments)

    return rule


RULES.update({name: _rule(name) for name in ("gathered", "on_shards", "dropout", "cross_entropy")})
