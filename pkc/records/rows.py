"""The axes along which an op's work is independent. They let `vmap` make one call, and a DTensor stay sharded."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

Arguments = dict[str, Any]  # by name


@dataclass(frozen=True)
class Rows:
    """Any array that it does not name, such as a norm's weight, is shared by all the rows."""

    arrays: tuple[str, ...]  # the data, and those that may have its shape
    per_row: tuple[str, ...] = ()  # those that may lack the axes of the classes
    # The axes that one row has, or None if this call has no independent rows.
    inner: Callable[[Arguments], Iterable[int] | None] = lambda arguments: ()
    takes_any_rank: bool = True
    usually_shared: tuple[str, ...] = ()  # those of `arrays` that are faster with one value a column

    def inner_axes(self, arguments: Arguments) -> set[int] | None:
        """None too where the kernel should see the call as it is, to refuse it or to take another array as data."""
        rank, axes = arguments[self.arrays[0]].ndim, self.inner(arguments)
        if axes is None or any(getattr(arguments.get(name), "ndim", 0) > rank for name in self.arrays + self.per_row):
            return None
        are_valid = all(isinstance(axis, int) and -rank <= axis < rank for axis in axes)
        return {axis % rank for axis in axes} if are_valid else None

    def lined_up(self, arguments: Arguments) -> list[str]:
        """The arrays, with the data first, that may all be given one more leading axis."""
        inner = self.inner_axes(arguments) if self.takes_any_rank else None
        if inner is None:
            return []
        rank = arguments[self.arrays[0]].ndim
        least_ranks = dict.fromkeys(self.arrays, rank) | dict.fromkeys(self.per_row, rank - max(len(inner), 1))
        given = [name for name in least_ranks if hasattr(arguments.get(name), "ndim")]
        return [name for name in given if arguments[name].ndim >= least_ranks[name]]


def elementwise(*arrays: str) -> Rows:
    return Rows(arrays)


def along_last_axis(*arrays: str, per_row: tuple[str, ...] = ()) -> Rows:
    return Rows(arrays, per_row, lambda arguments: (-1,))


def by_sample(*arrays: str) -> Rows:
    """For an array of (batch, channels, *space)."""
    return Rows(arrays, inner=lambda arguments: range(1, arguments[arrays[0]].ndim), takes_any_rank=False)


def listed_axes(data: Any, axis: Any) -> Any:
    """From one axis, several, or None for all."""
    return range(data.ndim) if axis is None else axis if isinstance(axis, (tuple, list)) else (axis,)


def along_axis(*arrays: str, per_row: tuple[str, ...] = ()) -> Rows:
    return Rows(arrays, per_row, lambda arguments: listed_axes(arguments[arrays[0]], arguments["axis"]))
