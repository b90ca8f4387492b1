"""What the commands share: list options, progress and tables."""

import argparse
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import pkc

T = TypeVar("T")
BACKENDS = ["scalar", "avx2", "avx512", "neon", "cuda"]


def add_names(parser: argparse.ArgumentParser, flag: str, choices: Iterable[str], default: str) -> None:
    """An option that takes several names, in any letter case, apart or joined by commas."""
    known = list(choices)

    def names(text: str) -> list[str]:
        given = text.lower().split(",")
        if unknown := [name for name in given if name not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(known)}")
        return given

    parser.add_argument(flag, type=names, nargs="+", metavar="NAME", help=f"of {', '.join(known)} (default: {default})")


def chosen(given: Sequence[Sequence[T]] | None, default: Iterable[T]) -> list[T]:
    return list(dict.fromkeys(default if given is None else (item for group in given for item in group)))


def require(backends: Iterable[str]) -> None:
    """Raises the error that says why a backend cannot run."""
    for backend in backends:
        pkc.sigmoid([], backend=backend)


def progress(items: Sequence[T], label: str) -> Iterator[T]:
    """On stderr: one line that is redrawn on a terminal, and a line at each tenth in a log."""
    for done, item in enumerate(items):
        if sys.stderr.isatty():
            print(f"\r{label}: {done} of {len(items)}\033[K", end="", file=sys.stderr, flush=True)
        elif done * 10 // len(items) != (done - 1) * 10 // len(items):
            print(f"{label}: {done} of {len(items)}", file=sys.stderr, flush=True)
        yield item
    if sys.stderr.isatty():
        print("\r\033[K", end="", file=sys.stderr, flush=True)


def table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
