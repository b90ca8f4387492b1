"""What the scheduler asks of a model."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from pkc import _kernels

PAGE_TOKENS: int = _kernels._PANEL_COLUMNS
MOST_STEP_TOKENS = 256  # more would gain little, and keep the running replies waiting for longer
MOST_RUNNING = 64

Logits = NDArray[np.float32]


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE_TOKENS)


class Piece(NamedTuple):
    """The part of one sequence that a step computes."""

    owner: Any
    pages: list[int]
    position: int  # of its first token
    tokens: list[int]
    wanted: int  # the count of its last tokens whose logits are needed


class Runner(Protocol):
    modules: list[Any]  # which hold all the weights
    vocabulary: int
    token_bytes: int  # of the cache
    has_pages: bool  # which other sequences may share, and in which a wrong guess may be overwritten

    def allocate(self, pages: int) -> None: ...

    def run(self, pieces: list[Piece]) -> Logits:
        """The wanted rows of each piece, one after another."""

    def forget(self, owner: Any) -> None: ...
