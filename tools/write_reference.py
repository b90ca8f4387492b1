"""A hook of MkDocs, which fills the manual's generated parts at each build."""

import collections
import contextlib
import io
import re
from typing import Any

import torch
import write_benchmarks
from write_benchmarks import filled, table

from pkc import cli
from pkc.contracts import CONTRACTS, PRIVATE
from pkc.torch.block.names import stem
from pkc.torch.block.table import Kind, classify

# An operator stands under the first of these that one of its forms has.
CLASSES = {
    "Replaced by pkc": {Kind.REPLACED, Kind.LAYER},
    "Checked, then run by PyTorch or by pkc": {Kind.GUARDED},
    "Exact in PyTorch": {Kind.EXACT},
    "Refused for floats": {Kind.REFUSED},
    "Made of other operators": {Kind.COMPOSED, Kind.REDIRECTED, Kind.SPLIT},
}


def _bounds() -> str:
    public = [op for op in CONTRACTS if op not in PRIVATE]
    return table(["Op", "Bound"], [[f"[`{op}`][pkc.{op}]", CONTRACTS[op].bound] for op in public])


def _operators() -> str:
    kinds = collections.defaultdict(set)
    for name, key, kind in classify("CPU"):
        if key == "CPU" and name.startswith("aten::"):
            kinds[stem(name)].add(kind)
    parts = [f"These are the operators of PyTorch {torch.__version__}, for dense tensors on a CPU."]
    for title, members in CLASSES.items():
        names = sorted(name for name in kinds if kinds[name] & members)
        parts += [f"### {title}", ", ".join(f"`{name}`" for name in names)]
        for name in names:
            del kinds[name]
    return "\n\n".join(parts)


def _help(*command: str) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        cli.main([*command, "--help"])
    return text.getvalue()


def _commands() -> str:
    names = re.findall(r"\{(.*?)\}", _help())[0].split(",")
    return "\n\n".join(f"### pkc {name}\n\n```text\n{_help(name)}```" for name in names)


def on_page_markdown(markdown: str, **_: Any) -> str:
    return filled(markdown, write_benchmarks.PARTS | {"bounds": _bounds, "operators": _operators, "help": _commands})
