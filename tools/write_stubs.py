"""Writes the stubs of what a type checker cannot read: the installed bindings, and the functions made from records."""

import inspect
import subprocess
import sys
from pathlib import Path
from typing import Any

import pkc
from pkc import _kernels
from pkc.records import FUNCTIONS

PACKAGE = Path(__file__).parents[1] / "pkc"
HEADER = """\
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

ArrayLike: TypeAlias = Any
Axes: TypeAlias = int | Sequence[int] | None
Steps: TypeAlias = int | Sequence[int]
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
        if member in ("__call__", "__getitem__"):
            lines.append(f"def {member}(self, *arguments: Any, **keywords: Any) -> Any: ...")
        elif not member.startswith("_") or member == "_panels":
            lines.append(_function(member, value) if callable(value) else f"{member}: Any")
    return "\n    ".join([f"class {name}:", *lines])


def _bindings() -> str:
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


def _elementary(imports: str, signature: str) -> str:
    return "\n".join(
        [imports, f"__all__ = {sorted(FUNCTIONS)}", *[f"def {name}{signature}: ..." for name in FUNCTIONS]]
    )


def stubs() -> dict[Path, str]:
    of_tensors = "(input: Tensor, *, out: Tensor | None = None) -> Tensor"
    return {
        PACKAGE / "_kernels.pyi": _bindings(),
        PACKAGE / "torch/ops/elementary.pyi": _elementary("from torch import Tensor\n", of_tensors),
        PACKAGE / "jax/elementary.pyi": _elementary("from typing import Any\n", "(x: Any) -> Any"),
    }


if __name__ == "__main__":
    for path, text in stubs().items():
        path.write_text(f"# Written by tools/write_stubs.py.\n{text}")
        subprocess.run([sys.executable, "-m", "ruff", "format", "--quiet", path], check=True)
