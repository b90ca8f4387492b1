"""Reads an earlier JSON report, for `pkc bench --compare`."""

import argparse
import json
import math
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from pkc.bench.measure import ARENA
from pkc.bench.workloads import MODES, WORKLOADS, Cell
from pkc.contracts import FORMATS
from pkc.terminal import BACKENDS

FORMAT_VERSION = 1
MOST_THREADS = 1024


@dataclass(frozen=True)
class Report:
    processor: str | None
    results: dict[Cell, dict[str, Any]]


def cell_of(result: dict[str, Any]) -> Cell:
    settings = {field.name: result[field.name] for field in fields(Cell)}
    settings["shape"] = tuple(settings["shape"])
    return Cell(**settings)


def _is_sound(cell: Cell, seconds: dict[str, Any]) -> bool:
    return (
        cell.op in WORKLOADS
        and cell.mode in MODES
        and cell.type in FORMATS
        and cell.backend in ("auto", *BACKENDS)
        and all(type(count) is int and count > 0 for count in (*cell.shape, cell.threads))
        and cell.threads <= MOST_THREADS
        and cell.exists
        and all(0 < seconds[name] < math.inf for name in ("pkc", *seconds))
    )


def read(path: str) -> Report:
    try:
        report = json.loads(Path(path).read_bytes())
        version = report["format_version"]
        if version != FORMAT_VERSION:
            raise argparse.ArgumentTypeError(f"{path!r} has format version {version!r}, and not {FORMAT_VERSION}")
        processor = report.get("machine", {}).get("cpu")
        results = {cell_of(result): result for result in report["cells"]}
        for cell, result in results.items():
            if not _is_sound(cell, result["seconds"]):
                raise argparse.ArgumentTypeError(f"{path!r} has a cell that pkc bench does not write: {cell}")
            # A report with one such figure has it from ONNX Runtime's arena.
            seconds = result["seconds"]
            if cell.mode == "fresh" and "onnxruntime" in seconds and ARENA not in seconds:
                seconds[ARENA] = seconds.pop("onnxruntime")
    except (OSError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"{path!r} could not be read as JSON: {error}") from None
    except (AttributeError, KeyError, TypeError):
        raise argparse.ArgumentTypeError(f"{path!r} is not a report of pkc bench") from None
    if not results:
        raise argparse.ArgumentTypeError(f"{path!r} has no cells")
    return Report(processor, results)
