"""Gives mkdocstrings the functions as Python has them. The source alone lacks the compiled and the generated ones."""

import dataclasses
import importlib
import inspect
import re
from typing import Any

import griffe

from pkc.contracts import CONTRACTS

MODULES = ("pkc", "pkc.testing", "pkc.special", "pkc.torch", "pkc.jax")
KINDS = {kind.value: kind for kind in griffe.ParameterKind}


def _public(path: str) -> dict[str, Any]:
    """`__all__` leaves out `sum` and `pow`, which would hide Python's own."""
    module = importlib.import_module(path)
    found = {name: getattr(module, name, None) for name in sorted({*module.__all__, "sum", "pow"}, key=str.lower)}
    return {name: value for name, value in found.items() if callable(value)}


def _escaped(text: str) -> str:
    """Outside code, a star is a product and not emphasis."""
    return re.sub(r"(?m)(`[^`]*`|^    .*)|\*", lambda match: match[1] or r"\*", text)


def _markdown(path: str, name: str, value: Any) -> str:
    prose, prompt, example = inspect.cleandoc(value.__doc__).partition(">>> ")
    parts = [_escaped(prose)]
    if path == "pkc" and name in CONTRACTS:
        contract = CONTRACTS[name]
        parts.append(f"**[Error bound](bounds.md):** {_escaped(contract.bound)}.")
        parts.append(f"**Invariants:** {_escaped('; '.join(contract.invariants))}.")
    if prompt:
        parts.append(f"```pycon\n{prompt}{example}\n```")
    return "\n\n".join(parts)


def _parameters(function: Any) -> griffe.Parameters:
    shown = griffe.Parameters()
    for each in inspect.signature(function).parameters.values():
        if not each.name.startswith("_"):
            default = None if each.default is each.empty else repr(each.default)
            shown.add(griffe.Parameter(each.name, kind=KINDS[each.kind.description], default=default))
    return shown


def _described(path: str, name: str, value: Any) -> griffe.Object:
    """A class that users make is shown as the call that makes it."""
    docstring = griffe.Docstring(_markdown(path, name, value))
    if inspect.isclass(value) and (dataclasses.is_dataclass(value) or not inspect.isfunction(value.__init__)):
        return griffe.Class(name, docstring=docstring)
    return griffe.Function(name, parameters=_parameters(value), docstring=docstring)


class Imported(griffe.Extension):
    def on_package(self, *, pkg: griffe.Module, **_: Any) -> None:
        for path in MODULES:
            module = pkg.modules_collection[path]
            module.docstring = None  # each page has its own opening
            public = _public(path)
            module.exports = list(public)
            for name, value in public.items():
                module.members.pop(name, None)
                module.set_member(name, _described(path, name, value))
