"""The contracts of attention."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pkc.contracts.draws import Draws
from pkc.contracts.formats import Array, same_bits
from pkc.contracts.model import Case, Contract, Expected, Invariant, Runner, Setting, size_of
from pkc.contracts.products import roundings
from pkc.contracts.rows import total
from pkc.contracts.workload import Axes, Workload


def _inputs(draws: Draws, batch: int, heads: int, shared: int, queries: int, keys: int, *widths: int) -> dict[str, Any]:
    return {
        "q": draws.bell((batch, heads, queries, widths[0])),
        "k": draws.bell((batch, shared, keys, widths[0])),
        "v": draws.bell((batch, shared, keys, widths[-1])),
    }


def cases(draws: Draws) -> Iterator[Case]:
    # Small, for float64's exact values; decoding; several blocks and chunks; runs along the width; and empty axes.
    for sizes in [
        (1, 1, 1, 1, 1, 1),
        (2, 2, 1, 3, 5, 4, 3),
        (1, 2, 2, 7, 4, 5),
        (2, 6, 2, 1, 301, 24),
        (1, 2, 1, 70, 300, 20, 33),
        (1, 1, 1, 3, 9, 300, 150),
        (1, 2, 1, 3, 0, 4),
        (1, 2, 1, 0, 3, 4),
    ]:
        arrays = _inputs(draws, *sizes)
        yield Case(arrays)
        yield Case(arrays | {"causal": True, "scale": 0.9})
    for queries, keys in [(4, 7), (14, 45)]:
        arrays = _inputs(draws, 2, 2, 1, queries, keys, 6)
        attends = draws.uniform((2, 1, queries, keys)) < 0.7
        attends[0, 0, 1] = False
        yield Case(arrays | {"mask": attends})
        yield Case(arrays | {"mask": attends[:, :, :1], "causal": True})
        yield Case(arrays | {"mask": np.where(attends[0, 0], draws.bell((2, queries, keys), 3), -np.inf)})
        yield Case(arrays | {"scale": 40.0})  # most weights underflow
        yield Case(arrays | {"scale": -1.0})
        padded = {name: array.copy() for name, array in arrays.items()}
        padded["k"][:, :, ::3], padded["v"][:, :, ::3] = np.nan, np.inf
        yield Case(padded | {"mask": np.arange(keys) % 3 > 0})


def backward_cases(draws: Draws) -> Iterator[Case]:
    for case in cases(draws):
        q, v = case.arguments["q"], case.arguments["v"]
        yield Case({"dy": draws.bell((*q.shape[:3], v.shape[3]))} | case.arguments)


def _transposed(values: Any) -> Any:
    return np.swapaxes(values, -1, -2)


class Weights:
    """The exact softmax of the scores, and a bound on each weight's error. A key that no query sees counts as 0."""

    def __init__(
        self, setting: Setting, q: Array, k: Array, v: Array, mask: Any, causal: bool, scale: float | None
    ) -> None:
        format, self.lift = setting.format.computing, setting.maths.lift
        self.unit, self.smallest = 2.0**-format.precision, format.smallest
        self.scale = format.round(np.array(q.shape[3] ** -0.5 if scale is None else scale)).item()
        self.group = q.shape[1] // k.shape[1]
        queries, keys = q.shape[2], k.shape[2]
        added = np.zeros(()) if mask is None else np.where(mask, 0, -np.inf) if mask.dtype == bool else mask
        sees = np.broadcast_to(added > -np.inf, (*q.shape[:3], keys))
        sees = sees & np.tri(queries, keys, keys - queries if causal else keys, dtype=bool)
        self.k, self.v = (
            np.where(_transposed(sees.any(2, keepdims=True)), each.repeat(self.group, 1), 0) for each in (k, v)
        )

        added = np.where(sees, added, 0)
        scores = np.matmul(self.lift(q), self.lift(_transposed(self.k))) * self.scale + added
        largest = np.where(sees, scores, -1e300).max(-1, keepdims=True, initial=-1e300)
        distance = np.where(sees, largest - scores, 0)
        e = np.where(sees, setting.maths.library.exp(-np.minimum(distance, 5000)), 0)
        self.p = e / np.maximum(total(e), 1)
        self.size = size_of(self.p)

        # An exponent's error is its weight's relative error, and the mean of those is the total's.
        products = np.matmul(abs(q), abs(_transposed(self.k))) * abs(self.scale)
        exponent = self.unit * ((roundings(q.shape[3]) + 2) * products + abs(added) + 2 * size_of(distance) + 5)
        relative = np.expm1(
            exponent + total(self.size * np.expm1(exponent)) + 3 * self.unit + keys * 2.0**-17 * self.unit
        )
        self.error = self.size * relative + sees * 2.0 ** (format.min_exponent + 1)

    def chain(self, weights: Any, errors: Array, values: Array, factor: float = 1) -> tuple[Any, Array]:
        """Of the last axis of the weights with the rows of the values. Each link rounds, and so does the factor."""
        links = weights.shape[-1] + 1
        error = np.matmul(errors + links * self.unit * (size_of(weights) + errors), abs(values)) + links * self.smallest
        return np.matmul(weights, self.lift(values)) * factor, error * abs(factor) + self.smallest

    def over_group(self, values: Any) -> Any:
        """With the queries of a group's heads as one axis."""
        batch, heads, queries, columns = values.shape
        return values.reshape(batch, heads // self.group, self.group * queries, columns)


def attention(
    setting: Setting, q: Array, k: Array, v: Array, mask: Any = None, causal: bool = False, scale: float | None = None
) -> list[Expected]:
    weights = Weights(setting, q, k, v, mask, causal, scale)
    return [Expected(*weights.chain(weights.p, weights.error, weights.v))]


def attention_backward(
    setting: Setting,
    dy: Array,
    q: Array,
    k: Array,
    v: Array,
    mask: Any = None,
    causal: bool = False,
    scale: float | None = None,
) -> list[Expected]:
    weights = Weights(setting, q, k, v, mask, causal, scale)
    unit, most = weights.unit, weights.size + weights.error
    dp = np.matmul(weights.lift(dy), weights.lift(_transposed(weights.v)))
    dp_size = np.matmul(abs(dy), abs(_transposed(weights.v)))
    dp_error = roundings(v.shape[3]) * unit * dp_size
    deviation = dp - total(weights.p * dp)
    mean_error = total(weights.error * dp_size + most * (dp_error + k.shape[2] * unit * dp_size))
    ds = weights.p * deviation
    ds_error = (
        (weights.error + 2 * unit * most) * size_of(deviation) + most * (dp_error + mean_error) + weights.smallest
    )

    def by_key(values: Any) -> Any:
        return _transposed(weights.over_group(values))

    return [
        Expected(*weights.chain(ds, ds_error, weights.k, weights.scale)),
        Expected(*weights.chain(by_key(ds), by_key(ds_error), weights.over_group(q), weights.scale)),
        Expected(*weights.chain(by_key(weights.p), by_key(weights.error), weights.over_group(dy))),
    ]


def _results(run: Runner, op: str, arrays: dict[str, Any], dy: Array, **options: Any) -> list[Array]:
    return [run(op, **arrays, **options)] if op == "attention" else list(run(op, dy, **arrays, **options))


def _ignores_padding(op: str) -> Invariant:
    def invariant(run: Runner, draws: Draws) -> list[Any]:
        arrays, dy = _inputs(draws, 1, 2, 1, 15, 40, 12), draws.bell((1, 2, 15, 12))
        first, *of_keys = _results(run, op, arrays, dy)
        held = []
        for places, filling in [([0] * 261, np.nan), ([40] * 30, np.inf), ([3, 3, 17, 39], -np.inf)]:
            padded = arrays | {name: np.insert(arrays[name], places, filling, 2) for name in "kv"}
            found = _results(run, op, padded, dy, mask=np.insert(np.ones(40, bool), places, False))
            held += list(map(same_bits, found, [first, *(np.insert(each, places, 0, 2) for each in of_keys)]))
        return held

    return invariant


def _masks_agree(op: str) -> Invariant:
    def invariant(run: Runner, draws: Draws) -> list[bool]:
        arrays, dy = _inputs(draws, 1, 2, 1, 50, 70, 12), draws.bell((1, 2, 50, 12))
        sees = np.tri(50, 70, 20, dtype=bool)
        expected = _results(run, op, arrays, dy, causal=True)
        masks = [sees, np.where(sees, 0, -np.inf), np.where(sees, 0, -draws.format.largest)]
        return [all(map(same_bits, _results(run, op, arrays, dy, mask=mask), expected)) for mask in masks]

    return invariant


def _decodes_as_it_prefills(op: str) -> Invariant:
    def invariant(run: Runner, draws: Draws) -> list[bool]:
        arrays, dy = _inputs(draws, 1, 4, 2, 67, 67, 20), draws.bell((1, 4, 67, 20))
        whole = _results(run, op, arrays, dy, causal=True)[0]
        held = []
        for query in (0, 30, 66):
            own = np.s_[:, :, query : query + 1]
            alone = {"q": arrays["q"][own]} | {name: arrays[name][:, :, : query + 1] for name in "kv"}
            held.append(same_bits(_results(run, op, alone, dy[own])[0], whole[own]))
        return held

    return invariant


def _has_no_key(op: str) -> Invariant:
    def invariant(run: Runner, draws: Draws) -> list[bool]:
        found = _results(run, op, _inputs(draws, 1, 1, 1, 3, 5, 4), draws.bell((1, 1, 3, 4)), mask=np.array(False))
        return [same_bits(each, np.zeros(each.shape)) for each in found]

    return invariant


def _huge_scores_pick_one_value(run: Runner, draws: Draws) -> bool:
    arrays = _inputs(draws, 1, 1, 1, 1, 9, 4) | {"q": np.ones((1, 1, 1, 4)), "k": np.zeros((1, 1, 9, 4))}
    arrays["k"][0, 0, :, 0] = np.arange(9)
    return same_bits(run("attention", **arrays, scale=1e30), arrays["v"][:, :, -1:] + 0)


def _bad_score_spoils_one_query(run: Runner, draws: Draws) -> list[Any]:
    arrays = _inputs(draws, 1, 1, 1, 4, 9, 4)
    mask = np.zeros((4, 9))
    mask[1, 5], mask[2, 0], mask[:, 7] = np.nan, np.inf, -np.inf
    y = run("attention", **arrays, mask=mask)[0, 0]
    dv = run("attention_backward", arrays["q"], **arrays, mask=mask)[2][0, 0]
    return [np.isnan(y[1:3]).all(), np.isfinite(y[::3]).all(), np.isnan(dv[:7]).all(), not dv[7].any()]


def _invariants(op: str) -> dict[str, Invariant]:
    return {
        "masked keys change no bit, wherever they are and whatever they hold": _ignores_padding(op),
        "causal, a boolean mask and an added mask agree": _masks_agree(op),
        "a query alone against a cache is as in a causal pass": _decodes_as_it_prefills(op),
        "a query with no key gives +0": _has_no_key(op),
    }


CONTRACTS = [
    Contract(
        "attention",
        "each weight's error, and one rounding a key, of the sum of its terms' sizes",
        cases,
        attention,
        _invariants("attention")
        | {
            "scores of 1e30 pick one value": _huge_scores_pick_one_value,
            "a score of NaN or +inf makes its query NaN, and no other": _bad_score_spoils_one_query,
        },
    ),
    Contract(
        "attention_backward",
        "that of attention, carried through the softmax's gradient",
        backward_cases,
        attention_backward,
        _invariants("attention_backward"),
    ),
]


def _workload(causal: bool, shapes: list[tuple[int, ...]]) -> Workload:
    """A shape is the batch, the heads of q and of k, the queries, the keys and the width."""
    of = {"x": "bhqd", "k": "bgkd", "v": "bgkd", "out": "bhqd"}
    options = ", causal=True" * causal
    arguments = f"x, k, v, is_causal={causal}, enable_gqa=x.shape[1] > k.shape[1]"
    return Workload(
        "x k v",
        0,
        f"pkc.attention(x, k, v{options}{{}})",
        f"pkc.attention_backward(dy, x, k, v{options}{{}})",
        f"pt.scaled_dot_product_attention({arguments})",
        gradients="x k v",
        axes=Axes("bhgqkd", of, shapes, lambda b, h, g, q, k, d: b * h * q * k * d * (1 if causal else 2)),
        peers={"torch": f"F.scaled_dot_product_attention({arguments})"},
    )


WORKLOADS = {
    "attention": _workload(
        False,
        [
            (32, 12, 12, 128, 128, 32),
            (4, 12, 12, 512, 512, 64),
            (1, 32, 8, 1, 4096, 128),
            (8, 9, 3, 1, 512, 64),
            (1, 12, 12, 1, 1024, 64),
        ],
    ),
    "attention_causal": _workload(True, [(8, 9, 3, 128, 128, 64), (1, 9, 3, 512, 512, 64), (1, 4, 2, 4096, 4096, 128)]),
}
