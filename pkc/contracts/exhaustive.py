"""Every float32 input of each function of one argument: the bound, the order, and equal bits on every backend."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import pkc
from pkc.contracts import functions
from pkc.contracts.formats import Array

BLOCK = 2**22  # inputs that go to a backend at once
BLOCKS = range(2**32 // BLOCK)
_PIECE = 2**15  # which keeps the reference in the cache


# ---- References in float64, which reaches far past float32's tail. Unlike the contracts', they are written for speed.


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp((-x).clip(-200, 200)))


def _gelu(x: Array) -> Any:
    """A piece is so narrow that a cubic follows the logarithm of Phi to 1e-10."""
    held = x.clip(-20, 20)
    middle = float(np.nan_to_num(held[len(x) // 2 if np.isfinite(x[len(x) // 2]) else 0]))
    nodes = np.array([-1, -0.4, 0.4, 1]) * (abs(middle) + 1) * _PIECE * 2.0**-24
    logs = [math.log(math.erfc(-(middle + node) / math.sqrt(2)) / 2) for node in nodes]
    cubic = np.linalg.solve(np.vander(nodes), logs)
    return np.maximum(x, -20) * np.exp(np.polyval(cubic, held - middle))


def _by_pieces(op: str) -> Callable[[Array], Any]:
    """For an odd function that NumPy lacks. A piece is so narrow that a quartic follows f(x) / x to 1e-11."""
    exact = functools.partial(functions.exact, op, np)

    def reference(x: Array) -> Any:
        first, last = x[0], x[-1]
        if not abs(first) < (8 if op == "erf" else 1.001):
            return np.where(np.isnan(x), x, exact(x[:1]) if op == "erfinv" else np.sign(x))
        if op == "erfinv" and abs(last) > 0.75:  # too near its pole
            return exact(x)
        nodes = np.linspace(first, last, 6)[1:]
        return x * np.polynomial.Polynomial.fit(nodes, exact(nodes) / nodes, 4)(x)

    return reference


def _tanh_form(x: Array) -> Any:
    held = x.clip(-20, 20)
    return math.sqrt(8 / math.pi) * held * (1 + 0.044715 * held * held)


@dataclass(frozen=True)
class Function:
    op: str
    bound: float
    exact: Callable[[Array], Any]
    arguments: tuple[str, ...] = ()
    allowance: Callable[[Array], Any] = lambda x: 0  # ULP that the bound adds, and the sweep takes off
    rises_from: float = math.inf  # it never decreases from here on
    range: tuple[float, float] = (-math.inf, math.inf)

    def __call__(self, x: Any, **options: Any) -> Any:
        return getattr(pkc, self.op)(x, *self.arguments, **options)


FUNCTIONS = {
    "sigmoid": Function("sigmoid", 2.5, _sigmoid, rises_from=-math.inf, range=(0, 1)),
    "silu": Function("silu", 3.5, lambda x: np.maximum(x, -200) * _sigmoid(x), rises_from=0, range=(-0.279, math.inf)),
    "gelu": Function("gelu", 8, _gelu),
    "gelu, tanh form": Function(
        "gelu",
        8,
        lambda x: np.maximum(x, -20) * _sigmoid(_tanh_form(x)),
        ("tanh",),
        lambda x: 4 * np.fmax(-_tanh_form(x), 0),
    ),
} | {
    op: Function(
        op,
        bound,
        _by_pieces(op) if op in ("erf", "erfinv") else functools.partial(functions.exact, op, np),
        range=(-1, 1) if op in ("tanh", "sin", "cos", "erf") else (-math.inf, math.inf),
    )
    for op, bound in functions.BOUNDS.items()
    if op != "pow"
}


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
            function = FUNCTIONS[self.op]
            arguments = [
                f"np.float32(float.fromhex({float(x[wrong.argmax()]).hex()!r}))",
                *map(repr, function.arguments),
            ]
            self.failures.append(f"{what}: pkc.{function.op}({', '.join(arguments)})")


def _errors(function: Function, x: Array, y: Array) -> Array:
    wide = x.astype(np.float64)
    exact = function.exact(wide)
    ulp = np.maximum((exact.view(np.uint64) & np.uint64(0x7FF << 52)).view(np.float64) * 2.0**-23, 2.0**-149)
    errors = abs(y - exact) / ulp - function.allowance(wide)
    if not np.isfinite(errors).all():
        errors[(np.isinf(y) & (y == exact.astype(np.float32))) | (np.isnan(y) & np.isnan(exact))] = 0
    return np.asarray(errors)


def sweep(name: str, backends: Sequence[str], blocks: Iterable[int] = BLOCKS) -> Sweep:
    function = FUNCTIONS[name]
    result = Sweep(name, function.bound)
    for block in blocks:
        # One input more, so that the order is checked from block to block.
        x = (np.arange(BLOCK + 1, dtype=np.uint32) + np.uint32(block * BLOCK)).view(np.float32)
        y, *others = (function(x, backend=backend) for backend in backends)
        with np.errstate(all="ignore"):
            for backend, other in zip(backends[1:], others, strict=True):
                if (differs := y.view(np.uint32) != other.view(np.uint32)).any():
                    result.fail(f"{backend} differs from {backends[0]}", x, differs & ~(np.isnan(y) & np.isnan(other)))
            if x[0] >= function.rises_from and not (function.rises_from == 0 and np.signbit(x[0])):
                result.fail("decreases", x, y[1:] > y[:-1] if np.signbit(x[0]) else y[1:] < y[:-1])
            result.fail("out of range", x, (y < function.range[0]) | (y > function.range[1]))
            for start in range(0, BLOCK, _PIECE):
                piece = slice(start, start + _PIECE)
                errors = _errors(function, x[piece], y[piece])
                if not errors.max() <= result.worst_error:
                    result.fail("beyond the bound", x[piece], ~(errors <= result.bound))
                    result.worst_error = float(np.fmax.reduce(errors, initial=result.worst_error))
                    result.worst_input = float(x[piece][errors.argmax()]).hex()
        result.inputs += BLOCK
    return result
