"""Writes the figures of README.md and docs/benchmarks.md from the reports in docs/benchmarks, and shrinks those."""

import functools
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

from pkc.bench.report import errors_of_loss, fastest_peer, speedup
from pkc.bench.workloads import WORKLOADS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "docs/benchmarks.md"]
KERNELS = {"core": "core kernels", "layers": "layers and functions", "products": "products and attention"}
REPORTS = {
    name: ROOT / f"docs/benchmarks/{name}.json"
    for name in (*KERNELS, "models", "tiny", "recurrent", "perception", "operators", "quantized", "generation")
}
WAYS = {"unpatched": "In the block", "patched": "Patched, in the block", "compiled": "Compiled, in the block"}
WAYS |= {"inductor": "Inductor", "onnxruntime": "ONNX Runtime"}

WORKS = {"prompt": "reading a prompt", "decode": "decoding one sequence"}
WORKS |= {"decode_2048": "decoding after 2,048 tokens", "decode_8": "decoding 8 at once"}

Cell = dict[str, Any]


def filled(page: str, parts: Mapping[str, Callable[[], str]]) -> str:
    """Replaces what stands between `<!-- generated: NAME -->` and `<!-- end -->`."""
    pattern = r"(?s)(<!-- generated: (\w+) -->).*?(<!-- end -->)"
    return re.sub(pattern, lambda match: f"{match[1]}\n\n{parts[match[2]]()}\n\n{match[3]}", page)


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)


def _report(name: str) -> Any:
    return json.loads(REPORTS[name].read_text())


def _cells(name: str) -> list[Cell]:
    return list(_report(name)["cells"])


def _ratio(value: float) -> str:
    return f"**{value:.2f}**" if round(value, 2) < 1 else f"{value:.2f}"


def _shape(cell: Cell) -> str:
    return " x ".join(f"{length:,}" for length in cell["shape"])


def _processor(*names: str) -> str:
    processors = {_report(name)["machine"]["cpu"] for name in names}
    if len(processors) != 1:
        raise ValueError(f"the reports {names} must be from one machine, got {sorted(processors)}")
    return str(processors.pop())


def _processors() -> str:
    tiny = min(cell["ratios"]["unpatched"] for cell in _cells("tiny"))
    return (
        f"All ran on {_processor(*REPORTS)}, with `{_report('core')['machine']['backends'][-1]}`. "
        f"The rows of models leave out the recurrent ones, and a tiny one that runs at {_ratio(tiny)} in the block. "
        "The kernels leave out seeded `dropout`, whose peers spend most of their time on random numbers."
    )


def _machine() -> str:
    machine = _report("core")["machine"]
    peers = {peer: version for name in KERNELS for peer, version in _report(name)["peers"].items()}
    rows = [
        ["Processor", _processor(*KERNELS)],
        ["Cores", str(machine["threads"])],
        ["Backend", machine["backends"][-1]],
        ["Build", f"pkc {machine['pkc']}, {machine['compiler']}, Python {machine['python']}, {machine['system']}"],
        ["Peers", ", ".join(f"{peer} {version}" for peer, version in peers.items())],
    ]
    return table(["Setting", "Value"], rows)


def _ratios() -> dict[str, list[float]]:
    """No peer has a fast generator, so seeded dropout would lift a mean a good deal."""
    groups = {
        "models in the block, against PyTorch": [cell["ratios"]["unpatched"] for cell in _cells("models")],
        "the same after `patch`": [cell["ratios"]["patched"] for cell in _cells("models")],
        "the same with `torch.compile` and no `patch`": [cell["ratios"]["compiled"] for cell in _cells("models")],
        "models of images and sound in the block, against PyTorch": [
            cell["ratios"]["unpatched"] for cell in _cells("perception")
        ],
    }
    for name, title in KERNELS.items():
        cells = [cell for cell in _cells(name) if fastest_peer(cell) and not WORKLOADS[cell["op"]].random]
        groups[f"{title}, against the fastest peer"] = list(map(speedup, cells))
    return groups


