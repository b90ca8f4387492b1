"""Fuses neighbouring maps and row ops. They take turns on one tile of their arrays at a time, which stays in the cache.

No kernel changes, and none has bits that depend on how its rows are split.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from pkc.torch.compile.memory import Buffer
from pkc.torch.compile.steps import NativeStep, Step

_TILE_BYTES = 32 << 10  # of the largest array
_LEAST_BYTES = 4 * _TILE_BYTES  # a smaller array is in the cache anyway
_MOST_BYTES_OF_UNIT = 8 * _TILE_BYTES


class Window(NamedTuple):
    """How the steps so far go through one buffer."""

    span: int | None  # the bytes that each goes along, if that is the same for all
    start: int  # the least offset
    overhang: int  # the most that one element of the first axis reaches beyond the next one's start, as an offset
    is_written: bool

    @property
    def is_local(self) -> bool:
        """Whether each tile keeps to bytes of its own."""
        return bool(self.span) and self.overhang <= self.start


@dataclass(eq=False)
class Group:
    """Steps whose arrays are each cut into `units` equal parts."""

    steps: list[NativeStep] = field(default_factory=list)
    units: int = 0
    largest: int = 0  # span
    windows: dict[Buffer, Window] = field(default_factory=dict)

    @property
    def buffers(self) -> list[Buffer]:
        return list(self.windows)

    @property
    def units_of_tile(self) -> int:
        """Tiles of many short units start on whole cache lines."""
        count = max(_TILE_BYTES * self.units // self.largest, 1)
        return count if count < 64 else count // 64 * 64

    def try_to_add(self, step: NativeStep) -> bool:
        length = step.launch.tiling
        units = math.gcd(self.units, length)
        windows: dict[Buffer, Window] = {}
        for each in step.accesses:
            own = Window(length * each.stride, each.offset, each.offset + each.reach - each.stride, each.is_written)
            old = windows.get(each.buffer) or self.windows.get(each.buffer, own)
            windows[each.buffer] = Window(
                own.span if own.span == old.span else None,
                min(own.start, old.start),
                max(own.overhang, old.overhang),
                own.is_written or old.is_written,
            )
        spans = [length * each.stride for each in step.accesses if each.is_written]
        largest = max(self.largest, *spans)
        if not length or largest < _LEAST_BYTES or largest > units * _MOST_BYTES_OF_UNIT:
            return False
        if not all(each.is_local for each in windows.values() if each.is_written):
            return False
        self.steps.append(step)
        self.units, self.largest = units, largest
        self.windows |= windows
        return True


def _grouped(steps: list[Step]) -> Iterator[Step | Group]:
    group = Group()
    for step in steps:
        if isinstance(step, NativeStep) and group.try_to_add(step):
            continue
        if group.steps:
            yield group
            group = Group()
            if isinstance(step, NativeStep) and group.try_to_add(step):
                continue
        yield step
    if group.steps:
        yield group


def fused(steps: list[Step]) -> list[Step | Group]:
    return [each.steps[0] if isinstance(each, Group) and len(each.steps) == 1 else each for each in _grouped(steps)]
