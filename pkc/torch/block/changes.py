"""A change to a library that lasts while the block is open, and the list from which each is undone."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from pkc.records.record import Function
from pkc.torch.core import private_api
from pkc.torch.core.open_blocks import entries


class Change(NamedTuple):
    put: Function
    inside: Any
    outside: Any


SOURCES: list[Callable[[], Iterable[Change]]] = []  # each is asked when the first block opens
_made: list[Change] = []


def _override(owner: type, name: str, value: Any) -> None:
    """With None, the class inherits the attribute again."""
    if value is not None:
        setattr(owner, name, value)
    elif name in vars(owner):
        delattr(owner, name)


def attribute(owner: Any, name: str, value: Any) -> Change:
    if isinstance(owner, type) and name not in vars(owner):
        return Change(functools.partial(_override, owner, name), value, None)
    # getattr would unwrap a method of one of PyTorch's compiled classes.
    outside = vars(owner)[name] if name in vars(owner) else getattr(owner, name)
    return Change(functools.partial(setattr, owner, name), value, outside)


def wrapped(owner: Any, name: str, replacement: Function) -> Change:
    """`replacement` gets the original function first. The program may keep the wrapper beyond the block."""
    original = getattr(owner, name)

    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        return replacement(original, *arguments, **keywords) if entries else original(*arguments, **keywords)

    functools.update_wrapper(wrapper, original)
    vars(wrapper)["_pkc_wraps"] = original
    private_api.skip_code(wrapper.__code__)  # Dynamo would keep the graphs of all wrapped functions with this one code
    return attribute(owner, name, wrapper)


def outside_the_block(function: Any) -> Any:
    """What a function is without the block's wrapper. Another library's wrapper of that has a copy of the mark."""
    original = getattr(function, "_pkc_wraps", None)
    return original if original is not None and original is function.__wrapped__ else function


def make(changes: Iterable[Change]) -> None:
    for each in changes:
        _made.append(each)  # first, so that an interrupt cannot lose it
        each.put(each.inside)


def make_all() -> None:
    for source in SOURCES:
        make(source())


def undo_all() -> None:
    while _made:
        _made[-1].put(_made[-1].outside)
        _made.pop()
