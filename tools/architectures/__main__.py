"""Checks every causal language model of transformers, or those named, and stores the results.

PYTHONPATH=tools python -m architectures [NAME ...]

The block runs the architectures that are stored, and the manual shows the results. The status is 1 if any differs.
"""

import argparse
import json
import sys
import warnings
from pathlib import Path

import transformers
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

from architectures import sweep
from pkc.torch.models.architectures import limits

STORED = Path(__file__).parents[2] / "pkc/torch/models/architectures/checked.json"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=sweep.NAMES, metavar="NAME")
    names = parser.parse_args().names
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity_error()
    limits.checked_classes().update(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.values())  # or new ones would be refused
    results = {name: each for name, each in json.loads(STORED.read_text()).items() if name in sweep.NAMES}
    for name in names:
        results[name] = sweep.result_of(name)
        print(name, results[name]["result"], results[name].get("cause", ""), flush=True)
    if any(results[name]["result"] == "differs" for name in names):
        return 1
    lines = [f" {json.dumps(name)}: {json.dumps(results[name])}" for name in sorted(results)]
    STORED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    return 0


if __name__ == "__main__":
    sys.exit(main())
