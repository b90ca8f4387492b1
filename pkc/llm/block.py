"""Opens the block for a call, but only once the call needs it.

Opening it takes as long as several steps of a small model, and a replay runs nothing but pkc's own kernels.
"""

import contextlib
from collections.abc import Iterator

import torch

import pkc
import pkc.torch
from pkc.torch.core.open_blocks import own_entries


class Block:
    def __init__(self, backend: str) -> None:
        self._block = pkc.torch.reproducible(backend)
        self._ending = contextlib.ExitStack()
        self._is_open = False

    @contextlib.contextmanager
    def call(self) -> Iterator[None]:
        self._is_open = False
        with torch.inference_mode(), torch.autocast("cpu", enabled=False), self._ending:
            if self._block.backend != "auto" or pkc.torch.is_reproducible():
                self.open()
            yield

    def open(self) -> None:
        """Until the call ends."""
        if self._is_open:
            return
        self._is_open = True
        # In the block pkc runs on PyTorch's threads, so PyTorch needs as many as pkc is to use.
        self._ending.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(pkc.get_num_threads())
        if self._block.backend != "auto" or not own_entries():  # or else the caller's backend stays
            self._ending.enter_context(self._block)
