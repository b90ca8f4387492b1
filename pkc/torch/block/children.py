"""Puts a new Python process inside `reproducible` from its start. A child of `fork` is inside already."""

import atexit
import functools
import importlib.util
import multiprocessing.spawn
from types import ModuleType
from typing import Any

from pkc.records.record import Function
from pkc.torch.core.open_blocks import applying


def _enter_for_good(block: Any) -> None:
    block.__enter__()
    # PyTorch may run operators after Python has shut down, when no kernel of the block could.
    atexit.register(block.__exit__)


class _CallInChild:
    def __init__(self, function: Function, *arguments: Any) -> None:
        self.call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self.call


@functools.cache
def spawning_modules() -> list[ModuleType]:
    """The standard one, and its copies in joblib and in multiprocess, which Hugging Face's datasets uses.

    They are imported now, since the program might import one only inside the block.
    """
    copies = ("joblib.externals.loky.backend.spawn", "loky.backend.spawn", "multiprocess.spawn")
    installed = [name for name in copies if importlib.util.find_spec(name.partition(".")[0])]
    return [multiprocessing.spawn, *map(importlib.import_module, installed)]


def with_block(get_preparation_data: Function, *arguments: Any, **keywords: Any) -> dict[str, Any]:
    """A child of `spawn` or `forkserver` unpickles this first, before it imports the program's main module."""
    data: dict[str, Any] = get_preparation_data(*arguments, **keywords)
    if blocks := applying():
        allow = frozenset.intersection(*[each.allow for each in blocks])
        find_pkc = _CallInChild(multiprocessing.spawn.prepare, {"sys_path": data["sys_path"]})
        block = _CallInChild(type(blocks[-1].block), blocks[-1].backend, allow)
        data["pkc"] = find_pkc, _CallInChild(_enter_for_good, block)
    return data
