"""The `reproducible` blocks that are open, and which of them a thread or a task is in."""

import contextvars
from dataclasses import dataclass


class NotReproducibleError(RuntimeError):
    """Something whose bits pkc cannot vouch for ran inside `reproducible`. `operator` is its name in `allow`.

    It is a RuntimeError. A refused operator raises it before it writes anything.
    """

    operator = ""


@dataclass(eq=False)
class Entry:
    """One entering of a block."""

    block: object
    backend: str
    allow: frozenset[str]
    outer: "Entry | None"  # that the same thread or task was already in
    is_in_force: bool = False  # once its kernels are in place


entries: list[Entry] = []  # in the order of their opening
last_entered: contextvars.ContextVar[Entry | None] = contextvars.ContextVar("pkc_last_entered", default=None)


def is_reproducible() -> bool:
    """Whether a `reproducible` block is open, in any thread."""
    return any(entry.is_in_force for entry in entries.copy())


def own_entries() -> list[Entry]:
    """Those that this thread or task has opened, from the innermost."""
    found = []
    entry = last_entered.get()
    while entry is not None:
        if entry in entries:
            found.append(entry)
        entry = entry.outer
    return found


def applying() -> list[Entry]:
    """A thread with no block of its own may be working for any other, so it obeys the innermost of each."""
    if own := own_entries():
        return own[:1]
    every = entries.copy()
    return [entry for entry in every if not any(other.outer is entry for other in every)]
