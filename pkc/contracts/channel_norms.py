"""The contracts of batch norm and group norm. Each takes its sets of planes as layer norm's rows."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from pkc.contracts.draws import Draws
from pkc.contracts.formats import Array, same_bits
from pkc.contracts.layer_norm import Standardised
from pkc.contracts.model import Case, Contract, Expected, Runner, Setting, size_of
from pkc.contracts.pooling import IMAGES
from pkc.contracts.rows import total
from pkc.contracts.workload import Axes, Workload

# With the groups.
_SHAPES = [((3, 4), 2), ((2, 6, 5), 3), ((3, 6, 7, 7), 1), ((2, 34, 3, 2, 5), 34), ((2, 4, 4500), 2), ((300, 18), 3)]


def _calls(draws: Draws, is_grouped: bool) -> Iterator[dict[str, Any]]:
    for shape, groups in _SHAPES:
        own = {"groups": groups} if is_grouped else {}
        yield {"x": draws.bell(shape, 3)} | own
        yield {"x": draws.format.round(draws.bell(shape) + 30), "weight": draws.bell(shape[1:2]), "eps": 1e-3} | own
        if not is_grouped:
            given = {"mean": draws.bell(shape[1:2]), "variance": draws.uniform(shape[1:2], 0.01, 3)}
            yield {"x": draws.bell(shape, 3), "weight": draws.bell(shape[1:2])} | given


def _cases(is_grouped: bool) -> Any:
    def cases(draws: Draws) -> Iterator[Case]:
        for number, arguments in enumerate(_calls(draws, is_grouped)):
            yield Case(arguments | ({"bias": draws.bell(arguments["x"].shape[1:2])} if number % 4 else {}))
        own = {"groups": 2} if is_grouped else {}
        yield Case({"x": draws.any_size((3, 4, 9), -1100, 1100), "eps": 0.0} | own)
        yield Case({"x": np.resize(draws.special(), (2, 12, 1))} | own)

    return cases


def _backward_cases(is_grouped: bool) -> Any:
    return lambda draws: (Case({"dy": draws.bell(each["x"].shape)} | each) for each in _calls(draws, is_grouped))


class _Sets:
    """Moves between x's shape and a row for each set. `groups` is None for batch norm."""

    def __init__(self, shape: tuple[int, ...], groups: int | None) -> None:
        self.shape, self.groups = shape, groups

    def rows(self, values: Any) -> Any:
        """Of an array like x, or of one value for each channel, or for all."""
        if np.ndim(values) < 2:
            values = np.broadcast_to(np.reshape(values, (-1, *[1] * (len(self.shape) - 2))), self.shape)
        if self.groups:
            return values.reshape(self.shape[0] * self.groups, -1)
        return values.swapaxes(0, 1).reshape(self.shape[1], -1)

    def like_x(self, rows: Any) -> Any:
        if self.groups:
            return rows.reshape(self.shape)
        return rows.reshape(self.shape[1], self.shape[0], *self.shape[2:]).swapaxes(0, 1)

    def by_channel(self, rows: Any) -> Any:
        return total(_Sets(self.shape, None).rows(self.like_x(rows)))[:, 0]


def _as_given(setting: Setting, sets: _Sets, x: Array, mean: Array, variance: Array, eps: float) -> tuple[Any, Any]:
    """The standardised rows, and what they were multiplied by."""
    lift = setting.maths.lift
    inverse = 1 / setting.maths.library.sqrt(
        lift(sets.rows(variance)) + setting.format.computing.round(np.array(eps)).item()
    )
    return (lift(sets.rows(x)) - sets.rows(mean)) * inverse, inverse


def normalised(
    setting: Setting, x: Array, weight: Any = 1, bias: Any = 0, eps: float = 1e-5, groups: Any = None, **given: Array
) -> list[Expected]:
    sets = _Sets(x.shape, groups)
    weight, bias = sets.rows(weight), sets.rows(bias)
    if given:
        product = _as_given(setting, sets, x, eps=eps, **given)[0] * weight
        rows = Expected(product + bias, 6 * setting.ulp(abs(product) + abs(bias)))
    else:
        rows = Standardised(setting, sets.rows(x), eps).affine(weight, bias)
    return [Expected(sets.like_x(rows.value), sets.like_x(rows.error))]


