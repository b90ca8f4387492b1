"""`reproducible`, the block inside which a PyTorch program's bits depend on its inputs alone."""

import inspect
from collections.abc import Iterable
from typing import Any

import torch

from pkc import _kernels
from pkc.torch.block import allowed, changes, floating_point, registration, settings
from pkc.torch.core import late_backward, private_api
from pkc.torch.core.open_blocks import Entry, NotReproducibleError, entries, last_entered, own_entries

changes.SOURCES.append(settings.of_pytorch)


def _follow_entries() -> None:
    """Brings PyTorch in line with the open blocks. If it is interrupted, another call finishes its work."""
    _kernels._set_auto_backend(entries[-1].backend if entries else "auto")
    if not entries:
        registration.remove()
        changes.undo_all()
        late_backward.watch_the_last()


class reproducible:
    """Inside it, every float operator is pkc's, or exact, or raises `NotReproducibleError`.

    So a model's bits depend on its input alone: not on the batch, the padding, the threads or the machine.

    It is a context manager, and a decorator for functions and generators. It replaces PyTorch's kernels for the whole
    process, so it holds in every thread and in backward passes. Blocks nest, and other threads may run operators
    while one opens or closes. Afterwards PyTorch is as it was, even if Ctrl-C interrupts the entry or the exit.

    `backend` is what runs on tensors on the host, and the latest block's applies. Tensors on a GPU use "cuda".

    `allow` names refused operators to run as PyTorch has them, such as "linalg_eig" or "aten::linalg_eig". Those
    carry no promise. A name covers the in-place, `out=` and `_foreach` forms, the backward pass, and any refused
    operator that these call. It only lifts refusals: with `allow=["mm"]` a sparse product runs, and
    a dense one is still pkc's. A thread or an asyncio task obeys its own innermost block. One with no block of
    its own may run only what every open block allows. Two more names lift the refusals that concern transformers:
    "architecture" for a model's own code, and "generate" for the options of `generate`.
    """

    def __init__(self, backend: str = "auto", allow: Iterable[Any] | str = ()) -> None:
        _kernels.sigmoid([], backend=backend)  # raises if it cannot run
        self.backend = backend
        self.allow = allowed.families_of(allow)

    def clone(self) -> "reproducible":
        """A decorated function calls this for its block, so its pickle names this method."""
        return self

    def __call__(self, function: Any) -> Any:
        inner = inspect.unwrap(function)
        if inspect.iscoroutinefunction(inner) or inspect.isasyncgenfunction(inner):
            raise TypeError("function must not be async, since it would run after the block: use `with` inside it")
        hides_generator = inspect.isgeneratorfunction(inner) and not inspect.isgeneratorfunction(function)
        if inspect.isclass(function) or hides_generator:
            raise TypeError(
                "function must not be a class or a wrapped generator, such as a context manager, since its work would "
                "run after the block: use `with` where it is used"
            )
        return private_api.context_decorator(self.clone, function)

    # These two call the three below, in such a way that no interrupt leaves PyTorch half changed.
    __enter__ = _kernels._enter_block
    __exit__ = _kernels._exit_block

    def _new_entry(self) -> Entry:
        if torch.compiler.is_compiling() or private_api.frame_callback() not in (None, False):
            raise NotReproducibleError("reproducible cannot start inside a compiled function: put it around the call")
        floating_point.check_this_thread()
        return Entry(self, self.backend, self.allow, next(iter(own_entries()), None))

    def _open(self, entry: Entry) -> None:
        with registration.lock:
            last_entered.set(entry)
            entries.append(entry)
            late_backward.note_entering(is_first=len(entries) == 1)
            if len(entries) == 1:
                _kernels._start_checks(floating_point.refuse, floating_point.check_helpers, late_backward.watch)
                changes.make_all()
                registration.install()
            registration.install_lifting(self.allow)
            _follow_entries()
            entry.is_in_force = True

    def _close(self, chosen: list[Entry]) -> None:
        """It may be called again after an interrupt, so it keeps in `chosen` which entry it is closing."""
        with registration.lock:
            if not chosen:
                candidates = [*own_entries(), *reversed(entries)]
                chosen += [entry for entry in candidates if entry.block is self][:1]
            entries[:] = [entry for entry in entries if entry not in chosen]
            _follow_entries()
