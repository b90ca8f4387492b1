"""Stores the hashes and the exact float64 values that the contracts are checked against.

Users keep results, so a hash that exists may change only to correct a result that broke its contract.
Without --replace, this adds the hashes of new ops and refuses to change another.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))  # the checkout's contracts, on the installed kernels

from pkc.contracts import CONTRACTS, FORMATS, Runner, precise, stored, tester  # noqa: E402


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replace", action="store_true", help="also change hashes that exist")
    replace = parser.parse_args().replace
    folder = ROOT / "pkc" / "contracts"
    values: dict[str, Any] = precise.float64_values()
    np.savez_compressed(folder / stored.FLOAT64_VALUES, **values)

    hashes: dict[str, dict[str, str]] = {op: {} for op in CONTRACTS}
    problems = []
    for op in CONTRACTS:
        for name, format in FORMATS.items():
            (outcome,) = tester.check(op, [Runner("scalar", format)])
            hashes[op][name] = outcome.hash
            may_change = replace or op not in stored.hashes()
            failures = [f for f in outcome.failures if not (may_change and outcome.hash in f.what)]
            problems += [
                f"{op}, {name}: {failure.what}\n    {failure.reproduce.splitlines()[0]}" for failure in failures
            ]
    if problems:
        sys.exit("\n".join(problems))
    (folder / stored.HASHES).write_text(json.dumps({"format_version": 1, "hashes": hashes}, indent=1) + "\n")


if __name__ == "__main__":
    main()
