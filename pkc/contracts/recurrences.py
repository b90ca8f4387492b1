"""The contracts of the selective scan and the gated delta rule."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from pkc.contracts import recurrence_references
from pkc.contracts.draws import Draws
from pkc.contracts.formats import Array, same_bits
from pkc.contracts.model import Case, Contract, Runner
from pkc.contracts.workload import Axes, Workload

Arrays = dict[str, Any]


def _scan_inputs(draws: Draws, sizes: tuple[int, ...], by_row: bool) -> Arrays:
    batch, tokens, heads, groups, width, size = sizes
    return {
        "x": draws.bell((batch, tokens, heads, width)),
        "dt": draws.uniform((batch, tokens, heads), 0, 0.5),
        "a": draws.uniform((heads, size) if by_row else (heads,), -2, 0),
        "b": draws.bell((batch, tokens, groups, size)),
        "c": draws.bell((batch, tokens, groups, size)),
        "state": draws.bell((batch, heads, width, size)),
    }


def _delta_rule_inputs(draws: Draws, sizes: tuple[int, ...], by_row: bool) -> Arrays:
    batch, tokens, heads, groups, width, size = sizes
    return {
        "q": draws.bell((batch, tokens, groups, size)),
        "k": draws.bell((batch, tokens, groups, size), 1 / math.sqrt(size + 1)),
        "v": draws.bell((batch, tokens, heads, width)),
        "g": draws.uniform((batch, tokens, heads, size) if by_row else (batch, tokens, heads), -0.5, 0),
        "beta": draws.uniform((batch, tokens, heads)),
        "state": draws.bell((batch, heads, size, width)),
    }


@dataclass(frozen=True)
class Recurrence:
    """An op, and the names of its arrays."""

    op: str
    inputs: Callable[[Draws, tuple[int, ...], bool], Arrays]
    data: str
    decay: str
    key: str
    query: str

    def with_upstream(self, draws: Draws, arrays: Arrays) -> Arrays:
        return {"dy": draws.bell(arrays[self.data].shape), "dstate": draws.bell(arrays["state"].shape)} | arrays

    def examples(self, draws: Draws) -> Iterator[Arrays]:
        """With each kind of decay."""
        yield self.inputs(draws, (2, 35, 2, 1, 3, 5), False)
        yield self.inputs(draws, (2, 35, 2, 1, 1, 5), True)

    def gradients(self, run: Runner, arrays: Arrays) -> Arrays:
        names = [name for name in arrays if name not in ("dy", "dstate")]
        return dict(zip(names, run(f"{self.op}_backward", **arrays), strict=True))


# The batch, the tokens, the heads, the groups, the width and the size.
_SIZES = [
    # Small, for float64's exact values.
    (1, 1, 1, 1, 1, 1),
    (2, 3, 2, 1, 3, 2),
    (1, 5, 4, 2, 1, 3),
    # Several chunks, bands and runs; a whole band; and bands of heads.
    (1, 35, 2, 1, 70, 35),
    (2, 1, 1, 1, 64, 64),
    (1, 3, 140, 2, 1, 4),
    # Empty axes.
    (2, 0, 2, 1, 3, 2),
    (0, 2, 2, 1, 3, 2),
    (1, 2, 2, 1, 0, 2),
    (1, 2, 2, 1, 3, 0),
]


def _cases(kind: Recurrence, is_backward: bool, draws: Draws) -> Iterator[Case]:
    def drawn(sizes: tuple[int, ...], by_row: bool) -> Arrays:
        arrays = kind.inputs(draws, sizes, by_row)
        return kind.with_upstream(draws, arrays) if is_backward else arrays

    for by_row in (False, True):
        for sizes in _SIZES:
            yield Case(drawn(sizes, by_row))
        arrays = drawn((1, 4, 2, 1, 2, 3), by_row)
        yield Case(arrays | {kind.decay: arrays[kind.decay] * 512})  # some decays underflow
        yield Case(arrays | {"state": None} | ({"dstate": None} if is_backward else {}))
        if is_backward:
            yield Case(arrays | {"dy": None})


def _has_tokens(name: str) -> bool:
    return name not in ("a", "state", "dstate")


def _tokens(arrays: Arrays, part: slice) -> Arrays:
    return {name: array[:, part] if _has_tokens(name) else array for name, array in arrays.items()}


def _can_be_cut(kind: Recurrence, run: Runner, draws: Draws) -> list[bool]:
    held = []
    for arrays in kind.examples(draws):
        y, last = run(kind.op, **arrays)
        state = arrays["state"]
        for part in np.s_[:1, 1:1, 1:34, 34:]:
            own, state = run(kind.op, **_tokens(arrays, part) | {"state": state})
            state = state.astype(draws.format.computing.name)  # so that the runner does not round it
            held.append(same_bits(own, y[:, part]))
        held.append(same_bits(state.astype(np.float64), last))
    return held


def _gradients_can_be_cut(kind: Recurrence, run: Runner, draws: Draws) -> list[bool]:
    held, wide = [], draws.format.computing.name
    for inputs in kind.examples(draws):
        arrays = kind.with_upstream(draws, inputs)
        whole = kind.gradients(run, arrays)
        middle = run(kind.op, **_tokens(inputs, np.s_[:9]))[1].astype(wide)
        late = kind.gradients(run, _tokens(arrays, np.s_[9:]) | {"state": middle})
        early = kind.gradients(run, _tokens(arrays, np.s_[:9]) | {"dstate": late["state"].astype(wide)})
        held.append(same_bits(early["state"], whole["state"]))
        held += [same_bits(np.hstack([early[name], late[name]]), whole[name]) for name in whole if _has_tokens(name)]
    return held


def _ignores_padding(kind: Recurrence, run: Runner, draws: Draws) -> list[bool]:
    held = []
    for example in kind.examples(draws):
        arrays: dict[str, Any] = _tokens(example, np.s_[:6]) | {"state": None}
        y, state = run(kind.op, **_tokens(arrays, np.s_[4:]))
        for name in (kind.data, kind.key):
            padded = arrays[name].copy()
            padded[:, :4] *= 0  # which keeps the signs
            found, last = run(kind.op, **arrays | {name: padded})
            held += [same_bits(found, np.insert(y, [0] * 4, 0, 1)), same_bits(last, state)]
    return held


def _ignores_the_batch(kind: Recurrence, is_backward: bool, run: Runner, draws: Draws) -> list[bool]:
    def results(arrays: Arrays) -> list[Array]:
        if not is_backward:
            return list(run(kind.op, **arrays))
        return [gradient for name, gradient in kind.gradients(run, arrays).items() if name != "a"]

    held = []
    for example in kind.examples(draws):
        arrays = _tokens(kind.with_upstream(draws, example) if is_backward else example, np.s_[:3])
        arrays[kind.data][0, 1] = np.nan
        alone = results({name: array if name == "a" else array[1:] for name, array in arrays.items()})
        held += [same_bits(own, among[1:]) for own, among in zip(alone, results(arrays), strict=True)]
    return held


def _sharing_is_repeating(kind: Recurrence, run: Runner, draws: Draws) -> list[bool]:
    arrays = kind.inputs(draws, (1, 4, 6, 2, 3, 5), False)
    repeated = {name: arrays[name].repeat(3, 2) for name in (kind.key, kind.query)}
    repeated[kind.decay] = arrays[kind.decay][..., None].repeat(5, -1)
    return list(map(same_bits, run(kind.op, **arrays), run(kind.op, **arrays | repeated)))


def _forgets(kind: Recurrence, run: Runner, draws: Draws) -> list[bool]:
    arrays = kind.inputs(draws, (1, 4, 2, 1, 3, 5), False)
    arrays[kind.decay][...] = -np.inf
    y, state = run(kind.op, **arrays)
    alone = run(kind.op, **_tokens(arrays, np.s_[3:]) | {"state": None})
    return [np.isfinite(y).all(), same_bits(y[:, 3:], alone[0]), same_bits(state, alone[1])]


def _contracts(kind: Recurrence, bound: str) -> list[Contract]:
    def of(function: Any, *more: Any) -> Any:
        return functools.partial(function, kind, *more)

    forward = {
        "a sequence that is cut, with its state passed on, has the bits of one pass": of(_can_be_cut),
        "leading zeros on a zero state give +0, and change no later bit": of(_ignores_padding),
        "a sequence does not depend on the batch": of(_ignores_the_batch, False),
        "a shared key or decay gives the bits of a repeated one": of(_sharing_is_repeating),
        "a decay of -inf forgets the state": of(_forgets),
    }
    backward = {
        "cutting a sequence changes no bit of its tokens' gradients": of(_gradients_can_be_cut),
        "a sequence's gradients do not depend on the batch": of(_ignores_the_batch, True),
    }
    name, carried = f"{kind.op}_backward", f"that of {kind.op}, carried through the chain rule"
    return [
        Contract(kind.op, bound, of(_cases, False), getattr(recurrence_references, kind.op), forward),
        Contract(name, carried, of(_cases, True), getattr(recurrence_references, name), backward),
    ]


CONTRACTS = [
    *_contracts(
        Recurrence("selective_scan", _scan_inputs, data="x", decay="a", key="b", query="c"),
        "a few roundings a token, which decay as the state does",
    ),
    *_contracts(
        Recurrence("gated_delta_rule", _delta_rule_inputs, data="v", decay="g", key="k", query="q"),
        "a few roundings a token, which decay in the norm of each of the state's columns",
    ),
]


def _workload(op: str, inputs: str, axes: Axes, peer: str) -> Workload:
    """The peer is transformers' own path for a CPU. Only y is compared."""
    arguments = inputs.replace(" ", ", ")
    return Workload(
        " ".join(sorted(inputs.split(), key=lambda name: name != "x")),
        0,
        f"pkc.{op}({arguments}{{}})[0]",
        f"pkc.{op}_backward(dy, None, {arguments}{{}})[:5]",
        f"pt.{op}({arguments})[0]",
        gradients=inputs,
        takes_out=False,
        axes=axes,
        peers={"torch": peer},
    )


