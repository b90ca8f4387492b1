"""Says how a call ran: which parts were programs, and where and why they were split."""

import contextlib
import contextvars
import re
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from pkc.records.record import Function


class Split(NamedTuple):
    what: str
    where: str
    why: str


@dataclass
class CompileReport:
    """What `explain` found. Printing it gives one line for each split.

    `programs` counts the stretches of kernels that ran with no Python between them, and `recorded` the functions that
    were recorded in the call, which took `recording_seconds`. `splits` has a `(what, where, why)` for each thing that
    ran eagerly, in their order. `result` is what the function returned.
    """

    programs: int = 0
    recorded: int = 0
    recording_seconds: float = 0.0
    splits: list[Split] = field(default_factory=list)
    result: Any = field(default=None, repr=False)

    def __str__(self) -> str:
        if not (self.programs or self.recorded or self.splits):
            return (
                "no graph ran: the call was outside the block, or Dynamo skipped the function. "
                "TORCH_LOGS=graph_breaks,recompiles shows why it does"
            )
        lines = [f"programs replayed: {self.programs}, recorded: {self.recorded}, eager parts: {len(self.splits)}"]
        for (what, where, why), count in Counter(self.splits).items():
            lines.append(f"{count} x {what}{where and ' at '}{where}: {why}")
        return "\n".join(lines)


_current: contextvars.ContextVar[CompileReport | None] = contextvars.ContextVar("pkc_report", default=None)


def explain(function: Function, /, *args: Any, **kwargs: Any) -> CompileReport:
    """Calls the function, and reports how the graphs of `torch.compile` ran in this thread meanwhile.

    A graph is recorded during its first calls, so call it a few times before. `TORCH_LOGS=graph_breaks` shows where
    PyTorch itself ended a graph.
    """
    report = CompileReport()
    token = _current.set(report)
    try:
        report.result = function(*args, **kwargs)
    finally:
        _current.reset(token)
    return report


def note_program() -> None:
    if (report := _current.get()) is not None:
        report.programs += 1


@contextlib.contextmanager
def recording(functions: int = 1) -> Iterator[None]:
    start = time.perf_counter()
    yield
    if (report := _current.get()) is not None:
        report.recorded += functions
        report.recording_seconds += time.perf_counter() - start


def note_split(what: Any, place: Any, why: str) -> None:
    """A place that has a `stack_trace`, as a graph's nodes do, gives its innermost line."""
    if (report := _current.get()) is not None:
        frames = re.findall(r'File "(.*)", line (\d+)', getattr(place, "stack_trace", None) or "")
        report.splits.append(Split(str(what), ":".join(frames[-1]) if frames else "", why))
