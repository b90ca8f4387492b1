"""The contract of sampling. Its reference sorts, in Python's own integers."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from pkc.contracts.draws import Draws, dropout_hash
from pkc.contracts.formats import Array
from pkc.contracts.model import Case, Contract, Expected, Runner, Setting
from pkc.contracts.workload import Workload

FILTERS: list[dict[str, Any]] = [
    {},
    {"temperature": 0.0},
    {"temperature": 0.7, "top_p": 0.9},
    {"top_k": 5, "offset": 2**64 - 3},
    {"temperature": 3.0, "min_p": 0.3},
    {"top_k": 40, "top_p": 0.6, "min_p": 0.05, "offset": 12},
    {"top_p": 1e-9},
]


def cases(draws: Draws) -> Iterator[Case]:
    arrays = [draws.bell(shape, 3) for shape in [(1,), (3, 1), (2, 9, 2), (37, 33), (5, 1031), (1, 20011), (0, 3)]]
    ties = np.rint(draws.bell((12, 131), 1.5))  # with zeros of both signs
    ties[::2, ::3], ties[1, :-1], ties[3, 1:] = -np.inf, -np.inf, -np.inf
    for x in [*arrays, ties, draws.any_size((12, 67), -1100, 1100)]:
        for number, options in enumerate(FILTERS):
            yield Case({"logits": x, "seed": draws.words(x.shape[:-1]) if number % 2 else 2**63 + 5} | options)


def _token(x: Array, z: int, temperature: float, top_k: int | None, top_p: float, min_p: float) -> int:
    if temperature == 0:
        return int(x.argmax())
    weights = np.rint(np.exp((x - x.max()) / temperature) * 2**40).astype(np.int64)
    order = np.argsort(-x, kind="stable")
    kept = np.where(x >= x[order[:top_k][-1]], weights, 0)
    running = np.cumsum(kept[order])
    goal = -(-int(running[-1]) * Fraction(top_p) // 1)
    kept = np.where((x >= x[order[np.searchsorted(running, goal)]]) & (weights >= min_p * 2**40), kept, 0)
    return int(np.searchsorted(np.cumsum(kept), z * int(kept.sum()) >> 64, side="right"))


def sample(
    setting: Setting,
    logits: Array,
    seed: Any,
    offset: int = 0,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float = 1.0,
    min_p: float = 0.0,
) -> list[Expected]:
    """Its weights are a few ULP from the op's, so about one draw in a million could differ."""
    rows = logits.reshape(-1, logits.shape[-1])
    if np.ndim(seed):
        numbers = dropout_hash(seed.ravel(), np.full(len(rows), offset, np.uint64))
    else:
        numbers = dropout_hash(seed, np.uint64(offset) + np.arange(len(rows), dtype=np.uint64))
    tokens = [_token(x, int(z), temperature, top_k, top_p, min_p) for x, z in zip(rows, numbers, strict=True)]
    return [Expected(np.reshape(tokens, logits.shape[:-1]), None, "int64")]


def _ignores_its_batch(run: Runner, draws: Draws) -> list[bool]:
    x, seeds = draws.bell((5, 333), 2), draws.words((5,))
    together = run("sample", x, seeds, offset=9, top_p=0.9)
    return [run("sample", x[row], int(seeds[row]), offset=9, top_p=0.9) == together[row] for row in range(5)]


def _ignores_masked_classes(run: Runner, draws: Draws) -> list[Any]:
    x = draws.bell((9, 50), 2)
    padded = np.pad(x, ((0, 0), (777, 5)), constant_values=-np.inf)
    return [(run("sample", padded, 3, **each) == run("sample", x, 3, **each) + 777).all() for each in FILTERS]


def _top_p_of_0_keeps_the_largest(run: Runner, draws: Draws) -> list[Any]:
    x = np.rint(draws.bell((20, 333), 2))  # so that some rows tie for it
    tokens = run("sample", x, 3, top_p=0.0).astype(int)
    return [x[np.arange(20), tokens] == x.max(-1), tokens == run("sample", x, 3, top_k=1)]


def _follows_the_probabilities(run: Runner, draws: Draws) -> list[Any]:
    """Each count is within five deviations."""
    x, count = np.array([0, -1, 1, -np.inf, 0.5]), 400
    results = []
    for top_k, kept in {None: [0, 1, 2, 4], 2: [2, 4]}.items():
        expected = np.exp(x) * np.isin(np.arange(5), kept)
        expected *= count / expected.sum()
        found = np.bincount(run("sample", np.tile(x, (count, 1)), 1, top_k=top_k).astype(int), minlength=5)
        results.append((abs(found - expected) <= 5 * np.sqrt(expected)).all())
    return results


CONTRACTS = [
    Contract(
        "sample",
        "exact, once the probabilities are rounded to integers",
        cases,
        sample,
        {
            "a row with its own seed ignores its batch": _ignores_its_batch,
            "masked classes change no draw": _ignores_masked_classes,
            "a top_p of 0 keeps only the largest, as a top_k of 1 does": _top_p_of_0_keeps_the_largest,
            "counts follow the probabilities": _follows_the_probabilities,
        },
    )
]

_SORTED = "(ranked := x.softmax(-1).sort(descending=True)).values"
_KEPT = f"{_SORTED}.masked_fill(ranked.values.cumsum(-1) - ranked.values >= 0.9, 0)"
WORKLOADS = {
    name: Workload("x", 1, f"pkc.sample(x, 7{options}{{}})", reduces=True, draws_classes=True, peers={"torch": torch})
    for name, options, torch in [
        ("sample", "", "x.softmax(-1).multinomial(1)[:, 0]"),
        (
            "sample_top_p",
            ", top_p=0.9",
            f"(drawn := {_KEPT}.multinomial(1), ranked.indices.gather(-1, drawn))[1][:, 0]",
        ),
        (
            "sample_top_k",
            ", top_k=50",
            "(top := x.topk(min(50, width))).indices.gather(-1, top.values.softmax(-1).multinomial(1))[:, 0]",
        ),
    ]
}
