"""Every float32 input of sigmoid and SiLU: the bound, the order, and equal bits on every backend."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

import pkc
from pkc.contracts.formats import Array

BOUNDS = {"sigmoid": 2.5, "silu": 3.5}
BLOCK = 2**22  # inputs that go to a backend at once
BLOCKS = range(2**32 // BLOCK)
_PIECE = 2**14  # which keeps the reference in the cache


@dataclass
class Sweep:
    op: str
    bound: float
    inputs: int = 0
    worst_error: float = 0.0
    worst_input: str = ""
    failures: list[str] = field(default_factory=list)

    def fail(self, what: str, x: Array, wrong: Array) -> None:
        if wrong.any() and len(self.failures) < 5:
            value = float(x[wrong.argmax()]).hex()
            self.failures.append(f"{what}: pkc.{self.op}(np.float32(float.fromhex({value!r})))")


def _errors(op: str, x: Array, y: Array) -> Array:
    """Written for speed, apart from the contracts' references. float64 reaches far past float32's tail."""
    held = np.maximum(x, np.float32(-200)).astype(np.float64)
    exact = (1 if op == "sigmoid" else held) / (1 + np.exp(np.minimum(-held, 200).clip(-200)))
    ulp = np.maximum((exact.view(np.uint64) & np.uint64(0x7FF << 52)).view(np.float64) * 2.0**-23, 2.0**-149)
    return np.where((y == exact) | (np.isnan(y) & np.isnan(x)), 0, abs(y - exact) / ulp)


def sweep(op: str, backends: Sequence[str], blocks: Iterable[int] = BLOCKS) -> Sweep:
    result = Sweep(op, BOUNDS[op])
    for block in blocks:
        # One input more, so that the order is checked from block to block.
        x = (np.arange(BLOCK + 1, dtype=np.uint32) + np.uint32(block * BLOCK)).view(np.float32)
        y, *others = (getattr(pkc, op)(x, backend=backend) for backend in backends)
        with np.errstate(all="ignore"):
            for backend, other in zip(backends[1:], others, strict=True):
                differs = (y.view(np.uint32) != other.view(np.uint32)) & ~(np.isnan(y) & np.isnan(other))
                result.fail(f"{backend} differs from {backends[0]}", x, differs)
            if not np.signbit(x[0]):
                result.fail("decreases", x, y[1:] < y[:-1])
            elif op == "sigmoid":
                result.fail("decreases", x, y[1:] > y[:-1])
            result.fail("out of range", x, (y < 0) | (y > 1) if op == "sigmoid" else y <= -0.279)
            for start in range(0, BLOCK, _PIECE):
                piece = slice(start, start + _PIECE)
                errors = _errors(op, x[piece], y[piece])
                result.fail("beyond the bound", x[piece], ~(errors <= result.bound))
                if errors.max() > result.worst_error:
                    result.worst_error, result.worst_input = float(errors.max()), float(x[piece][errors.argmax()]).hex()
        result.inputs += BLOCK
    return result
