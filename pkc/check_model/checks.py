"""Runs one input in several ways, and counts the outputs whose bits differ."""

import contextlib
import functools
import gc
import hashlib
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
import transformers
from torch import Tensor

import pkc
import pkc.torch
from pkc.check_model.subject import NEW_TOKENS, ModelError, Subject
from pkc.check_model.trace import Trace, bits
from pkc.terminal import progress
from pkc.torch.block.allowed import NOT_OPERATORS

T = TypeVar("T")
Runs = Iterator[Tensor]  # two, whose outputs should be the same
Check = Callable[[Subject], Runs]
ROUNDS = 5
DRAWS = "The model draws random numbers, which follow a row's place in the batch. So only the threads were checked."


@contextlib.contextmanager
def threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads(), pkc.get_num_threads()
    torch.set_num_threads(count)
    pkc.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before[0])
        pkc.set_num_threads(before[1])


def _batch(subject: Subject) -> Runs:
    yield torch.cat([subject.outputs(row[None]) for row in subject.rows])
    yield subject.outputs(subject.rows)


def _padding(subject: Subject, on_left: bool = False) -> Runs:
    row = subject.rows[:1]
    yield subject.outputs(row)
    length = row.shape[1]
    gap = (subject.longest - length - 1) | 1  # odd, so that it moves the borders of any chunks
    sides = (gap, 0) if on_left else (0, gap)
    padded = subject.outputs(F.pad(row, sides), F.pad(torch.ones_like(row), sides))
    yield padded if subject.model.config.is_encoder_decoder else padded.narrow(1, sides[0], length)


def _threads(subject: Subject) -> Runs:
    for count in (1, max(3, torch.get_num_threads())):
        with threads(count):
            outputs = subject.outputs(subject.rows[:1])
        yield outputs


def _checks_for(subject: Subject) -> dict[str, Check]:
    if not subject.outputs(subject.rows[:1]).isfinite().all():
        raise ValueError("its outputs are not finite")
    # A row's random numbers follow its place in the batch, as a masked autoencoder's do.
    subject.draws = not torch.equal(torch.get_rng_state(), torch.Generator().manual_seed(0).get_state())
    if subject.draws:
        return {"threads": _threads}
    checks: dict[str, Check] = {"batch": _batch}
    if subject.takes_text:
        checks |= {"padding": _padding, "left_padding": functools.partial(_padding, on_left=True)}
    if subject.decodes:
        checks["decoding"] = Subject.decoded_and_in_one_pass
    if subject.transcribes:
        checks["decoding"] = Subject.transcribed_and_in_one_pass
    return checks | {"threads": _threads}


def _traced(subject: Subject, runs: Runs) -> tuple[Tensor, Trace]:
    trace = Trace()
    with trace.recording(subject.model):
        return bits(next(runs)), trace


def _changes(subject: Subject, checks: dict[str, Check], label: str) -> tuple[dict[str, Any], str]:
    """The counts, and a hash of the outputs."""
    counts, digest = {}, hashlib.sha256()
    for name in progress(list(checks), label):
        runs = checks[name](subject)
        (first, trace), (second, other_trace) = _traced(subject, runs), _traced(subject, runs)
        changed = int((first != second).sum())
        module = (trace.first_change(other_trace) or type(subject.model).__name__) if changed else None
        counts[name] = {"changed": changed, "of": first.numel(), "first_module": module}
        digest.update(first.numpy().tobytes())
    return counts, digest.hexdigest()[:16]


def _seconds(subject: Subject, blocks: dict[str, Any]) -> dict[str, dict[str, float]]:
    """The median of rounds in which the two take turns."""
    works: dict[str, tuple[Callable[[], Any], int]] = {"pass": (lambda: subject.outputs(subject.rows), 1)}
    if subject.decodes:
        works["token"] = (lambda: subject.generate(subject.rows[:1, :1]), NEW_TOKENS)
    times: dict[str, dict[str, list[float]]] = {way: {name: [] for name in works} for way in blocks}
    for _ in progress(range(ROUNDS), "timing"):
        for way, block in blocks.items():
            with block:
                gc.collect()  # or the timed work would pay for what entering the block left
                for name, (work, count) in works.items():
                    start = time.perf_counter()
                    work()
                    times[way][name].append((time.perf_counter() - start) / count)
    return {way: {name: statistics.median(each) for name, each in found.items()} for way, found in times.items()}


def _past_refusals(work: Callable[[], T], backend: str, refused: dict[str, str]) -> T:
    """Notes each refusal and its message, allows it and starts again, so that all of them are found."""
    while True:
        try:
            with pkc.torch.reproducible(backend, refused):
                return work()
        except pkc.torch.NotReproducibleError as error:
            if not error.operator or error.operator in refused:
                raise
            refused[error.operator] = str(error)


@torch.no_grad()
def report_on(name: str, dtype: str, backend: str) -> dict[str, Any]:
    refused: dict[str, str] = {}
    print(f"loading {name}", file=sys.stderr, flush=True)
    subject = Subject(name, dtype)
    try:
        checks = _checks_for(subject)
        stock, _ = _changes(subject, checks, "stock")
    except (RuntimeError, ValueError, TypeError, IndexError, AttributeError) as error:
        raise ModelError(
            f"cannot check {name}: on made-up {subject.model.main_input_name} alone, it failed: {error}"
        ) from error
    ours, fingerprint = _past_refusals(lambda: _changes(subject, checks, "reproducible"), backend, refused)
    seconds = _seconds(subject, {"stock": contextlib.nullcontext(), "ours": pkc.torch.reproducible(backend, refused)})
    return {
        "model": name,
        "class": type(subject.model).__name__,
        "type": str(subject.model.dtype).removeprefix("torch."),
        "versions": {"transformers": transformers.__version__, "torch": str(torch.__version__)},
        "stock": {"changes": stock, "seconds": seconds["stock"]},
        "reproducible": {"changes": ours, "seconds": seconds["ours"]},
        "notes": [message for name, message in refused.items() if name in NOT_OPERATORS] + [DRAWS] * subject.draws,
        "refused": list(refused),
        "fingerprint": fingerprint,
        "passed": not refused and not any(each["changed"] for each in ours.values()),
    }
