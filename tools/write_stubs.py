"""Writes pkc/_kernels.pyi from the installed bindings, so that type checkers can read their signatures."""

import inspect
import subprocess
import sys
from pathlib import Path
from typing import Any

import pkc
from pkc import _kernels

PATH = Path(__file__).parents[1] / "pkc" / "_kernels.pyi"
HEADER = """\
# Written by tools/write_stubs.py.
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

ArrayLike: TypeAlias = Any
Axes: TypeAlias = int | Sequence[int] | None
"""


class Text(str):
    """An annotation, which a signature then prints without quotes."""

    __repr__ = str.__str__


def _function(name: str, function: Any) -> str:
    """Only a public function has annotations. Cython makes up a private one's from its C types."""
    types = function.__annotations__ if name in vars(pkc) else {}
    signature = inspect.signature(function)
    parameters = [each.replace(annotation=Text(types.get(each.name, "Any"))) for each in signature.parameters.values()]
    typed = signature.replace(parameters=parameters, return_annotation=Text(types.get("return", "Any")))
    return f"def {name}{typed}: ..."


def _class(name: str, kind: Any) -> str:
    if issubclass(kind, Exception):
        return f"class {name}({kind.__base__.__name__}): ..."
    lines = ["def __init__(self, *arguments: Any, **keywords: Any) -> None: ..."]
    for member, value in vars(kind).items():
        if member == "__call__":
            lines.append("def __call__(self, *arguments: Any, **keywords: Any) -> Any: ...")
        elif not member.startswith("_"):
            lines.append(_function(member, value) if callable(value) else f"{member}: Any")
    return "\n    ".join([f"class {name}:", *lines])


def stubs() -> str:
    """Of the public names, and of the private ones that the package uses."""
    parts = [HEADER]
    for name, value in sorted(vars(_kernels).items()):
        is_own = getattr(value, "__module__", None) in ("pkc", _kernels.__name__)
        if is_own and inspect.isclass(value):
            if name.startswith("_") or name in (*vars(pkc), *vars(pkc.testing)):
                parts.append(_class(name, value))
        elif is_own:
            parts.append(_function(name, value))
        elif name == "__version__" or (name.startswith("_") and not name.startswith("__")):
            parts.append(f"{name}: {type(value).__name__ if isinstance(value, int | str) else 'Any'}")
    return "\n".join(parts) + "\n"


if __name__ == "__main__":
    PATH.write_text(stubs())
    subprocess.run([sys.executable, "-m", "ruff", "format", PATH], check=True)
