"""What is committed beside the contracts: each op's hashes, and exact values for float64 from mpmath."""

import functools
import json
from importlib.resources import files

import numpy as np

from pkc.contracts.formats import Array

HASHES, FLOAT64_VALUES = "hashes.json", "float64_values.npz"
LARGEST_STORED_CASE = 140  # elements


@functools.cache
def hashes() -> dict[str, dict[str, str]]:
    """By op and type."""
    return dict(json.loads(files(__package__).joinpath(HASHES).read_text())["hashes"])


@functools.cache
def float64_values() -> dict[str, Array]:
    """By "op/case/result": the exact value's nearest float64, the rest of it in ULP, and the error allowed in ULP."""
    with files(__package__).joinpath(FLOAT64_VALUES).open("rb") as file, np.load(file) as stored:
        return dict(stored)
