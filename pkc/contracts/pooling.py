"""The contracts of pooling and its gradients. Each reference goes through the windows one by one."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from pkc.contracts.draws import Draws
from pkc.contracts.formats import Array, same_bits
from pkc.contracts.model import Case, Contract, Expected, Runner, Setting
from pkc.contracts.workload import Axes, Workload
from pkc.records.windows import for_each_axis, pooled_shape

_CALLS: list[tuple[tuple[int, ...], dict[str, Any]]] = [
    ((1, 2, 7), {"size": 2}),
    ((2, 3, 4, 5), {"size": 3, "stride": 2, "padding": 1}),
    ((1, 2, 5, 7), {"size": (3, 4), "adaptive": True}),
    ((2, 19, 9, 12), {"size": (3, 2), "stride": (2, 3), "padding": 1, "ceil_mode": True}),
    ((1, 3, 4, 5, 6), {"size": (2, 3, 2), "stride": 1}),
    ((1, 17, 3, 2, 7), {"size": (2, 5, 3), "adaptive": True}),
    ((1, 2, 1500), {"size": 9, "stride": 5, "padding": 4}),  # several boxes
    ((0, 3, 4), {"size": 2}),
]
_OF_LARGEST = [{}, {"dilation": 2}]
_OF_MEANS = [{}, {"count_include_pad": False}, {"divisor_override": 3}]


def _geometry(options: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in options.items() if name not in ("count_include_pad", "divisor_override")}


def _cases(extras: list[dict[str, Any]], is_backward: bool, draws: Draws) -> Iterator[Case]:
    for (shape, own), extra in itertools.product(_CALLS, extras):
        if extra and (own.get("adaptive") or len(shape) != 4):
            continue
        # Few values make ties.
        x = draws.bell(shape) if extras is _OF_MEANS else draws.integers(shape, 9) - 4.0
        if extras is _OF_LARGEST and len(shape) == 4:
            x = np.where(draws.integers(shape, 9) == 0, draws.special()[draws.integers(shape, 21)], x)
        upstream = {"dy": draws.bell(tuple(pooled_shape(x, **_geometry(own | extra))))} if is_backward else {}
        yield Case(upstream | {"x": x} | own | extra)


def _windows(x: Array, size: Any, count_include_pad: bool = True, divisor_override: Any = None, **options: Any) -> Any:
    """For each: its index in the result, those of its elements in x, and its divisor."""
    steps = options.get("stride", size), options.get("padding", 0), options.get("dilation", 1)
    axes = for_each_axis(x, pooled_shape(x, size, **options)[2:], size, *steps)
    for window in itertools.product(*[range(axis[1]) for axis in axes]):
        inside, counts = [], []
        for number, (length, count, taps, step, gap, spacing) in zip(window, axes, strict=True):
            places = range(number * step - gap, length + gap, spacing)[:taps]
            if options.get("adaptive"):
                places = range(number * length // count, -(-(number + 1) * length // count))
            inside.append([place for place in places if 0 <= place < length])
            counts.append(len(places if count_include_pad else inside[-1]))
        yield (
            (..., *window),
            [(..., *place) for place in itertools.product(*inside)],
            divisor_override or math.prod(counts),
        )


def _winners(x: Array, places: list[Any]) -> tuple[Array, Array]:
    """The largest values, and their numbers among the places."""
    largest, numbers = np.full(x.shape[:2], -np.inf), np.zeros(x.shape[:2], int)
    for number, place in enumerate(places):
        wins = (x[place] > largest) | np.isnan(x[place])
        largest, numbers = np.where(wins, x[place], largest), np.where(wins, number, numbers)
    return largest, numbers


def max_pool(setting: Setting, x: Array, **options: Any) -> list[Expected]:
    y = np.empty(pooled_shape(x, **options))
    for window, places, _ in _windows(x, **options):
        y[window] = _winners(x, places)[0]
    return [Expected(y)]


def max_pool_backward(setting: Setting, dy: Array, x: Array, **options: Any) -> list[Expected]:
    dx = np.zeros(x.shape, setting.format.computing.name)
    for window, places, _ in _windows(x, **options):
        numbers = _winners(x, places)[1]
        for number, place in enumerate(places):
            dx[place] += np.where(numbers == number, dy[window], 0).astype(dx.dtype)
    return [Expected(setting.format.round(dx))]


def _quotients(setting: Setting, values: Array, shape: Any, pairs: Any) -> list[Expected]:
    """Each pair adds one of the values, over its divisor, to one of the results."""
    exact = setting.maths.lift(values)
    sums, sizes, counts = np.zeros(shape, exact.dtype), np.zeros(shape), np.zeros(shape)
    for result, value, divisor in pairs:
        sums[result] += exact[value] / divisor
        sizes[result] += abs(values[value]) / divisor
        counts[result] += 1
    computing = setting.format.computing
    return [Expected(sums, (counts + 1) * (2.0**-computing.precision * sizes + computing.smallest))]


def avg_pool(setting: Setting, x: Array, **options: Any) -> list[Expected]:
    pairs = [(window, place, divisor) for window, places, divisor in _windows(x, **options) for place in places]
    return _quotients(setting, x, pooled_shape(x, **_geometry(options)), pairs)


def avg_pool_backward(setting: Setting, dy: Array, x: Array, **options: Any) -> list[Expected]:
    pairs = [(place, window, divisor) for window, places, divisor in _windows(x, **options) for place in places]
    return _quotients(setting, dy, x.shape, pairs)


def _ignores_other_planes(op: str, run: Runner, draws: Draws) -> bool:
    arrays = [draws.bell((3, 19, 3, 4))] * op.endswith("_backward") + [draws.bell((3, 19, 6, 7))]
    alone = run(op, *[each[1:2, 17:18] for each in arrays], 3, stride=2, padding=1)
    return same_bits(run(op, *arrays, 3, stride=2, padding=1)[1:2, 17:18], alone)


def _contract(op: str, bound: str, extras: list[Any], reference: Any) -> Contract:
    invariants = {"other samples and channels change no bit": functools.partial(_ignores_other_planes, op)}
    return Contract(op, bound, functools.partial(_cases, extras, op.endswith("_backward")), reference, invariants)


CONTRACTS = [
    _contract("max_pool", "exact", _OF_LARGEST, max_pool),
    _contract("max_pool_backward", "the IEEE sum in order of the windows", _OF_LARGEST, max_pool_backward),
    _contract("avg_pool", "a rounding for each term", _OF_MEANS, avg_pool),
    _contract("avg_pool_backward", "a rounding for each term", _OF_MEANS, avg_pool_backward),
]

# A shape has the batch, the channels, the height and the width.
IMAGES = [(8, 64, 56, 56), (8, 256, 14, 14)]
WORKLOADS = {
    op: Workload(
        "x",
        2,
        f"pkc.{op}(x, 3, stride=1, padding=1{{}})",
        f"pkc.{op}_backward(dy, x, 3, stride=1, padding=1{{}})",
        f"pt.{op}(x, 3, stride=1, padding=1)",
        axes=Axes("nchw", {"x": "nchw", "out": "nchw"}, IMAGES, lambda *lengths: 9 * math.prod(lengths)),
        peers={"torch": f"F.{op}2d(x, 3, 1, 1)"},
    )
    for op in ("max_pool", "avg_pool")
}
