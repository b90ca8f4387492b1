"""Reads an earlier JSON report, for `pkc bench --compare`."""

import argparse
import json
import math
from dataclasses import fields
from pathlib import Path
from typing import Any

from pkc.bench.workloads import MODES, WORKLOADS, Cell
from pkc.contracts import FORMATS

FORMAT_VERSION = 1


def cell_of(result: dict[str, Any]) -> Cell:
    settings = {field.name: result[field.name] for field in fields(Cell)}
    settings["shape"] = tuple(settings["shape"])
    return Cell(**settings)


def _is_sound(cell: Cell, seconds: dict[str, Any]) -> bool:
    return (
        cell.op in WORKLOADS
        and cell.mode in MODES
        and cell.type in FORMATS
        and isinstance(cell.backend, str)
        and all(type(count) is int and count > 0 for count in (*cell.shape, cell.threads))
        and cell.exists
        and all(0 < seconds[name] < math.inf for name in ("pkc", *seconds))
    )


def read(path: str) -> dict[Cell, dict[str, Any]]:
    try:
        report = json.loads(Path(path).read_bytes())
        version = report["format_version"]
        if version != FORMAT_VERSION:
            raise argparse.ArgumentTypeError(f"{path!r} has format version {version!r}, and not {FORMAT_VERSION}")
        results = {cell_of(result): result for result in report["cells"]}
        for cell, result in results.items():
            if not _is_sound(cell, result["seconds"]):
                raise argparse.ArgumentTypeError(f"{path!r} has a cell that pkc bench does not write: {cell}")
    except (OSError, ValueError) as error:
        raise argparse.ArgumentTypeError(f"{path!r} could not be read as JSON: {error}") from None
    except (KeyError, TypeError):
        raise argparse.ArgumentTypeError(f"{path!r} is not a report of pkc bench") from None
    if not results:
        raise argparse.ArgumentTypeError(f"{path!r} has no cells")
    return results
