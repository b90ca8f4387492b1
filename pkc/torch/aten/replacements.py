"""The three ways to stand in for an operator, as decorators. Each takes names without an overload or a last `_`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor

from pkc.torch.registry import Function

F = TypeVar("F", bound=Function)
FLOATS = frozenset({torch.float32, torch.bfloat16, torch.float16, torch.float64})
NARROW = (torch.bfloat16, torch.float16)


@dataclass(frozen=True)
class Replacement:
    function: Function
    takes_integers: bool
    only_on_gpu: bool


class Unsupported(Exception):
    """A replacement cannot take this call, which is then refused. The message completes "pkc has none ..."."""


REPLACED: dict[str, Replacement] = {}
GUARDED: dict[str, Function] = {}
LAYERS: dict[str, Function] = {}


def _recording(table: dict[str, Any], names: tuple[str, ...], entry: Function = lambda f: f) -> Callable[[F], F]:
    def record(function: F) -> F:
        table.update(dict.fromkeys(names, entry(function)))
        return function

    return record


def replaces(*names: str, integers: bool = False, only_on_gpu: bool = False) -> Callable[[F], F]:
    """The function takes the arguments of the functional form, and the in-place and `out=` forms are made from it.

    If it has a parameter `out`, it gets their destination, which it may write and return. A call with no floats stays
    PyTorch's, unless `integers` is set, and so does one for which it returns NotImplemented. Autograd has already
    recorded the call.
    """
    return _recording(REPLACED, names, lambda function: Replacement(function, integers, only_on_gpu))


def guards(*names: str) -> Callable[[F], F]:
    """For a kernel that is exact on some calls. The function gets every call, after a `Stock` for that very form."""
    return _recording(GUARDED, names)


def replaces_layer(*names: str) -> Callable[[F], F]:
    """For an operator that PyTorch splits into others, by rules that depend on the shapes.

    The function runs before autograd, and must be differentiable. NotImplemented leaves PyTorch to split the call.
    """
    return _recording(LAYERS, names)


def widened(x: Tensor) -> Tensor:
    """In the computing type, so that a sequence of operators rounds to 16 bits once."""
    return x.float() if x.dtype in NARROW else x


def converted(x: Tensor, dtype: torch.dtype) -> Tensor:
    """Quicker than `to` where there is nothing to do."""
    return x if x.dtype == dtype else x.to(dtype)


def if_it_fits(out: Tensor | None, data: Tensor) -> Tensor | None:
    """`out`, if a kernel can write a result like the data to it."""
    return out if out is not None and out.dtype == data.dtype and out.shape == data.shape else None


def require(condition: bool, message: str) -> None:
    """RuntimeError is what PyTorch's own kernels raise."""
    if not condition:
        raise RuntimeError(message)
