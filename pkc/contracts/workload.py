"""How `pkc bench` times an op, as source text: it runs with no wrapper, and the report records it as it ran."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Axes:
    """The arrays of an op that multiplies, by a letter for each axis. A cell's shape gives each letter's length."""

    letters: str
    of: Mapping[str, str]  # each input, and `out`; an axis that is a digit has that length
    shapes: Sequence[tuple[int, ...]]  # that the benchmark takes unless it is given others
    multiply_adds: Callable[..., float]  # of the forward pass, from the lengths
    constant: str = ""  # an input that a peer may rearrange ahead of time
    values: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)  # of an input, from normal ones

    def shape_of(self, name: str, lengths: Sequence[int]) -> tuple[int, ...]:
        return tuple(
            int(letter) if letter.isdigit() else lengths[self.letters.index(letter)] for letter in self.of[name]
        )


@dataclass(frozen=True)
class Workload:
    """The names in these texts are those of bench/workloads.py, and of each peer's module there."""

    inputs: str  # the first is the data
    moved: float  # the least memory traffic, in sizes of the data
    forward: str  # each {} takes an output, or nothing, and the backend
    backward: str | None = None
    autograd: str | None = None
    gradients: str = "x"
    reduces: bool = False  # its result is not of the data's shape
    gives_one_number: bool = False  # as a loss does
    takes_out: bool = True  # if its result is of the data's shape
    updates: str = ""  # the inputs that it changes
    values: str = "normal"  # of the data: or "positive", "fractions" or "millions"
    random: bool = False
    draws_classes: bool = False
    axis: int = -1  # of the classes. Only a workload that names another takes more than two axes.
    axes: Axes | None = None  # for an op whose arrays are not all rows by width
    format: str = ""  # of its quantised weights, for an op that bench/quantized.py times
    # The forward pass by "torch", "torch_out" (into `out`), "torch_compiled" (where the first cannot be
    # compiled), "liger", "jax", "onnx", "scipy" or "numpy".
    peers: Mapping[str, str] = field(default_factory=dict)


def unary(op: str, arguments: str = "", axis: int = -1, **peers: str) -> Workload:
    forward = f"pkc.{op}(x{arguments}{{}})"
    backward = f"pkc.{op}_backward(dy, x{arguments}{{}})"
    return Workload("x", 2, forward, backward, f"pt.{op}(x{arguments})", axis=axis, peers=peers)
