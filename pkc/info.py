"""Show the backends here, why any is missing, and the hardware and build."""

import argparse
import json
import platform
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

import pkc
from pkc import _kernels
from pkc.terminal import table


def _processor() -> str:
    if sys.platform == "darwin":
        return subprocess.check_output(["sysctl", "-n", "machdep.cpu.brand_string"], text=True).strip()
    fields = dict(re.findall(r"(?m)^(.+?)\s*: (.*)$", Path("/proc/cpuinfo").read_text()))
    model = ", ".join(f"{key} {fields[key]}" for key in ("cpu family", "model", "CPU part") if key in fields)
    return f"{fields.get('model name', platform.machine())} ({model})"


def machine() -> dict[str, Any]:
    return {
        "pkc": pkc.__version__,
        "backends": list(pkc.backends()),
        "cpu": _processor(),
        "threads": pkc.get_num_threads(),
        **_kernels._describe(),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "numpy": np.__version__,
    }


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print only a JSON report")


def run(options: argparse.Namespace) -> int:
    facts = machine()
    if options.json:
        print(json.dumps({"format_version": 1, "machine": facts}, indent=1))
        return 0
    rows = []
    for name, value in facts.items():
        if name == "missing":
            rows += [[f"{backend} is missing", why] for backend, why in value.items()]
        else:
            rows.append([name.replace("_", " "), ", ".join(value) if name == "backends" else str(value or "none")])
    print(table(rows))
    return 0
