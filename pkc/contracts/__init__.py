"""Each op's contract, as data: its inputs, its exact reference with the error allowed, and its named invariants."""

from typing import Any

import numpy as np

from pkc.contracts import activations, bias, cross_entropy, dropout, softmax, token_logprobs
from pkc.contracts.draws import Draws
from pkc.contracts.formats import FORMATS
from pkc.contracts.model import Case, Runner

__all__ = ["CONTRACTS", "FORMATS", "Draws", "Runner", "arguments", "cases", "invariant_holds"]

CONTRACTS = {
    contract.op: contract
    for family in (dropout, activations, bias, softmax, cross_entropy, token_logprobs)
    for contract in family.CONTRACTS
}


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