_SCAN_VALUES = {"dt": lambda normal: abs(normal) / 10, "a": lambda normal: -1 - abs(normal)}
_DELTA_RULE_VALUES = {
    "k": lambda normal: normal / normal.shape[-1] ** 0.5,
    "g": lambda normal: -abs(normal) / 10,
    "beta": lambda normal: abs(normal) / (1 + abs(normal)),
}

# A shape has the letters of its `Axes`: the batch, the tokens, the heads, the groups, the width and the size.
WORKLOADS = {
    "selective_scan": _workload(
        "selective_scan",
        "x dt a b c",
        Axes(
            "bthgwn",
            {"x": "bthw", "dt": "bth", "a": "h", "b": "btgn", "c": "btgn", "out": "bthw"},
            [(1, tokens, 24, 1, 64, 128) for tokens in (256, 2048, 1)],
            lambda b, t, h, g, w, n: 3 * b * t * h * w * n,
            values=_SCAN_VALUES,
        ),
        "modeling('mamba2').mamba2_chunk_scan(x, dt, a, b, c, min(256, x.shape[1]))",
    ),
    "selective_scan_by_channel": _workload(
        "selective_scan",
        "x dt a b c",
        Axes(
            "bthn",
            {"x": "bth1", "dt": "bth", "a": "hn", "b": "bt1n", "c": "bt1n", "out": "bth1"},
            [(1, tokens, 1536, 16) for tokens in (256, 2048, 1)],
            lambda b, t, h, n: 16 * b * t * h * n,  # most are the exponential's
            values=_SCAN_VALUES,
        ),
        "modeling('mamba').mamba_selective_scan(x[..., 0].mT, dt.mT, a, b[:, :, 0].mT, c[:, :, 0].mT).mT[..., None]",
    ),
    "gated_delta_rule": _workload(
        "gated_delta_rule",
        "q k x g beta",
        Axes(
            "bthgwn",
            {"x": "bthw", "q": "btgn", "k": "btgn", "g": "bth", "beta": "bth", "out": "bthw"},
            [(1, tokens, 32, 16, 128, 128) for tokens in (256, 2048, 1)],
            lambda b, t, h, g, w, n: 4 * b * t * h * w * n,
            values=_DELTA_RULE_VALUES,
        ),
        "modeling('qwen3_next').torch_chunk_gated_delta_rule"
        "(q * q.shape[3] ** 0.5, k, x, g, beta, min(64, x.shape[1]))[0]",
    ),
}
