"""Gives a method other meanings for some of its module's names, without changing that module."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

from pkc.torch.block.changes import outside_the_block


def innermost_forward(kind: Any) -> Any:
    """The forward of one of transformers' classes, without its decorators. None for any other."""
    forward = inspect.getattr_static(kind, "forward")
    innermost = inspect.unwrap(forward)
    is_plain = inspect.isfunction(forward) and inspect.isfunction(innermost)
    return innermost if is_plain and innermost.__module__.startswith("transformers.") else None


def _with_globals(function: Any, names: dict[str, Any]) -> Any:
    """A copy of the function, inside copies of its decorators' wrappers."""
    inner, cells = getattr(function, "__wrapped__", None), function.__closure__
    if inner is not None:
        copy = _with_globals(inner, names)
        cells = cells and tuple(types.CellType(copy) if cell.cell_contents is inner else cell for cell in cells)
    scope = function.__globals__ if inner else names
    # torch.compile keeps a function's graphs with its code, so the copy has code of its own.
    result = types.FunctionType(function.__code__.replace(), scope, function.__name__, function.__defaults__, cells)
    result.__kwdefaults__ = function.__kwdefaults__
    return result


def rebound_forward(kind: Any, meanings: dict[str, Any], *also_watched: str) -> Callable[[], Any]:
    """Returns a function that gives the changed forward, or the class's own once that would compute something else.

    A library may replace the forward, or anything that it calls, at any time.
    """
    original = outside_the_block(kind.forward)
    innermost = inspect.unwrap(original)
    module = innermost.__globals__
    used = {name: module[name] for name in (*innermost.__code__.co_names, *also_watched) if name in module}
    # With the module's name, torch.compile would look the others up in the module itself.
    names = {name: value for name, value in module.items() if name != "__name__"} | meanings
    changed = functools.lru_cache(2)(functools.partial(_with_globals, names=names))

    def current() -> Any:
        is_as_it_was = outside_the_block(kind.forward) is original and used.items() <= module.items()
        return changed(kind.forward) if is_as_it_was else kind.forward

    return current
