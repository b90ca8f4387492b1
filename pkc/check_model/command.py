"""Run a transformers model without pkc (stock) and with it, and count the outputs that change with how it is run."""

import argparse
import contextlib
import json
import sys
from typing import Any

from pkc import info
from pkc.terminal import BACKENDS, require, table

CHANGES = {
    "batch": "the batch",
    "padding": "padding on the right",
    "left_padding": "padding on the left",
    "decoding": "decoding with a cache",
    "threads": "the thread count",
}
SPEEDS = {"pass": "a pass over the batch", "token": "a decoded token"}


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a name on the Hugging Face Hub, a folder, or a GGUF file")
    parser.add_argument("--json", action="store_true", help="print only a JSON report")
    types = ["auto", "float32", "bfloat16", "float16"]
    parser.add_argument("--type", type=str.lower, choices=types, default="auto", help="by default, the checkpoint's")
    parser.add_argument("--backend", type=str.lower, choices=["auto", *BACKENDS], default="auto")


def _count(found: dict[str, int]) -> str:
    return f"{found['changed']:,} of {found['of']:,}"


def _text(report: dict[str, Any]) -> str:
    stock, ours = report["stock"], report["reproducible"]
    rows = [["Outputs that change with", "stock", "reproducible"]]
    rows += [
        [f"  {CHANGES[name]}", _count(found), _count(ours["changes"][name])] for name, found in stock["changes"].items()
    ]
    rows.append(["Milliseconds, unpatched, for", "", ""])
    for name, seconds in stock["seconds"].items():
        own = ours["seconds"][name]
        rows.append(
            [f"  {SPEEDS[name]}", f"{seconds * 1e3:.1f}", f"{own * 1e3:.1f} ({seconds / own:.2f} times as fast)"]
        )
    lines = [f"{report['model']}: {report['class']} in {report['type']}", "", table(rows), "", *report["notes"]]
    for name, found in ours["changes"].items():
        if found["changed"]:
            lines.append(f"With {CHANGES[name]}, the first module whose output changes is {found['first_module']}.")
    if report["refused"]:
        lines.append(f"Refused, and then run with no promise: {', '.join(report['refused'])}")
        lines.append("So the fingerprint may differ on another machine.")
    else:
        lines.append("Refused operators: none")
    versions = ", ".join(f"{name} {version}" for name, version in report["versions"].items())
    return "\n".join([*lines, f"Fingerprint: {report['fingerprint']} (with {versions})"])


def run(options: argparse.Namespace) -> int:
    require([options.backend])
    try:
        from pkc.check_model import checks, subject
    except ModuleNotFoundError as error:
        print(f"pkc: check-model needs {error.name}: install pkc with its `language` extra", file=sys.stderr)
        return 2
    try:
        with contextlib.redirect_stdout(sys.stderr):  # so that nothing else gets into the JSON
            report = checks.report_on(options.model, options.type, options.backend)
    except subject.ModelError as error:
        print(f"pkc: {error}", file=sys.stderr)
        return 2
    print(
        json.dumps({"format_version": 1, "machine": info.machine(), **report}, indent=1)
        if options.json
        else _text(report)
    )
    return 0 if report["passed"] else 1
