"""The axes along which an op's work is independent. They let `vmap` make one call, and a DTensor stay sharded."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

Arguments = dict[str, Any]


@dataclass(frozen=True)
class Rows:
    """Any tensor that it does not name, such as a norm's weight, is shared by all the rows."""

    tensors: tuple[str, ...]  # the data, and those that broadcast to it
    per_row: tuple[str, ...] = ()  # those that may lack the axis of the classes
    # The axes that one row has, or None if this call has no independent rows.
    inner: Callable[[Arguments], Iterable[int] | None] = lambda arguments: ()
    takes_any_rank: bool = True

    def inner_axes(self, arguments: Arguments) -> set[int] | None:
        """None too where the kernel should see the call as it is, to refuse it or to take another tensor as data."""
        rank, axes = arguments[self.tensors[0]].ndim, self.inner(arguments)
        if axes is None or any(getattr(arguments.get(name), "ndim", 0) > rank for name in self.tensors + self.per_row):
            return None
        return {axis % rank for axis in axes} if all(-rank <= axis < rank for axis in axes) else None

    def lines_up(self, name: str, arguments: Arguments) -> bool:
        """Whether an axis before this tensor's would meet one before the data's."""
        lacking = arguments[self.tensors[0]].ndim - arguments[name].ndim
        return (name in self.tensors and lacking == 0) or (name in self.per_row and lacking <= 1)


def elementwise(*tensors: str) -> Rows:
    return Rows(tensors)


def along_last_axis(*tensors: str, per_row: tuple[str, ...] = ()) -> Rows:
    return Rows(tensors, per_row, lambda arguments: (-1,))


def along_axis(*tensors: str, per_row: tuple[str, ...] = ()) -> Rows:
    return Rows(tensors, per_row, lambda arguments: (arguments["axis"],))


def _behind_batch(axis: Any) -> Any:
    return tree_map(lambda each: each + 1 if each >= 0 else each, axis)


def batched(op: Callable[..., Any], rows: Rows | None, size: int, dims: Arguments, arguments: Arguments) -> Any:
    """The op's results for each of a batch, along their first axis. `dims` has each argument's axis of it, if any."""
    varying = {name: arguments[name].movedim(dim, 0) for name, dim in dims.items() if isinstance(dim, int)}
    sample = arguments | {name: each[0] if size else each.new_zeros(each.shape[1:]) for name, each in varying.items()}
    if rows is not None and rows.takes_any_rank and rows.inner_axes(sample) is not None:
        lined_up = {name for name, each in sample.items() if isinstance(each, Tensor) and rows.lines_up(name, sample)}
        if varying.keys() <= lined_up:
            spread = {name: sample[name].expand(size, *sample[name].shape) for name in lined_up}
            axes = {name: _behind_batch(sample[name]) for name in ("axis", "axes") if name in sample}
            return op(*(sample | spread | varying | axes).values())
    samples = zip(*[each.unbind() for each in varying.values()], strict=True)
    results = [op(*(sample | dict(zip(varying, values, strict=True))).values()) for values in samples]
    return tree_map(lambda *each: torch.stack(each)[:size], *(results or [op(*sample.values())]))
