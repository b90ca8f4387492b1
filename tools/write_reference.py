"""A hook of MkDocs, which fills the manual's generated parts at each build."""

import collections
import contextlib
import io
import json
import re
from typing import Any

import torch
import write_benchmarks
from write_benchmarks import filled, table

from pkc import cli
from pkc.contracts import CONTRACTS, PRIVATE
from pkc.torch.block.names import stem
from pkc.torch.block.table import Kind, classify
from pkc.torch.models.architectures.limits import CHECKED

# An operator stands under the first of these that one of its forms has.
CLASSES = {
    "Replaced by pkc": {Kind.REPLACED, Kind.LAYER},
    "Checked, then run by PyTorch or by pkc": {Kind.GUARDED},
    "Exact in PyTorch": {Kind.EXACT},
    "Refused for floats": {Kind.REFUSED},
    "Made of other operators": {Kind.COMPOSED, Kind.REDIRECTED, Kind.SPLIT},
}
DESCRIBED_BY = {"dequantize": "QuantizedWeight", "quantized_linear": "linear", "quantized_linear_backward": "matmul"}


def _bounds() -> str:
    public = [op for op in CONTRACTS if op not in PRIVATE]
    rows = [[f"[`{op}`][pkc.{DESCRIBED_BY.get(op, op)}]", CONTRACTS[op].bound] for op in public]
    return table(["Op", "Bound"], rows)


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


def _architectures() -> str:
    results = json.loads(CHECKED.read_text())
    counts = collections.Counter(each["result"] for each in results.values())
    built = counts["invariant"] + counts["refused"]
    summary = (
        f"Of the {built} that can be built, {counts['invariant']} are invariant, or {counts['invariant'] / built:.0%}."
    )
    ordered = sorted(results.items(), key=lambda item: item[1]["result"] == "invariant")
    rows = [[f"`{name}`", each["result"], each.get("cause", "")] for name, each in ordered]
    return f"{summary}\n\n{table(['Architecture', 'Result', 'Cause'], rows)}"


def _help(*command: str) -> str:
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        cli.main([*command, "--help"])
    return text.getvalue()


def _commands() -> str:
    names = re.findall(r"\{(.*?)\}", _help())[0].split(",")
    return "\n\n".join(f"### pkc {name}\n\n```text\n{_help(name)}```" for name in names)


def on_page_markdown(markdown: str, **_: Any) -> str:
    parts = {"bounds": _bounds, "operators": _operators, "architectures": _architectures, "help": _commands}
    return filled(markdown, write_benchmarks.PARTS | parts)
