"""The contract of CTC's sum over paths."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pkc.contracts.draws import Draws
from pkc.contracts.formats import Array, same_bits
from pkc.contracts.model import Case, Contract, Expected, Runner, Setting
from pkc.contracts.workload import Workload


def _lattice(draws: Draws, shape: tuple[int, ...], spread: float) -> dict[str, Any]:
    """As in CTC, every path starts at the first state, and some states cannot be skipped to."""
    start = np.full((*shape[1:-1], shape[-1] + 2), -np.inf)
    start[..., 2] = 0
    barrier = np.where(draws.integers(shape[1:], 2), -np.inf, 0)
    return {"x": draws.uniform(shape, -spread, 0), "barrier": barrier, "start": start}


def cases(draws: Draws) -> Iterator[Case]:
    for shape, spread in [((1, 1), 1), ((9, 3, 7), 4), ((40, 37), 0.01), ((12, 2, 21), 2000)]:
        yield Case(_lattice(draws, shape, spread))
    yield Case({"x": draws.bell((3, 2, 150)), "barrier": draws.bell((2, 150)), "start": draws.bell((2, 152), 20)})


def ctc_paths(setting: Setting, x: Array, barrier: Array, start: Array) -> list[Expected]:
    library, last = setting.maths.library, setting.maths.lift(start)
    frames, errors, error = [], [], np.zeros((*x.shape[1:-1], 1))
    for emitted in x:
        sources = np.stack([last[..., 2:], last[..., 1:-1], last[..., :-2] + barrier])
        is_reached = (sources > -np.inf).any(0)
        largest = np.where(is_reached, sources.max(0), 0)
        total = np.where(is_reached, library.exp(sources - largest).sum(0), 1)
        reached = largest + library.log(total)
        # A frame passes on a mean of its sources' errors, and so at most their largest.
        size = np.asarray(abs(reached) + abs(emitted), np.float64).max(-1, keepdims=True)
        error = error + 2.0**-51 * (1 + size)
        frames.append(np.where(is_reached, reached, -np.inf))
        errors.append(error + setting.ulp(reached) / 2)  # from float64 to the computing type
        error = error + setting.format.ulp(size)
        last = np.concatenate([last[..., :2], frames[-1] + emitted], -1)
    return [Expected(np.stack(frames), np.stack(errors))]


def _ignores_the_batch_and_its_padding(run: Runner, draws: Draws) -> bool:
    x, barrier, start = _lattice(draws, (14, 3, 19), 5).values()
    alone = run("_ctc_paths", x[:9, 1, :11], barrier[1, :11], start[1, :13])
    return same_bits(alone, run("_ctc_paths", x, barrier, start)[:9, 1, :11])


def _keeps_a_nan(run: Runner, _: Draws) -> Any:
    start = np.array([0, 0, np.nan, 0, 0, 0])
    return np.isnan(run("_ctc_paths", np.zeros((1, 4)), np.zeros(4), start)) == [True, True, True, False]


CONTRACTS = [
    Contract(
        "_ctc_paths",
        "2^-51 (1 + s) and a ULP of s for each frame, where s is its largest size",
        cases,
        ctc_paths,
        {
            "a sequence ignores its batch and its padding": _ignores_the_batch_and_its_padding,
            "a NaN reaches the three states after it": _keeps_a_nan,
        },
    )
]

WORKLOADS: dict[str, Workload] = {}
