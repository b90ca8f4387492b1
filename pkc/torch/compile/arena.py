"""The memory of a program's temporaries. Two that are never needed at once share a place."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pkc import _kernels
from pkc.torch.block import changes
from pkc.torch.block.changes import Change
from pkc.torch.core.open_blocks import entries

_LINE = 64
_MOST_HOSTS = 4
MOST_KEPT_BYTES = 32 << 20  # between calls, for each thread that is in one at the same time


class Life(NamedTuple):
    """A buffer's size, and the first and the last of the steps that use it."""

    size: int
    first: int
    last: int


def plan(temporaries: Sequence[Life], results: Sequence[Life] = ()) -> tuple[list[tuple[int | None, int]], int]:
    """For each temporary, the number of the result that holds it, or None for the arena, and its offset there.

    It also returns the arena's size. A result may hold temporaries until its own first step.
    """
    hosts = sorted(range(len(results)), key=lambda number: -results[number].size)[:_MOST_HOSTS]
    # The hosts lie one after another, each with a wall after it, and then comes the arena.
    placed = np.empty((2 * len(hosts) + len(temporaries), 4), np.int64)  # start, end, first step, last step
    forever = np.iinfo(np.int64).max
    starts = [0]
    for place, host in enumerate(hosts):
        end = starts[-1] + results[host].size // _LINE * _LINE
        placed[2 * place] = starts[-1], end, results[host].first, forever
        placed[2 * place + 1] = end, end + _LINE, 0, forever
        starts.append(end + _LINE)

    places: list[tuple[int | None, int]] = [(None, 0)] * len(temporaries)
    count, arena_size = 2 * len(hosts), 0
    for number in sorted(range(len(temporaries)), key=lambda number: -temporaries[number].size):
        size, first, last = temporaries[number]
        size += -size % _LINE
        others = placed[:count]
        start = 0
        for other_start, other_end in sorted(others[(others[:, 2] <= last) & (others[:, 3] >= first), :2].tolist()):
            if start + size <= other_start:
                break
            start = max(start, other_end)
        placed[count] = start, start + size, first, last
        count += 1
        region = sum(each <= start for each in starts) - 1
        places[number] = hosts[region] if region < len(hosts) else None, start - starts[region]
        arena_size = max(arena_size, start + size - starts[-1])
    return places, arena_size


spare: list[Tensor] = []  # every program uses these, so that a model of many programs needs only one
changes.SOURCES.append(lambda: [Change(lambda unused: spare.clear(), None, None)])


def make_room(result_bytes: int) -> None:
    """Before results as large as a model's logits, so that the peak stays as low as eager's."""
    if result_bytes > MOST_KEPT_BYTES:
        spare.clear()


@contextlib.contextmanager
def borrowed(size: int) -> Iterator[Tensor]:
    try:
        memory: Tensor | None = spare.pop()
    except IndexError:
        memory = None
    if memory is None or len(memory) < size:
        memory = None  # before the larger one is allocated
        with torch.inference_mode(False):
            memory = torch.empty(max(size, _LINE), dtype=torch.uint8, device="cpu")
        _kernels._expect_large_array(memory)
    yield memory
    if len(memory) <= MOST_KEPT_BYTES and entries:
        spare.append(memory)
