"""Changes transformers' modules while the block is open, whether they are imported before it or inside it.

pkc never imports transformers for this, so a program without it pays nothing.
"""

import importlib.util
import inspect
import re
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import torch

from pkc.records.record import Function
from pkc.torch.block import allowed, changes, registration
from pkc.torch.block.changes import Change
from pkc.torch.core.open_blocks import entries

Adapter = Callable[[Any], Iterable[Change]]
MODELING = r"transformers\.models\.\w+\.modeling_\w+"
CHECKED_VERSION = "5.27"

_adapters: list[tuple[re.Pattern[str], Adapter]] = []
_waiting: dict[str, ModuleType] = {}  # for their imports to end


def adapts(pattern: str) -> Callable[[Adapter], Adapter]:
    """The function gets each module whose name matches, and yields its changes. It must not raise, or import."""

    def record(adapter: Adapter) -> Adapter:
        _adapters.append((re.compile(pattern), adapter))
        return adapter

    return record


def uncompiled(function: Function) -> Any:
    """`torch.compile` must leave it alone, since it may read the values of tensors."""
    return torch.compiler.disable(function, reason="pkc.torch.reproducible() checks or adapts the model here")


def wrapped(owner: Any, name: str, replacement: Function) -> Change:
    return changes.wrapped(owner, name, uncompiled(replacement))


def classes_of(module: ModuleType) -> list[Any]:
    """Those that it defines."""
    return [each for each in vars(module).values() if isinstance(each, type) and each.__module__ == module.__name__]


def is_model(kind: type) -> bool:
    return issubclass(kind, getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", ()))


def has_parameters(function: Any, names: str) -> bool:
    """Whether a function of transformers is there, and begins with the parameters that pkc knows it by."""
    return callable(function) and list(inspect.signature(function).parameters)[: len(names.split())] == names.split()


def refuse_version(name: str, what: str) -> None:
    """For internals that pkc does not recognise. `name` lifts the refusal in `allow`."""
    allowed.refuse(
        name,
        f"pkc does not recognise {what} in transformers {sys.modules['transformers'].__version__}, "
        f"so it cannot vouch for the result. Install transformers {CHECKED_VERSION}",
    )


def _adapters_of(name: str) -> list[Adapter]:
    return [adapter for pattern, adapter in _adapters if pattern.fullmatch(name)]


def _adapt(name: str) -> None:
    with registration.lock:
        module = _waiting.pop(name, None)
        if module is not None and entries:
            for adapter in _adapters_of(name):
                changes.make(adapter(module))


def adapt_waiting() -> None:
    """The block may open in the middle of an import, as it does under `pkc run`."""
    for name, module in list(_waiting.items()):
        if not getattr(module.__spec__, "_initializing", False):
            _adapt(name)


class _Finder(threading.local):
    """Finds a module as Python would, and adapts it once it has run."""

    is_searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        adapt_waiting()
        if self.is_searching or target is not None or not name.startswith("transformers.") or not _adapters_of(name):
            return None
        self.is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.is_searching = False
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_adapt(module: ModuleType) -> None:
            vars(spec.loader).pop("exec_module", None)  # a loader may serve other modules too
            _waiting[module.__name__] = module
            execute(module)
            _adapt(module.__name__)

        spec.loader.exec_module = execute_and_adapt
        found: ModuleSpec = spec
        return found


_finder = _Finder()


def _watch_imports(is_on: bool) -> None:
    others = [each for each in sys.meta_path if each is not _finder]
    sys.meta_path[:] = [_finder, *others] if is_on else others
    _waiting.clear()
    if is_on:
        loaded = {name: module for name, module in sys.modules.copy().items() if name.startswith("transformers.")}
        _waiting.update({name: module for name, module in loaded.items() if _adapters_of(name)})
        adapt_waiting()


def _of_transformers() -> Iterator[Change]:
    yield Change(_watch_imports, True, False)


changes.SOURCES.append(_of_transformers)
