"""Gives a method other meanings for some of its module's names, without changing that module."""

import inspect
import types
from collections.abc import Callable
from typing import Any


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
    result = types.FunctionType(function.__code__, scope, function.__name__, function.__defaults__, cells)
    result.__kwdefaults__ = function.__kwdefaults__
    return result


def rebound_forward(kind: Any, meanings: dict[str, Any], *also_watched: str) -> Callable[[], Any]:
    """Returns a function that gives the changed forward, or the class's own once that would compute something else.

    A library may replace the forward, or anything that it calls, at any time.
    """
    original = kind.forward
    innermost = inspect.unwrap(original)
    module = innermost.__globals__
    used = {name: module[name] for name in (*innermost.__code__.co_names, *also_watched) if name in module}
    changed = _with_globals(original, module | meanings)
    return lambda: changed if kind.forward is original and used.items() <= module.items() else kind.forward