def _summary() -> str:
    rows = []
    for title, ratios in _ratios().items():
        slower = sum(round(ratio, 2) < 1 for ratio in ratios)
        figures = map(_ratio, (geometric_mean(ratios), min(ratios), max(ratios)))
        rows.append([title, *figures, str(len(ratios)), str(slower)])
    head = ["Speed-up of", "Geometric mean", "Worst", "Best", "Cases", "Slower cases"]
    return f"{table(head, rows)}\n\n{_processors()}"


def _headline() -> str:
    groups = {
        f"{title}, against llama.cpp": [cell["ratio"] for cell in _cells("generation") if cell["work"] == work]
        for work, title in WORKS.items()
    }
    rows = [
        [title, _ratio(geometric_mean(ratios)), _ratio(min(ratios))] for title, ratios in (groups | _ratios()).items()
    ]
    quantized = list(map(speedup, _cells("quantized")))
    rows.append(
        [
            "quantised products, against the faster of llama.cpp and ONNX Runtime",
            _ratio(geometric_mean(quantized)),
            _ratio(min(quantized)),
        ]
    )
    return f"{table(['Speed-up of', 'Geometric mean', 'Worst case'], rows)}\n\n{_processors()}"


def _limit(cell: Cell) -> float:
    """The seconds that the bare arithmetic or the bare traffic of this call takes."""
    seconds = cell["seconds"]
    if "peak" in seconds:
        return float(max(seconds["peak"], seconds["read"]))
    if "read" in seconds:
        return float(WORKLOADS[cell["op"]].moved * seconds["read"])
    return float(cell["least_traffic"] * seconds["copy"])


def _kernels(name: str) -> str:
    rows = []
    notes = {f"{peer} was not timed: {why}." for peer, why in _report(name)["missing_peers"].items()}
    for cell in _cells(name):
        own, peer = cell["seconds"]["pkc"], fastest_peer(cell)
        time = f"{own * 1e6:,.{1 if own < 1e-4 else 0}f}"
        race = [peer, _ratio(speedup(cell))] if peer else ["none", ""]
        rows.append([f"`{cell['op']}`", _shape(cell), time, f"{_limit(cell) / own:.0%}", *race, errors_of_loss(cell)])
        absent = [peer for peer, why in cell["absent"].items() if why != "not offered"]
        notes |= {f"{peer} failed or disagreed on `{cell['op']}` at {_shape(cell)}." for peer in absent}
    head = ["Op", "Shape", "pkc, microseconds", "Of the limit", "Fastest peer", "Speed-up", "Error, pkc / peer"]
    return "\n\n".join([table(head, rows), *sorted(notes)])


def _models(*names: str) -> str:
    cells = [cell for name in names for cell in _cells(name)]
    measured = [way for way in ("patched", "compiled") if all(way in cell["peak_bytes"] for cell in cells)]
    measured = measured or ["unpatched"]
    ways = [way for way in WAYS if any(way in cell["ratios"] for cell in cells)]
    rows = []
    for cell in cells:
        ratios = [_ratio(cell["ratios"][way]) if way in cell["ratios"] else "" for way in ways]
        time = f"{cell['seconds']['stock'] * 1e3:,.0f}"
        memory = " / ".join(f"{cell['peak_bytes'][way] / cell['peak_bytes']['stock']:.0%}" for way in measured)
        rows.append([f"`{cell['case']}`", str(cell["threads"]), time, *ratios, memory])
    return table(
        ["Case", "Threads", "PyTorch, ms", *(WAYS[way] for way in ways), f"Peak memory, {' / '.join(measured)}"], rows
    )


