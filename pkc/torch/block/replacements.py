"""The ways to stand in for an operator, as decorators. Each takes names without an overload or a last `_`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from pkc.records.record import Function
from pkc.torch.block.names import stem

F = TypeVar("F", bound=Function)
FLOATS = frozenset({torch.float32, torch.bfloat16, torch.float16, torch.float64})
NARROW = (torch.bfloat16, torch.float16)
COMPLEX = frozenset({torch.complex64, torch.complex128})


@dataclass(frozen=True)
class Replacement:
    function: Function
    takes_integers: bool
    takes_complex: bool
    only_on_gpu: bool
    is_rehearsed: bool


class Layer(NamedTuple):
    function: Function
    otherwise: Function | None
    is_rehearsed: bool = True


class Unsupported(Exception):
    """A replacement cannot take this call, which is then refused. The message completes "pkc has none ..."."""


class BadArgument(RuntimeError, ValueError, TypeError):
    """pkc's kernels raise the last two, and PyTorch's, which a rehearsal runs, any of the three."""


class OutOfRange(IndexError, RuntimeError):
    """An index is. PyTorch's kernels raise the one or the other."""


REPLACED: dict[str, Replacement] = {}
FOR_COMPLEX: dict[str, Function] = {}
GUARDED: dict[str, Function] = {}
REHEARSED: set[Function] = set()
LAYERS: dict[str, Layer] = {}
PRECEDED: dict[str, tuple[Function, str]] = {}


def _recording(table: dict[str, Any], names: tuple[str, ...], entry: Function = lambda f: f) -> Callable[[F], F]:
    def record(function: F) -> F:
        table.update(dict.fromkeys(names, entry(function)))
        return function

    return record


def replaces(
    *names: str, integers: bool = False, complex_too: bool = False, only_on_gpu: bool = False, rehearsed: bool = True
) -> Callable[[F], F]:
    """The function takes the arguments of the functional form, and the in-place and `out=` forms are made from it.

    Autograd has already recorded the call, and a rehearsal has checked all but its values. A call with no floats stays
    PyTorch's unless `integers` is set, and so does one for which the function returns NotImplemented. One with complex
    numbers is refused unless `complex_too` is set. The function may ask for these by having a parameter of that name:

        out        where the result will go, which it may write and return
        in_place   whether that is the in-place form's first argument
        dtype      which, if the call gives none, is the type of `out`
    """
    options = integers, complex_too, only_on_gpu, rehearsed
    return _recording(REPLACED, names, lambda function: Replacement(function, *options))


def for_complex(*names: str) -> Callable[[F], F]:
    """For a replaced operator whose complex numbers take another function."""
    return _recording(FOR_COMPLEX, names)


def guards(*names: str) -> Callable[[F], F]:
    """For a kernel that is exact on some calls. The function gets every call, after that form's `OriginalKernel`."""
    return _recording(GUARDED, names)


def rehearsed(function: F) -> F:
    """For one that guards or precedes a kernel but may not call it, and so needs its checks and strides."""
    REHEARSED.add(function)
    return function


def precedes(*forms: str, key: str = "Autograd") -> Callable[[F], F]:
    """For a derivative, or a rule of torch.func, that picks its formula by the device, the layout or the whole batch.

    It takes names with their overloads. The function gets PyTorch's kernel at that key first, and steers it.
    """
    return _recording(PRECEDED, tuple(f"aten::{form}" for form in forms), lambda function: (function, key))


def replaces_layer(*names: str, otherwise: Function | None = None) -> Callable[[F], F]:
    """For an operator that PyTorch splits into others, by rules that depend on the shapes.

    The function runs before autograd, and must be differentiable. `otherwise`, or else PyTorch's own splitting, gets
    the calls that pkc's kernels cannot take, and those for which the function returns NotImplemented. It gets that
    splitting first.
    """
    return _recording(LAYERS, names, lambda function: Layer(function, otherwise))


def splits(*names: str, rehearsed: bool = True) -> Callable[[F], F]:
    """For such an operator, where the function is made of PyTorch's others, and so takes every call."""

    def entry(function: Function) -> Layer:
        return Layer(function, lambda original, *arguments, **keywords: function(*arguments, **keywords), rehearsed)

    return _recording(LAYERS, names, entry)


def on_host(original: Any, *arguments: Any, **keywords: Any) -> Any:
    """For a guard: PyTorch's kernel for a CPU, through copies for tensors that are elsewhere."""
    if arguments[0].is_cpu:
        return original.on_tensors(*arguments, **keywords)
    destinations = original.destinations(arguments, keywords)
    copies = [each.cpu() if isinstance(each, Tensor) else each for each in arguments]
    found = getattr(torch.ops.aten, stem(original.name))(*copies, **keywords)
    results = tuple(each.to(arguments[0].device) for each in (found if isinstance(found, tuple) else [found]))
    return original.deliver(results if len(results) > 1 else results[0], destinations)


def widened(x: Tensor) -> Tensor:
    """In the computing type, so that a sequence of operators rounds to 16 bits once."""
    return x.float() if x.dtype in NARROW else x


def converted(x: Tensor, dtype: torch.dtype) -> Tensor:
    """For a result that was computed in float64. It gets to 16 bits through float32, as every kernel's does."""
    if x.dtype == dtype:
        return x
    return (x.float() if x.dtype == torch.float64 and dtype in NARROW else x).to(dtype)


def if_it_fits(out: Tensor | None, data: Tensor) -> Tensor | None:
    """`out`, if a kernel can write a result like the data to it."""
    return out if out is not None and out.dtype == data.dtype and out.shape == data.shape else None


def require(condition: bool, message: str) -> None:
    """RuntimeError is what PyTorch's own kernels raise."""
    if not condition:
        raise RuntimeError(message)


def _types_in(values: Any) -> Iterator[torch.dtype]:
    for value in values:
        if isinstance(value, Tensor):
            yield value.dtype
        elif isinstance(value, torch.dtype):
            yield value
        elif isinstance(value, list | tuple):
            yield from _types_in(value)


def holds_floats(*values: Any) -> bool:
    """Refuses the call if any holds other inexact numbers than pkc's four types."""
    types = inexact_types(*values)
    if types - FLOATS:
        raise Unsupported(f"for {min(map(str, types - FLOATS))}")
    return bool(types)


def inexact_types(*values: Any) -> set[torch.dtype]:
    return {dtype for dtype in _types_in(values) if dtype.is_floating_point or dtype.is_complex}
