"""A cure stands in for one of an architecture's functions, whose formula depends on the length or the padding."""

import contextvars
import copy
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from torch import nn

from pkc.records.record import Function
from pkc.torch.block.changes import Change
from pkc.torch.models import adapting

F = TypeVar("F", bound=Function)


class _Cure(NamedTuple):
    path: str
    parameters: str
    needed_by: list[str]
    function: Function


_cures: list[_Cure] = []
are_off = contextvars.ContextVar("pkc_cures_are_off", default=False)  # only to open what was stored without them
unrecognised: dict[str, str] = {}  # by module: a function that should have been cured


def cures(path: str, parameters: str, needed_by: str = "") -> Callable[[F], F]:
    """For a function or a method, in whichever architectures have it. The cure gets the original first.

    `parameters` are the first of those that it is known by. `needed_by` has the architectures that must have it.
    """

    def record(function: F) -> F:
        _cures.append(_Cure(path, parameters, needed_by.split(), function))
        return function

    return record


def in_pytorch(function: Any) -> Any:
    """transformers' own code for a function that may pass its calls to another package's kernel."""
    if isinstance(function, nn.Module):  # as the `kernels` package wraps it
        function = inspect.getclosurevars(type(function).forward).nonlocals.get("func")
    return inspect.unwrap(function)


def with_attributes(module: nn.Module, **attributes: Any) -> Any:
    """A view of the module for one call, so that other threads see no change."""
    twin = copy.copy(module)
    vars(twin).update(attributes)
    return twin


def _call(cure: Function, original: Function, /, *arguments: Any, **keywords: Any) -> Any:
    return original(*arguments, **keywords) if are_off.get() else cure(original, *arguments, **keywords)


def _call_of_module(cure: Function, original: Function, module: Any, /, *arguments: Any, **keywords: Any) -> Any:
    return _call(cure, in_pytorch(module), *arguments, **keywords)


def _with_cure(owner: Any, name: str, cure: Function) -> Change:
    """Where `kernels` has made a function into a module of its own class, that stays, since pickles look it up."""
    function = getattr(owner, name)
    if isinstance(function, nn.Module):
        return adapting.wrapped(type(function), "__call__", functools.partial(_call_of_module, cure))
    return adapting.wrapped(owner, name, functools.partial(_call, cure))


@adapting.adapts(adapting.MODELING)
def _cured(module: Any) -> Iterator[Change]:
    architecture = module.__name__.split(".")[2]
    unrecognised.pop(module.__name__, None)
    for cure in _cures:
        class_name, _, name = cure.path.rpartition(".")
        owner = vars(module).get(class_name) if class_name else module
        function = getattr(owner, name, None)
        if function is not None and adapting.has_parameters(in_pytorch(function), cure.parameters):
            yield _with_cure(owner, name, cure.function)
        elif function is not None or architecture in cure.needed_by:
            unrecognised[module.__name__] = cure.path
