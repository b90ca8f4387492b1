"""A pickle of a patched model names `restore` and a key, and no other private name. So the code may move.

This module's name, that function and every key are part of the stored format.
"""

from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]
MAKERS: dict[str, Function] = {}  # by key


def restore(key: str, *arguments: Any) -> Any:
    if key not in MAKERS:
        raise ValueError(f"this pickle holds {key!r}, which is from a later release of pkc: upgrade it")
    return MAKERS[key](*arguments)


class StoredFunction:
    """A private function that a model may hold."""

    def __init__(self, key: str, function: Function) -> None:
        self.key = key
        self.function = function
        MAKERS[key] = lambda: self

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)

    def __reduce__(self) -> tuple[Any, ...]:
        return restore, (self.key,)
