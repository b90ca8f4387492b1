"""Times the operators that pkc replaces or guards, inside `reproducible` and in stock PyTorch, on one thread.

Each call runs at a size that a model might use. Where it has a gradient, that is timed by itself.
"""

import argparse
import contextlib
import json
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from timed_calls import CALLS, inputs

import pkc.torch
from pkc import info
from pkc.check_model.checks import threads
from pkc.terminal import table


def works_of(call: str, names: dict[str, Any]) -> Iterator[tuple[str, Callable[[], Any]]]:
    """The backward pass follows the graph that this forward pass made."""
    code = compile(call, call, "eval")
    yield "forward", torch.no_grad()(lambda: eval(code, names))
    result = eval(code, names)
    results = [each for each in (result if isinstance(result, tuple) else [result]) if getattr(each, "grad_fn", None)]
    leaves = [names[name] for name in code.co_names if getattr(names.get(name), "requires_grad", False)]
    upstream = [torch.ones_like(each) for each in results]
    with contextlib.suppress(NotImplementedError, RuntimeError):  # PyTorch has no gradient for it
        torch.autograd.grad(results, leaves, upstream, retain_graph=True)
        yield "backward", lambda: torch.autograd.grad(results, leaves, upstream, retain_graph=True)


def seconds_of(call: str, names: dict[str, Any]) -> dict[str, float]:
    """The shortest run of each pass. The first ones wait for the allocator to map its memory."""
    found = {}
    for name, work in works_of(call, names):
        times: list[float] = []
        while len(times) < 2 or sum(times) < 0.02:
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
        found[name] = min(times)
    return found


def cells_of(calls: list[str], rounds: int) -> Iterator[dict[str, Any]]:
    names = inputs()
    for call in calls:
        turns = []
        for _ in range(rounds):
            stock = seconds_of(call, names)
            with pkc.torch.reproducible():
                turns.append((stock, seconds_of(call, names)))
        for name in turns[0][0]:
            ratio = statistics.median(own[name] / stock[name] for stock, own in turns)
            yield {"call": call, "pass": name, "stock_seconds": min(stock[name] for stock, _ in turns), "times": ratio}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", metavar="WORD", help="only the calls that hold one of these")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write a JSON report")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    with threads(1):
        calls = [call for call in CALLS if any(word in call for word in options.words or [""])]
        cells = sorted(cells_of(calls, options.rounds), key=lambda cell: -cell["times"])
    rows = [
        [cell["call"], cell["pass"], f"{cell['stock_seconds'] * 1e3:.2f}", f"{cell['times']:.1f}"] for cell in cells
    ]
    print(table([["call", "pass", "stock ms", "times as long"], *rows]))
    if options.json:
        options.json.write_text(json.dumps({"format_version": 1, "machine": info.machine(), "cells": cells}))


if __name__ == "__main__":
    main()
