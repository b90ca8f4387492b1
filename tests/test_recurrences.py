"""The recurrences on long sequences and in the layouts that models use, their memory, and their bad input."""

import tracemalloc

import numpy as np
import pytest
from calls import fingerprint

import pkc
from pkc.contracts import FORMATS, tester
from pkc.contracts.model import Case


def scan_arrays(batch, tokens, heads, groups, width, size, by_row=False):
    random = np.random.default_rng(0)
    return {
        "x": random.standard_normal((batch, tokens, heads, width), np.float32),
        "dt": random.random((batch, tokens, heads), np.float32) / 8,
        "a": -random.random((heads, size) if by_row else heads, np.float32),
        "b": random.standard_normal((batch, tokens, groups, size), np.float32),
        "c": random.standard_normal((batch, tokens, groups, size), np.float32),
    }


def delta_rule_arrays(batch, tokens, heads, groups, width, size, by_row=False):
    random = np.random.default_rng(0)
    k = random.standard_normal((batch, tokens, groups, size), np.float32)
    return {
        "q": random.standard_normal(k.shape, np.float32),
        "k": k / np.linalg.norm(k, axis=3, keepdims=True),
        "v": random.standard_normal((batch, tokens, heads, width), np.float32),
        "g": -random.random((batch, tokens, heads, size) if by_row else (batch, tokens, heads), np.float32) / 16,
        "beta": random.random((batch, tokens, heads), np.float32),
    }


ARRAYS = {"selective_scan": scan_arrays, "gated_delta_rule": delta_rule_arrays}
each_op = pytest.mark.parametrize("op", ARRAYS)
each_decay = pytest.mark.parametrize("by_row", [False, True])


def data_of(arrays):
    return arrays["x" if "x" in arrays else "v"]


def in_parts(op, arrays, parts, backend):
    """y and the last state, from one call for each part of the tokens."""
    outputs, state = [], None
    for part in parts:
        own = {name: array if name == "a" else array[:, part] for name, array in arrays.items()}
        y, state = getattr(pkc, op)(**own, state=state, backend=backend)
        outputs.append(y)
    return np.concatenate(outputs, 1), state


@each_op
@each_decay
def test_decoding_and_any_cuts_have_the_bits_of_one_pass(op, by_row, backend, threads):
    threads(3)
    is_mamba_1 = op == "selective_scan" and by_row
    arrays = ARRAYS[op](2, 70, 130, 1, 1, 16, True) if is_mamba_1 else ARRAYS[op](2, 70, 2, 1, 80, 40, by_row)
    whole = fingerprint(getattr(pkc, op)(**arrays, backend="scalar"))
    assert fingerprint(in_parts(op, arrays, [np.s_[t : t + 1] for t in range(70)], backend)) == whole
    assert fingerprint(in_parts(op, arrays, np.s_[:31, 31:31, 31:65, 65:], backend)) == whole


@each_op
def test_the_gradients_of_a_sequence_with_longer_chunks_have_the_bits_of_its_halves(op, backend):
    arrays = ARRAYS[op](1, 4200, 1, 1, 3, 2)
    dy, backward = data_of(arrays)[:, ::-1], getattr(pkc, f"{op}_backward")
    early, late = ({n: a if n == "a" else a[:, part] for n, a in arrays.items()} for part in np.s_[:2000, 2000:])
    of_late = backward(dy[:, 2000:], None, **late, state=getattr(pkc, op)(**early)[1])
    of_early = backward(dy[:, :2000], of_late[5], **early)
    for name, whole, *halves in zip(arrays, backward(dy, None, **arrays, backend=backend), of_early, of_late):  # noqa: B905
        assert name == "a" or whole.tobytes() == np.hstack(halves).tobytes(), name


@each_op
def test_the_bound_holds_and_stays_small_on_a_long_sequence(op):
    arrays = ARRAYS[op](1, 1000, 1, 1, 4, 32)
    case = Case({name: array.astype(np.float64) for name, array in arrays.items()})
    targets, outcome = tester.targets_of(op, case, FORMATS["float32"]), tester.Outcome(op, "float32", "auto")
    tester.compare(outcome, getattr(pkc, op)(**arrays), targets, "")
    assert not outcome.failures
    y = targets[0]
    assert (y.allowed * FORMATS["float32"].ulp(y.nearest)).max() < 0.01 * abs(y.nearest).max()


