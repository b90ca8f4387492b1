"""Python runs this as it starts, under `pkc run`. It opens the block as soon as the program has imported PyTorch.

Until then the program may still set PyTorch's environment, and a helper that never imports it pays nothing.
"""

import atexit
import contextlib
import importlib.machinery
import importlib.util
import json
import os
import sys
from types import ModuleType
from typing import Any

_FOLDER = os.path.dirname(__file__)
_OPTIONS = json.loads(os.environ.get("PKC_RUN", "{}"))
_AT_EXIT = contextlib.ExitStack()


class _TorchFinder:
    """It stays in place until PyTorch runs, since libraries look for that without importing it."""

    is_searching = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> importlib.machinery.ModuleSpec | None:
        if name != "torch" or self.is_searching:
            return None
        self.is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.is_searching = False
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_enter(module: ModuleType) -> None:
            execute(module)
            sys.meta_path.remove(self)
            try:
                # Not from pkc.torch itself, which may be what is importing PyTorch.
                block = importlib.import_module("pkc.torch.block.context").reproducible(**_OPTIONS)
                _AT_EXIT.enter_context(block)
            except Exception as error:
                # A program could take any other exception for a missing PyTorch, and go on.
                raise SystemExit(f"pkc run: cannot open the block: {error}") from error

        spec.loader.exec_module = execute_and_enter
        found: importlib.machinery.ModuleSpec = spec
        return found


def _run_hidden_sitecustomize() -> None:
    """This file stands before the system's own, if there is one."""
    sys.path[:] = [folder for folder in sys.path if folder != _FOLDER]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if _OPTIONS:
    atexit.register(_AT_EXIT.close)  # first, so that it runs after the program's own handlers
    sys.meta_path.insert(0, _TorchFinder())
_run_hidden_sitecustomize()
