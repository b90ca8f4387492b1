"""Makes functions and classes belong to `pkc.torch`, wherever their code is."""

import inspect
from typing import Any


def _refuse_scripting() -> None:
    raise TypeError("TorchScript cannot compile pkc.torch's functions: use its modules, or torch.export")


def publish(names: dict[str, Any]) -> None:
    for each in names.values():
        each.__module__ = "pkc.torch"  # which is what a pickle names
        if inspect.isfunction(each):
            vars(each)["__prepare_scriptable__"] = _refuse_scripting