def test_channels_may_lie_before_tokens(backend):
    arrays = scan_arrays(2, 50, 140, 1, 1, 16, by_row=True)
    moved = {name: each if name == "a" else each.swapaxes(1, 2).copy().swapaxes(1, 2) for name, each in arrays.items()}
    assert fingerprint(pkc.selective_scan(**moved, backend=backend)) == fingerprint(pkc.selective_scan(**arrays))


@each_op
def test_16_bit_data_beside_float32_is_rounded_once(op):
    arrays, name = ARRAYS[op](1, 9, 2, 1, 20, 5), "x" if op == "selective_scan" else "v"
    narrow = arrays[name].astype(np.float16)
    y, state = getattr(pkc, op)(**arrays | {name: narrow.astype(np.float32)})
    assert fingerprint(getattr(pkc, op)(**arrays | {name: narrow})) == fingerprint([y.astype(np.float16), state])


@each_op
def test_no_array_holds_the_state_of_every_token(op):
    arrays = ARRAYS[op](1, 256, 2, 1, 64, 64)
    data = data_of(arrays)
    tracemalloc.start()
    try:
        getattr(pkc, op)(**arrays)
        forward = tracemalloc.get_traced_memory()[1]
        getattr(pkc, f"{op}_backward")(data, None, **arrays)
        backward = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert forward < 1.5 * data.nbytes
    assert backward < 8 * data.nbytes  # the states would take 64 times


@pytest.mark.parametrize(
    ("op", "name", "shape", "message"),
    [
        ("selective_scan", "x", (2, 3, 4), r"x must have four axes, \(batch, tokens, heads, width\)"),
        ("selective_scan", "dt", (2, 4, 3), r"dt must have shape \(batch, tokens, heads\), \(2, 3, 4\), got \(2, 4, 3"),
        ("selective_scan", "a", (4, 5), r"a must have shape \(heads\), \(4,\), or \(heads, size\), \(4, 6\), got"),
        ("selective_scan", "b", (2, 3, 6), "b must have four axes"),
        ("selective_scan", "b", (2, 3, 3, 6), "b must have groups that divide the heads of x"),
        ("selective_scan", "b", (2, 3, 0, 6), "b must have groups that divide the heads of x"),
        ("selective_scan", "b", (1, 3, 2, 6), r"b must have shape \(batch, tokens, groups, size\), \(2, 3, 2, 6\)"),
        ("selective_scan", "c", (2, 3, 1, 6), "c must have shape"),
        ("selective_scan", "state", (2, 4, 6, 5), r"state must have shape \(batch, heads, width, size\)"),
        ("gated_delta_rule", "q", (2, 3, 4, 6), r"q must have shape \(batch, tokens, key heads, key width\)"),
        ("gated_delta_rule", "k", (2, 3, 3, 6), "k must have key heads that divide the heads of v"),
        ("gated_delta_rule", "g", (2, 3, 4, 5), r"g must have shape .*, or \(batch, tokens, heads, key width\)"),
        ("gated_delta_rule", "beta", (2, 3, 2), "beta must have shape"),
        ("gated_delta_rule", "state", (2, 4, 5, 6), r"state must have shape \(batch, heads, key width, width\)"),
        ("selective_scan_backward", "dy", (2, 3, 4, 6), "dy must have shape"),
        ("gated_delta_rule_backward", "dstate", (2, 4, 5, 6), "dstate must have shape"),
    ],
)
def test_a_wrong_shape_is_named(op, name, shape, message):
    arrays = ARRAYS[op.removesuffix("_backward")](2, 3, 4, 2, 5, 6)
    upstream = {"dy": None, "dstate": None} if op.endswith("_backward") else {}
    with pytest.raises(ValueError, match=f"^{message}"):
        getattr(pkc, op)(**arrays | upstream | {name: np.ones(shape)})
