"""What a contract is."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import pkc
from pkc.contracts.draws import Draws
from pkc.contracts.formats import Array, Format, decode

# The ops that only pkc's own layers call.
PRIVATE = ("_rotate", "_lstm_cell", "_ctc_paths", "_fused_arithmetic", "_matmul_by_values", "_linear_by_values")
# Those of quantised weights, which a program reaches through a QuantizedWeight.
QUANTIZED = ("quantize", "dequantize", "quantized_linear", "quantized_linear_backward")


def path_of(op: str) -> str:
    """Of its function, within pkc."""
    if op in QUANTIZED:
        return f"contracts.quantized_calls.{op}"
    return f"_kernels.{op}" if op in PRIVATE else op


def function_of(op: str) -> Any:
    return operator.attrgetter(path_of(op))(pkc)


@dataclass(frozen=True)
class Case:
    """Arguments of one call. Its float64 arrays are passed in the format under test."""

    arguments: dict[str, Any]
    random: bool = False  # random rows have a tighter bound than others

    @property
    def size(self) -> int:
        return max(np.size(value) for value in self.arguments.values())


@dataclass(frozen=True)
class Maths:
    """The arithmetic of a reference: `lift` makes its numbers from float64, and `library` has its functions."""

    lift: Callable[[Any], Any] = lambda values: np.asarray(values, np.float64)
    library: Any = np


@dataclass(frozen=True)
class Setting:
    """All that a reference knows besides the arguments."""

    format: Format
    maths: Maths = field(default_factory=Maths)
    random: bool = False

    def ulp(self, values: Any) -> Array:
        return self.format.computing.ulp(values)

    def sum_error(self, size: Any) -> Array:
        """What a sum may add to its terms' own errors, given the sum of their sizes."""
        return np.asarray(size, np.float64) * 2.0 ** (3 - self.format.computing.precision)


@dataclass(frozen=True)
class Expected:
    """One result: its exact value, and the error allowed before it is rounded to its type. None demands its bits."""

    value: Any
    error: Any = None
    type: str | None = None  # the data's, unless given


@dataclass(frozen=True)
class Runner:
    """Calls ops on one backend and format. `send` and `fetch` move arrays to and from where the backend wants them."""

    backend: str
    format: Format
    send: Callable[[Any], Any] = lambda array: array
    fetch: Callable[[Any], Any] = lambda array: array

    def prepare(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        return self.send(self.format.encode(value) if value.dtype == np.float64 else value.copy())

    def results(self, op: str, *positional: Any, **named: Any) -> list[Any]:
        arguments = {name: self.prepare(value) for name, value in named.items()}
        returned = function_of(op)(*map(self.prepare, positional), **arguments, backend=self.backend)
        return [self.fetch(result) for result in (returned if isinstance(returned, tuple) else [returned])]

    def __call__(self, op: str, *positional: Any, **named: Any) -> Any:
        """The result, or a list of several, in float64."""
        values = [decode(result) for result in self.results(op, *positional, **named)]
        return values[0] if len(values) == 1 else values


Invariant = Callable[[Runner, Draws], Any]  # gives truth values, all of which must hold


@dataclass(frozen=True)
class Contract:
    op: str
    bound: str
    cases: Callable[[Draws], Iterator[Case]]
    reference: Callable[..., Sequence[Expected]]  # of a Setting and a case's arguments
    invariants: Mapping[str, Invariant] = field(default_factory=dict)


def size_of(values: Any) -> Array:
    return np.asarray(np.abs(np.asarray(values, np.float64)))