def gradients(
    setting: Setting, dy: Array, x: Array, weight: Any = 1, eps: float = 1e-5, groups: Any = None, **given: Array
) -> list[Expected]:
    sets, computing = _Sets(x.shape, groups), setting.format.computing
    u, rows, dy = 2.0**-computing.precision, sets.rows(x), setting.maths.lift(sets.rows(dy))
    g = dy * sets.rows(weight)

    def mean(values: Any) -> Any:
        return total(values) / rows.shape[1]

    if given:
        n, inverse = _as_given(setting, sets, x, eps=eps, **given)
        dx, off = g * inverse, 8 * u * size_of(n)
        error = 16 * u * size_of(dx)
    else:
        standardised = Standardised(setting, rows, eps)
        n, inverse = standardised.value, standardised.inverse
        dx, off = (g - mean(g) - n * mean(g * n)) * inverse, 8 * u * size_of(abs(n) + abs(mean(rows)) * inverse)
        size = abs(g) + mean(abs(g)) + abs(n) * mean(abs(g * n))
        error = size_of((16 * u * size + off * mean(abs(g * n)) + abs(n) * mean(abs(g) * off)) * inverse)
    dbias = sets.by_channel(dy)
    return [
        Expected(sets.like_x(dx), sets.like_x(error) + computing.smallest),
        Expected(sets.by_channel(dy * n), sets.by_channel(size_of(dy) * (off + 4 * u * size_of(n))), computing.name),
        Expected(dbias, setting.ulp(dbias) + dy.size / x.shape[1] * u * 2**-15 * size_of(dy).max(), computing.name),
    ]


def _is_layer_norm(groups: int | None) -> Any:
    def invariant(run: Runner, draws: Draws) -> bool:
        x, sets = draws.bell((3, 6, 5, 7), 3), _Sets((3, 6, 5, 7), groups)
        y = run("group_norm", x, groups=groups) if groups else run("batch_norm", x)
        return same_bits(sets.rows(y), run("layer_norm", sets.rows(x)))

    return invariant


def _given_statistics_ignore_the_batch(run: Runner, draws: Draws) -> bool:
    x, given = draws.bell((5, 3, 9)), {"mean": draws.bell((3,)), "variance": draws.uniform((3,), 1, 2)}
    return same_bits(run("batch_norm", x, **given)[2:3], run("batch_norm", x[2:3], **given))


def _bias_gradient_is_a_sum(run: Runner, draws: Draws) -> bool:
    dy = draws.bell((5, 3, 9))
    return same_bits(run("batch_norm_backward", dy, draws.bell(dy.shape))[2], run("sum", dy, (0, 2)))


def _ignores_other_samples(run: Runner, draws: Draws) -> bool:
    dy, x = draws.bell((3, 6, 11)), draws.bell((3, 6, 11))
    alone = run("group_norm_backward", dy[1:2], x[1:2], groups=2)[0]
    return same_bits(run("group_norm_backward", dy, x, groups=2)[0][1:2], alone)


_AS_LAYER_NORM = "with no weight or bias, it has the bits of layer_norm on its sets"
_OF_GRADIENTS = "16 roundings of its terms' sizes, and the mean's"
CONTRACTS = [
    Contract(
        "batch_norm",
        "4.5 ULP of |product| + |bias|, or 6 with given statistics",
        _cases(False),
        normalised,
        {
            _AS_LAYER_NORM: _is_layer_norm(None),
            "with given statistics, other samples change no bit": _given_statistics_ignore_the_batch,
        },
    ),
    Contract(
        "batch_norm_backward",
        _OF_GRADIENTS,
        _backward_cases(False),
        gradients,
        {"dbias has the bits of sum": _bias_gradient_is_a_sum},
    ),
    Contract(
        "group_norm", "4.5 ULP of |product| + |bias|", _cases(True), normalised, {_AS_LAYER_NORM: _is_layer_norm(2)}
    ),
    Contract(
        "group_norm_backward",
        _OF_GRADIENTS,
        _backward_cases(True),
        gradients,
        {"other samples change no bit of dx": _ignores_other_samples},
    ),
]


def _workload(op: str, options: str, peer: str) -> Workload:
    arrays = {"x": "nchw", "weight": "c", "bias": "c", "out": "nchw"}
    return Workload(
        "x weight bias",
        2,
        f"pkc.{op}(x, weight, bias{options}{{}})",
        f"pkc.{op}_backward(dy, x, weight{options}{{}})",
        f"pt.{op}(x, weight, bias{options})",
        "x weight bias",
        takes_out=False,
        axes=Axes("nchw", arrays, IMAGES, lambda *lengths: 3 * math.prod(lengths)),
        peers={"torch": peer},
    )


WORKLOADS = {
    "batch_norm": _workload("batch_norm", "", "F.batch_norm(x, None, None, weight, bias, True)"),
    "group_norm": _workload("group_norm", ", groups=4", "F.group_norm(x, 4, weight, bias)"),
}
