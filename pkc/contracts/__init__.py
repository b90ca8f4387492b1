"""Each op's contract, as data: its inputs, its exact reference with the error allowed, and its named invariants.

Each family of ops has a module of its name, with its `CONTRACTS` and the `WORKLOADS` that the benchmark times.
"""

import importlib
from typing import Any

import numpy as np

from pkc._kernels import _FAMILIES
from pkc.contracts.draws import Draws
from pkc.contracts.formats import FORMATS
from pkc.contracts.model import PRIVATE, QUANTIZED, Case, Contract, Runner, function_of
from pkc.contracts.workload import Workload

__all__ = [
    "CONTRACTS",
    "FORMATS",
    "PRIVATE",
    "QUANTIZED",
    "WORKLOADS",
    "Draws",
    "Runner",
    "arguments",
    "cases",
    "function_of",
    "invariant_holds",
]

# Shards have no contract of their own: they must give the bits of the whole row.
_MODULES = [importlib.import_module(f"{__name__}.{family}") for family in _FAMILIES if family != "shards"]
CONTRACTS: dict[str, Contract] = {contract.op: contract for module in _MODULES for contract in module.CONTRACTS}
WORKLOADS: dict[str, Workload] = {name: each for module in _MODULES for name, each in module.WORKLOADS.items()}


def cases(op: str, type: str, seed: int = 0) -> list[Case]:
    """Seed 0 gives the cases whose results are hashed."""
    with np.errstate(all="ignore"):
        return list(CONTRACTS[op].cases(Draws(FORMATS[type], seed)))


def arguments(op: str, type: str, case: int) -> dict[str, Any]:
    """One case, ready to pass to its op."""
    runner = Runner("auto", FORMATS[type])
    return {name: runner.prepare(value) for name, value in cases(op, type)[case].arguments.items()}


def invariant_holds(op: str, name: str, runner: Runner) -> bool:
    with np.errstate(all="ignore"):
        return bool(np.all(CONTRACTS[op].invariants[name](runner, Draws(runner.format))))
