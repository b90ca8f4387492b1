"""Checks of the functions' arguments."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def require_tensor(value: Any, name: str) -> None:
    if isinstance(value, Tensor):
        return
    if isinstance(value, torch.fx.Proxy):
        raise TypeError(f"{name} is a proxy of torch.fx, which traces only pkc's modules: use those, or torch.export")
    raise TypeError(f"{name} must be a tensor, got {type(value).__name__}")


def require_floats(tensor: Tensor, name: str) -> None:
    require_tensor(tensor, name)
    if not tensor.is_floating_point():
        raise TypeError(f"{name} must hold floats, got {tensor.dtype}")


def require_constants(**values: Any) -> None:
    """An option that is passed on as a number would silently get no gradient."""
    for name, value in values.items():
        if isinstance(value, Tensor) and value.requires_grad and torch.is_grad_enabled():
            raise TypeError(f"{name} must not require a gradient, since pkc has none for it: detach it")


def broadcasts(shape: Sequence[int], to: Sequence[int]) -> bool:
    """Written without `in`, which torch.compile answers wrongly for lengths that vary."""
    pairs = zip(reversed(shape), reversed(to), strict=False)
    return len(shape) <= len(to) and all(own == 1 or own == length for own, length in pairs)
