"""The contracts of softmax, its logarithm and logsumexp."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pkc.contracts.draws import Draws
from pkc.contracts.formats import Array, same_bits
from pkc.contracts.model import Case, Contract, Expected, Invariant, Runner, Setting, size_of
from pkc.contracts.rows import Softmax, logits, total
from pkc.contracts.workload import Workload, unary


def cases(draws: Draws, **options: Any) -> Iterator[Case]:
    for x, random in logits(draws):
        yield Case({"x": x}, random)
    yield Case({"x": draws.bell((3, 70, 45), 3), "axis": 1} | options, True)


def backward_cases(draws: Draws) -> Iterator[Case]:
    for x, random in logits(draws):
        yield Case({"dy": draws.bell(x.shape), "x": x}, random)
        if x.size < 10**4:
            sparse = draws.any_size(x.shape, -24, 24) * (draws.integers(x.shape, x.shape[-1]) < 2)
            yield Case({"dy": sparse, "x": x}, random)
    yield Case({"dy": draws.bell((70, 45)), "x": draws.bell((70, 45), 3), "axis": 0}, True)


def _along(axis: int, value: Any, error: Any, type: str | None = None) -> list[Expected]:
    return [Expected(np.moveaxis(value, -1, axis), np.moveaxis(error, -1, axis), type)]


def log_softmax(setting: Setting, x: Array, axis: int = -1, dtype: str | None = None) -> list[Expected]:
    row = Softmax(setting, np.moveaxis(x, axis, -1))
    return _along(axis, row.mark(row.log_p), row.log_error(row.log_p), dtype)


def softmax(setting: Setting, x: Array, axis: int = -1, dtype: str | None = None) -> list[Expected]:
    row = Softmax(setting, np.moveaxis(x, axis, -1))
    return _along(axis, row.mark(row.p), row.p_error(row.p), dtype)


def logsumexp(setting: Setting, x: Array, axis: int = -1) -> list[Expected]:
    row = Softmax(setting, np.moveaxis(x, axis, -1))
    value, error = row.logsumexp()
    return [
        Expected(np.where(row.valid[..., 0], value[..., 0], x.max(axis)), error[..., 0], setting.format.computing.name)
    ]


def log_softmax_backward(setting: Setting, dy: Array, x: Array, axis: int = -1) -> list[Expected]:
    row, g = Softmax(setting, np.moveaxis(x, axis, -1)), setting.maths.lift(np.moveaxis(dy, axis, -1))
    spread = row.p * total(abs(g))
    return _along(axis, row.mark(g - row.p * total(g)), row.p_error(spread) + setting.sum_error(abs(g) + spread))


def softmax_backward(setting: Setting, dy: Array, x: Array, axis: int = -1) -> list[Expected]:
    row, g = Softmax(setting, np.moveaxis(x, axis, -1)), setting.maths.lift(np.moveaxis(dy, axis, -1))
    terms = row.p * g
    size = abs(terms) + row.p * total(abs(terms))
    error = row.p_error(size) + size_of(row.p) * total(row.p_error(terms)) + setting.sum_error(size)
    return _along(axis, row.mark(terms - row.p * total(terms)), error)


def logsumexp_backward(setting: Setting, dy: Array, x: Array) -> list[Expected]:
    row = Softmax(setting, x)
    value = row.p * dy[..., None]
    return [Expected(row.mark(value), row.p_error(value))]


def _sums_to_one(run: Runner, draws: Draws) -> Any:
    log_p = run("log_softmax", draws.bell((9, 333), 3))
    return abs(np.exp(log_p).sum(axis=-1) - 1) <= 4 * draws.format.ulp(8.0)


def _ignores_a_constant(run: Runner, draws: Draws) -> bool:
    x = draws.integers((9, 333), 64) / 4  # which stays exact when shifted
    return same_bits(run("log_softmax", x + 32), run("log_softmax", x))


def _permutes(op: str, inputs: int = 1) -> Invariant:
    def invariant(run: Runner, draws: Draws) -> list[bool]:
        results = []
        for shape in [(40, 10), (3, 9001)]:
            arrays, order = [draws.bell(shape, 3) for _ in range(inputs)], np.argsort(draws.words(shape[1:]))
            results.append(same_bits(run(op, *(a[:, order] for a in arrays)), run(op, *arrays)[:, order]))
        return results

    return invariant


def _alone_as_in_a_batch(run: Runner, draws: Draws) -> list[bool]:
    x = draws.bell((40, 23), 3)
    return [same_bits(run("log_softmax", x[i]), row) for i, row in enumerate(run("log_softmax", x))]


def _is_a_soft_maximum(run: Runner, draws: Draws) -> Any:
    x = draws.bell((99, 7), 3)
    excess = run("logsumexp", x) - x.max(axis=-1)
    return (excess >= 0) & (excess <= np.log(7))


def _ignores_order_and_masked_classes(run: Runner, draws: Draws) -> list[bool]:
    results = []
    for shape in [(40, 10), (3, 9001)]:
        x = draws.bell(shape, 3)
        padded = np.pad(x, ((0, 0), (0, 77)), constant_values=-np.inf)
        shuffled = padded[:, np.argsort(draws.words(padded.shape[1:]))]
        results.append(same_bits(run("logsumexp", shuffled), run("logsumexp", x)))
    return results


def _leader_keeps_its_gradient(run: Runner, draws: Draws) -> Any:
    """With two classes and dy at the leader alone, the two gradients are opposite, however small."""
    x = np.stack([draws.uniform((99,), 8, 20), np.zeros(99)], axis=-1)
    leader, other = run("log_softmax_backward", np.tile([1024.0, 0], (99, 1)), x).T
    return abs(leader + other) <= 2 * draws.format.ulp(other) + 40 * draws.format.computing.ulp(other)


def _gradient_is_softmax(run: Runner, draws: Draws) -> bool:
    x = draws.bell((9, 333), 3)
    return same_bits(run("logsumexp_backward", 1.0, x), run("softmax", x))


def _gradient_sums_to_dy(run: Runner, draws: Draws) -> Any:
    # Equal classes make the largest sum, and each gets an exact share.
    return run("logsumexp_backward", 2.0**16, np.ones((1, 2**16))) == 1


def _typed_cases(draws: Draws) -> Iterator[Case]:
    return cases(draws, dtype=draws.format.computing.name)


_PERMUTES = "permuting the classes permutes the bits"
_SUMS = "its terms' errors, plus 2^-21 of their sizes"
CONTRACTS = [
    Contract(
        "log_softmax",
        "4 ULP on random rows, 16 on any",
        _typed_cases,
        log_softmax,
        {
            "never above 0": lambda run, draws: run("log_softmax", draws.bell((99, 7), 20)) <= 0,
            "its exponentials sum to 1": _sums_to_one,
            "adding a constant changes nothing": _ignores_a_constant,
            "one class gives +0": lambda run, draws: same_bits(
                run("log_softmax", draws.bell((9, 1))), np.zeros((9, 1))
            ),
            _PERMUTES: _permutes("log_softmax"),
            "a row has the same bits alone as in a batch": _alone_as_in_a_batch,
        },
    ),
    Contract(
        "log_softmax_backward",
        _SUMS,
        backward_cases,
        log_softmax_backward,
        {
            _PERMUTES: _permutes("log_softmax_backward", 2),
            "the gradient of a class with nearly all the probability keeps its digits": _leader_keeps_its_gradient,
        },
    ),
    Contract(
        "softmax",
        "that of log_softmax, plus 4 + |x - max| ULP",
        _typed_cases,
        softmax,
        {
            "in [0, 1]": lambda run, draws: abs(run("softmax", draws.bell((99, 7), 20)) - 0.5) <= 0.5,
            _PERMUTES: _permutes("softmax"),
        },
    ),
    Contract(
        "softmax_backward", _SUMS, backward_cases, softmax_backward, {_PERMUTES: _permutes("softmax_backward", 2)}
    ),
    Contract(
        "logsumexp",
        _SUMS,
        cases,
        logsumexp,
        {
            "between the maximum and ln n above it": _is_a_soft_maximum,
            "the order of the classes, and masked ones, change no bit": _ignores_order_and_masked_classes,
        },
    ),
    Contract(
        "logsumexp_backward",
        "that of softmax",
        lambda draws: (Case({"dy": draws.any_size(x.shape[:-1], -9, 24), "x": x}, r) for x, r in logits(draws, False)),
        logsumexp_backward,
        {"softmax, where dy is 1": _gradient_is_softmax, "equal classes share dy equally": _gradient_sums_to_dy},
    ),
]

NUMPY_SHIFTED = "(y := np.subtract(x, x.max(-1, keepdims=True), out))"


def _workload_along(axis: int) -> Workload:
    return unary(
        "log_softmax",
        f", {axis}",
        axis,
        torch=f"torch.log_softmax(x, {axis})",
        torch_out=f"torch.log_softmax(x, {axis}, out=out)",
        jax=f"nn.log_softmax(x, {axis})",
        onnx=f"y = LogSoftmax<axis = {axis}>(x)",
        scipy=f"special.log_softmax(x, {axis})",
    )


WORKLOADS = {
    "log_softmax": unary(
        "log_softmax",
        ", -1",
        torch="torch.log_softmax(x, -1)",
        torch_out="torch.log_softmax(x, -1, out=out)",
        jax="nn.log_softmax(x)",
        onnx="y = LogSoftmax(x)",
        scipy="special.log_softmax(x, -1)",
        numpy=f"np.subtract({NUMPY_SHIFTED}, np.log(np.exp(y).sum(-1, keepdims=True)), y)",
    ),
    "log_softmax_axis0": _workload_along(0),
    "log_softmax_axis1": _workload_along(1),
    "softmax": unary(
        "softmax",
        ", -1",
        torch="torch.softmax(x, -1)",
        torch_out="torch.softmax(x, -1, out=out)",
        liger="liger.liger_softmax(x)",
        jax="nn.softmax(x)",
        onnx="y = Softmax(x)",
        scipy="special.softmax(x, -1)",
        numpy=f"np.divide(np.exp({NUMPY_SHIFTED}, y), y.sum(-1, keepdims=True), y)",
    ),
    "logsumexp": Workload(
        "x",
        1,
        "pkc.logsumexp(x{})",
        "pkc.logsumexp_backward(dy, x{})",
        "pt.logsumexp(x, -1)",
        reduces=True,
        peers={
            "torch": "torch.logsumexp(x, -1)",
            "jax": "nn.logsumexp(x, -1)",
            "onnx": "y = ReduceLogSumExp<keepdims = 0>(x, last)",
            "scipy": "special.logsumexp(x, -1)",
        },
    ),
}
