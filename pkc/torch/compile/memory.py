"""Knows which buffer each address lies in, while a function is recorded."""

import bisect
import weakref
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Extent(NamedTuple):
    """The bytes that an input reaches over."""

    start: int
    end: int
    number: int  # of the input


@dataclass(eq=False)
class Buffer:
    """One allocation, or the memory of inputs that overlap each other."""

    start: int
    size: int
    storage: Any = None  # a weak reference. An input's buffer lasts, and needs none.
    origin: Any = None  # the recorder's `place` when it was allocated
    inputs: list[Extent] = field(default_factory=list)
    constant: Tensor | None = None  # its bytes, if they are the same in every call
    varies: bool = False  # with the inputs' values, or by chance
    is_written: bool = False
    is_made_eagerly: bool = False
    needs_gradient: bool = False  # of an input


class Layout(NamedTuple):
    """Where a tensor lies. An empty one has no buffer."""

    buffer: Buffer | None
    offset: int  # in bytes
    dtype: torch.dtype
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @property
    def reach(self) -> int:
        return reach_of(self.shape, self.strides, self.dtype)


def reach_of(shape: tuple[int, ...], strides: tuple[int, ...], dtype: torch.dtype) -> int:
    """The bytes from a tensor's first element to the end of its last."""
    return dtype.itemsize * (1 + sum([(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]))


def view_at(tensor: Tensor, offset: int, layout: Layout) -> Tensor:
    """A tensor of that layout, which starts so many bytes after this one does."""
    start = (int(tensor.storage_offset()) * tensor.itemsize + offset) // layout.dtype.itemsize
    if tensor.dtype is layout.dtype:
        return tensor.as_strided(layout.shape, layout.strides, start)
    view: Any = torch.empty(0, dtype=layout.dtype, device="cpu")
    view.set_(tensor.untyped_storage(), start, layout.shape, layout.strides)
    return view  # type: ignore[no-any-return]


class Memory:
    """It keeps no tensor alive, so a recording needs no more memory than an ordinary call."""

    def __init__(self, inputs: tuple[Any, ...]) -> None:
        self._buffers: list[Buffer] = []  # in the order of their addresses
        self._starts: list[int] = []
        extents = [
            Extent(each.data_ptr(), each.data_ptr() + reach_of(each.shape, each.stride(), each.dtype), number)
            for number, each in enumerate(inputs)
            if isinstance(each, Tensor) and each.numel()
        ]
        for extent in sorted(extents):
            buffer = self.at(extent.start) or self._add(Buffer(extent.start, 0, varies=True, is_written=True))
            buffer.size = max(buffer.size, extent.end - buffer.start)
            buffer.inputs.append(extent)
            buffer.needs_gradient |= inputs[extent.number].requires_grad

    def _add(self, buffer: Buffer) -> Buffer:
        """In place of those that had its addresses before, and so have been freed."""
        first = bisect.bisect_left(self._starts, buffer.start)
        if first and self._starts[first - 1] + self._buffers[first - 1].size > buffer.start:
            first -= 1
        end = bisect.bisect_left(self._starts, buffer.start + buffer.size, first)
        self._buffers[first:end] = [buffer]
        self._starts[first:end] = [buffer.start]
        return buffer

    def at(self, address: int) -> Buffer | None:
        place = bisect.bisect_right(self._starts, address) - 1
        if place < 0 or address >= self._starts[place] + self._buffers[place].size:
            return None
        buffer = self._buffers[place]
        if buffer.storage is None:
            return buffer
        storage = buffer.storage()
        return buffer if storage is not None and storage.data_ptr() == buffer.start else None

    def adopt(self, tensor: Tensor, origin: Any) -> Buffer:
        storage = tensor.untyped_storage()
        return self._add(Buffer(storage.data_ptr(), storage.nbytes(), weakref.ref(storage), origin))
