"""What a record is."""

import inspect
import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from pkc.records.rows import Rows

Array = Any  # of any framework
Function = Callable[..., Any]
WIDE = "wide"  # float32, or float64 for float64


class Result(NamedTuple):
    """By default it has the shape, the memory order and the type of `like`. It is always on that array's device."""

    like: Array
    shape: Sequence[int] | None = None
    dtype: Any = None


class Read(NamedTuple):
    """Something that a gradient is given."""

    name: str
    attribute: str = ""  # of the array of that name


class Ops(Protocol):
    """What a gradient is written in. Each framework has one, whose steps give the same bits.

    Besides these it has every recorded op, with its parameters by position, and NumPy's `where`, `moveaxis`
    and `broadcast_to`. An array's own operators serve for comparisons and for adding a number.
    """

    def times(self, a: Array, *factors: Array | float) -> Array:
        """One IEEE multiplication for each factor, in order. A factor broadcasts to `a`."""

    def over(self, a: Array, b: Array | float) -> Array:
        """One IEEE division."""

    def negated(self, a: Array) -> Array: ...

    def cast(self, a: Array, dtype: Any) -> Array:
        """To a framework's type, or to WIDE."""

    def summed_to(self, gradient: Array, shape: Sequence[int]) -> Array:
        """The gradient of an array of this shape that was broadcast."""

    def __getattr__(self, name: str) -> Function: ...


def names_in(parameters: str) -> list[str]:
    return [each.split()[1].partition("=")[0] for each in parameters.split(",")]


@dataclass(frozen=True)
class Record:
    """`name` is that of the op's function in pkc, and `parameters` are in the notation of PyTorch's schemas.

    `shapes` takes the arguments, and gives a `Result`, or a tuple of as many as `results` says.

    `gradient` takes the `Ops`, dy, and what `reads` names. It gives a gradient for each of the op's arrays, or None for
    one that is not wanted. With several results, dy is a tuple. Only what it reads is saved. It may read these, in
    this order:

        an array, or `result`
        another argument, or an array's `<name>_shape` or `<name>_dtype`
        either `statistics`, from the forward kernel, to give a backward one as `_statistics`,
        or `wanted`, which says for each array whether it needs a gradient

    Where the frameworks differ in an op's arguments or in its rarer gradients, it has none, and each gives its own.
    """

    name: str
    parameters: str
    shapes: Function
    rows: Rows | None
    gradient: Function | None
    reads: tuple[Read, ...]
    results: int
    in_pytorch: str | None  # the operator that computes the same from the same arguments, which the block replaces

    @property
    def names(self) -> list[str]:
        return names_in(self.parameters)

    @property
    def arrays(self) -> list[str]:
        return re.findall(r"Tensor\?? (\w+)", self.parameters)

    def is_array(self, read: Read) -> bool:
        return read.name in (*self.arrays, "result") and not read.attribute


RECORDS: dict[str, Record] = {}


def like(place: int) -> Function:
    """The shape rule of an op whose one result is like this argument."""
    return lambda *arguments: Result(arguments[place])


def row_shape(data: Array, axis: int) -> list[int]:
    return [length for place, length in enumerate(data.shape) if place != axis % data.ndim]


def broadcast_shape(a: Sequence[int], b: Sequence[int]) -> list[int]:
    """NumPy's function would not take the symbols that a compiler has for lengths."""
    pairs = itertools.zip_longest(reversed(a), reversed(b), fillvalue=1)
    return [of_b if of_a == 1 else of_a for of_a, of_b in pairs][::-1]


def column_sums(data: Array) -> Result:
    return Result(data, data.shape[-1:], WIDE)


def record(
    name: str,
    parameters: str,
    shapes: Function | None = None,
    rows: Rows | None = None,
    gradient: Function | None = None,
    *,
    reads: Sequence[str] | None = None,
    results: int = 1,
    in_pytorch: str | None = None,
) -> None:
    """By default the result is like the first argument, and the gradient reads what its parameters are named for."""
    if reads is None:
        reads = list(inspect.signature(gradient).parameters)[2:] if gradient else []
    parsed = tuple(Read(*each.rsplit("_", each.endswith(("_shape", "_dtype")))) for each in reads)
    op = Record(name, parameters, shapes or like(0), rows, gradient, parsed, results, in_pytorch)
    stages = [0 if op.is_array(read) else 1 if read.name in op.names else 2 for read in parsed]
    last = [read.name for read, stage in zip(parsed, stages, strict=True) if stage == 2]
    if stages != sorted(stages) or last not in ([], ["statistics"], ["wanted"]):
        raise ValueError(f"the gradient of {name} must read what `Record` lists, in that order, got {reads}")
    RECORDS[name] = op


def by_backward_kernel(name: str) -> Function:
    """The gradient of an op of one array, whose backward kernel takes dy and then the op's arguments."""
    backward = f"{name}_backward"
    return lambda ops, dy, *arguments: (getattr(ops, backward)(dy, *arguments),)
