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
from pkc.terminal import progress

T = TypeVar("T")
Pair = tuple[Tensor, Tensor]
Check = Callable[[Subject], Pair]
ROUNDS = 5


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


def _batch(subject: Subject) -> Pair:
    return torch.cat([subject.outputs(row[None]) for row in subject.rows]), subject.outputs(subject.rows)


def _padding(subject: Subject, on_left: bool = False) -> Pair:
    row = subject.rows[:1]
    length, gap = row.shape[1], subject.longest - row.shape[1]
    sides = (gap, 0) if on_left else (0, gap)
    padded = subject.outputs(F.pad(row, sides), F.pad(torch.ones_like(row), sides))
    if not subject.model.config.is_encoder_decoder:
        padded = padded.narrow(1, sides[0], length)
    return subject.outputs(row), padded


def _is_moved_by_left_padding(subject: Subject) -> bool:
    """Whether the model counts positions from the padding's start, which changes its outputs by more than rounding."""
    alone, padded = _padding(subject, on_left=True)
    return bool((alone - padded).float().norm() > min(0.1, 1000 * torch.finfo(alone.dtype).eps) * alone.float().norm())


def _threads(subject: Subject) -> Pair:
    with threads(1):
        alone = subject.outputs(subject.rows[:1])
    with threads(max(3, torch.get_num_threads())):
        return alone, subject.outputs(subject.rows[:1])


def _bits(x: Tensor) -> Tensor:
    """With one NaN for all."""
    return x.float().masked_fill(x.isnan(), torch.nan).contiguous().view(torch.int32)


def _checks_for(subject: Subject) -> tuple[dict[str, Check], list[str]]:
    """Those that apply, and what the reader should know about them."""
    if not subject.outputs(subject.rows[:1]).isfinite().all():
        raise ValueError("its outputs are not finite")
    checks: dict[str, Check] = {"batch": _batch}
    notes = []
    if subject.takes_text:
        checks["padding"] = _padding
        if _is_moved_by_left_padding(subject):
            notes.append("Padding on the left moves this model's positions, so it was not checked.")
        else:
            checks["left_padding"] = functools.partial(_padding, on_left=True)
        if subject.model.config._attn_implementation == "eager":
            notes.append("Its attention is `eager`. If that uses bmm, left padding changes its bits beyond 256 keys.")
    if subject.decodes:
        checks["decoding"] = Subject.decoded_and_in_one_pass
    return checks | {"threads": _threads}, notes


def _changes(subject: Subject, checks: dict[str, Check], label: str) -> tuple[dict[str, Any], str]:
    """The counts, and a hash of the outputs."""
    counts, digest = {}, hashlib.sha256()
    for name in progress(list(checks), label):
        first, second = map(_bits, checks[name](subject))
        counts[name] = {"changed": int((first != second).sum()), "of": first.numel()}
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


def _past_refusals(work: Callable[[], T], backend: str, refused: list[str]) -> T:
    """Allows each operator that is refused and starts again, so that all of them are found."""
    while True:
        try:
            with pkc.torch.reproducible(backend, refused):
                return work()
        except (pkc.torch.NotReproducibleError, ModelError) as error:
            operator = getattr(error, "operator", None) or getattr(error.__cause__, "operator", None)
            if not operator or operator in refused:
                raise
            refused.append(operator)


@torch.no_grad()
def report_on(name: str, dtype: str, backend: str) -> dict[str, Any]:
    refused: list[str] = []
    print(f"loading {name}", file=sys.stderr, flush=True)
    subject = _past_refusals(lambda: Subject(name, getattr(torch, dtype)), backend, refused)
    try:
        checks, notes = _checks_for(subject)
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
        "type": dtype,
        "versions": {"transformers": transformers.__version__, "torch": str(torch.__version__)},
        "stock": {"changes": stock, "seconds": seconds["stock"]},
        "reproducible": {"changes": ours, "seconds": seconds["ours"]},
        "notes": notes,
        "refused": refused,
        "fingerprint": fingerprint,
        "passed": not refused and not any(each["changed"] for each in ours.values()),
    }