def _quantized(name: str) -> str:
    """Each entry has a figure for every count of threads."""
    lines: dict[tuple[str, str], dict[Any, list[str]]] = {}
    for cell in _cells(name):
        rows, *weight = cell["shape"]
        if cell["absent"] or "ggml" not in cell["seconds"]:
            raise ValueError(f"{cell['op']} at {_shape(cell)} lacks a peer: {cell['absent'] or 'ggml'}")
        line = lines.setdefault((WORKLOADS[cell["op"]].format, _shape({"shape": weight})), {})
        line.setdefault(rows, []).append(_ratio(speedup(cell)))
        if rows == 1:
            line.setdefault("read", []).append(f"{cell['seconds']['read'] / cell['seconds']['pkc']:.0%}")
    body = [[*key, *(" / ".join(line[column]) for column in ("read", 1, 8, 256))] for key, line in lines.items()]
    peers = " and ".join(f"{peer} {version}" for peer, version in _report(name)["peers"].items())
    head = ["Format", "Inputs x outputs", "1 row, of a read", "1 row", "8 rows", "256 rows"]
    return f"{table(head, body)}\n\nThe peers are {peers}."


def _generation(name: str) -> str:
    lines: dict[tuple[str, str, int], list[str]] = {}
    for cell in _cells(name):
        line = lines.setdefault((cell["model"].upper(), cell["mix"], cell["threads"]), [])
        line.append(f"{_ratio(cell['ratio'])} ({cell['pkc']:,.0f})")
    rows = [[model, mix, str(threads), *line] for (model, mix, threads), line in lines.items()]
    return table(["Model", "Format", "Threads", *map(str.capitalize, WORKS.values())], rows)


def _starts() -> str:
    rows = []
    for start in _report("generation")["starts"]:
        both = start["pkc"], start["llama.cpp"]
        seconds = " / ".join(f"{each['seconds']:.1f}" for each in both)
        peaks = " / ".join(f"{each['peak_bytes'] / 1e6:,.0f}" for each in both)
        rows.append([start["model"].upper(), start["mix"], f"{start['file_bytes'] / 1e6:,.0f}", seconds, peaks])
    return table(["Model", "Format", "File, MB", "Seconds to the first token", "Peak memory, MB"], rows)


def _speculation() -> str:
    rows = [
        [f"`{cell['task']}`", str(cell["threads"]), f"{cell['plain']:.0f}", _ratio(cell["guessing"] / cell["plain"])]
        for cell in _report("generation")["speculation"]
    ]
    return table(["Task", "Threads", "Tokens a second without it", "Speed-up"], rows)


def _operators(name: str) -> str:
    cells = _cells(name)
    groups: dict[str, list[str]] = {}
    for cell in cells:
        if cell["times"] > 3:
            title = "over 30" if cell["times"] > 30 else "10 to 30" if cell["times"] > 10 else "3 to 10"
            groups.setdefault(title, []).append(f"`{cell['call']}`" + " backward" * (cell["pass"] == "backward"))
    slow = sum(map(len, groups.values()))
    typical = median(cell["times"] for cell in cells)
    summary = (
        f"The median of {len(cells)} passes takes {typical:.1f} times PyTorch's time, and these {slow} over 3 times:"
    )
    return f"{summary}\n\n" + table(
        ["Times as long", "Calls"], [[title, ", ".join(calls)] for title, calls in groups.items()]
    )


PARTS: dict[str, Callable[[], str]] = {
    "headline": _headline,
    "summary": _summary,
    "machine": _machine,
    "generation": functools.partial(_generation, "generation"),
    "starts": _starts,
    "speculation": _speculation,
    "models": lambda: _models("models", "tiny"),
    "quantized": functools.partial(_quantized, "quantized"),
    "recurrent": functools.partial(_models, "recurrent"),
    "perception": functools.partial(_models, "perception"),
    "operators": functools.partial(_operators, "operators"),
    **{name: functools.partial(_kernels, name) for name in KERNELS},
}


def _shrunk(path: Path) -> str:
    """With four digits, one line a cell, and without the expressions that were timed. `--compare` still reads it."""
    report = json.loads(path.read_text(), parse_float=lambda text: float(f"{float(text):.4g}"))
    cells = [json.dumps({key: cell[key] for key in cell if key != "timed"}) for cell in report.pop("cells")]
    return json.dumps(report).removesuffix("}") + ', "cells": [\n' + ",\n".join(cells) + "\n]}\n"


if __name__ == "__main__":
    for path in REPORTS.values():
        path.write_text(_shrunk(path))
    for path in PAGES:
        path.write_text(filled(path.read_text(), PARTS))
