"""The contracts of layer normalisation."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pkc.contracts import norms
from pkc.contracts.bias import column_sums
from pkc.contracts.draws import Draws
from pkc.contracts.formats import Array, same_bits
from pkc.contracts.model import Case, Contract, Expected, Runner, Setting, size_of
from pkc.contracts.rows import total
from pkc.contracts.workload import Workload


def _rows(draws: Draws) -> Iterator[dict[str, Any]]:
    format = draws.format
    yield from (case.arguments for case in norms.cases(draws))
    for width in (3, 211):
        # Means ever further from 0, until the row is constant.
        means = draws.any_size((26, 1), 0, 1) * np.exp2(np.linspace(0, format.precision + 2, 26).round())[:, None]
        yield {"x": format.round(draws.bell((26, width)) + means)}
        # Neighbouring numbers of every size, and constant rows.
        values = draws.any_size((20, 1), -1100, 1100)
        for eps in (0.0, 1e-5):
            yield {"x": format.round(values + draws.integers((20, width), 3) * format.ulp(values)), "eps": eps}
            yield {"x": np.repeat(values, width, 1), "eps": eps}
    # A nearly constant row with one value under half of the rest, whose variance cancels the most.
    x = format.round(1.3 + draws.integers((2, 20011), 2) * format.ulp(1.0))
    x[:, 7] = format.round([0.64, 0.66])
    yield {"x": x, "eps": 0.0}


def cases(draws: Draws) -> Iterator[Case]:
    for number, arguments in enumerate(_rows(draws)):
        yield Case(arguments | ({"bias": draws.bell(arguments["x"].shape[-1:])} if number % 3 == 1 else {}))


def backward_cases(draws: Draws) -> Iterator[Case]:
    for arguments in _rows(draws):
        yield Case({"dy": draws.bell(arguments["x"].shape)} | arguments)
    yield Case({"dy": draws.any_size((9, 15), -150, 24), "x": draws.bell((9, 15))})
    yield Case({"dy": draws.format.round(draws.bell((9, 300)) + 100), "x": draws.any_size((9, 300), -24, 24)})


class Standardised:
    """The exact (x - mean) / deviation. Rows that are not finite are computed as zeros, and `mark` makes them NaN."""

    def __init__(self, setting: Setting, x: Array, eps: float) -> None:
        computing = setting.format.computing
        self.setting, self.width = setting, x.shape[-1]
        self.valid = np.isfinite(x).all(axis=-1, keepdims=True)
        values = setting.maths.lift(np.where(self.valid, x, 0))
        values = values - values[..., :1]
        for _ in range(2):  # the second removes the first one's rounding
            values = values - total(values) / self.width
        square = total(values * values) / self.width + computing.round(np.array(eps)).item()
        self.inverse = np.where(square == 0, 0, 1 / setting.maths.library.sqrt(np.where(square == 0, 1, square)))
        self.value = values * self.inverse
        # The row's spread in deviations, and what the integer sums' roundings add to a result.
        self.spread = size_of(self.value.max(axis=-1, keepdims=True) - self.value.min(axis=-1, keepdims=True))
        self.sum_unit = 2.0 ** -(computing.precision + 15)
        self.extra_ulps = self.spread**2 / 2**14

    def mark(self, values: Any) -> Any:
        return np.where(self.valid, values, np.nan)

    def affine(self, weight: Any, bias: Any = 0) -> Expected:
        product = self.value * weight
        error = (4.5 + self.extra_ulps) * self.setting.ulp(abs(product) + abs(bias))
        return Expected(self.mark(product + bias), error + self.sum_unit * (self.spread + 2**-30) * abs(weight))


def layer_norm(setting: Setting, x: Array, weight: Any = 1, bias: Any = 0, eps: float = 1e-5) -> list[Expected]:
    return [Standardised(setting, x, eps).affine(weight, bias)]


def layer_norm_backward(setting: Setting, dy: Array, x: Array, weight: Any = 1, eps: float = 1e-5) -> list[Expected]:
    row = Standardised(setting, x, eps)
    g, n = setting.maths.lift(dy) * weight, row.value
    dx = (g - total(g) / row.width - n * total(g * n) / row.width) * row.inverse
    size = abs(g) + (total(abs(g)) + abs(n) * total(abs(g * n))) / row.width
    largest = size_of(g).max(axis=-1, keepdims=True)
    of_sums = 4 * row.sum_unit * (1 + row.spread) * largest + 2 * setting.format.computing.smallest
    error = (12 + 3 * row.extra_ulps) * setting.ulp(size) + (1 + size_of(n)) * of_sums
    terms = row.affine(dy)
    return [
        Expected(row.mark(dx), size_of(error * row.inverse) + setting.ulp(dx)),
        column_sums(setting, terms.value, terms.error),
        column_sums(setting, setting.maths.lift(dy)),
    ]


def _constant_row_gives_the_bias(run: Runner, draws: Draws) -> list[Any]:
    results = []
    for width in (1, 333):
        x = np.repeat(draws.any_size((20, 1), -1100, 1100), width, 1)
        weight, bias = draws.bell((width,)), draws.bell((width,))
        results += [(run("layer_norm", x, weight, bias, eps=eps) == bias).all() for eps in (0.0, 1e-5)]
    return results


def _ignores_a_power_of_two(run: Runner, draws: Draws) -> bool:
    x = draws.uniform((9, 333), 1, 3)
    power = 2.0 ** (draws.format.max_exponent - 2)
    return same_bits(run("layer_norm", x * power, eps=0.0), run("layer_norm", x / power, eps=0.0))


def _absent_is_neutral(run: Runner, draws: Draws) -> bool:
    x = draws.bell((9, 333), 3)
    return same_bits(run("layer_norm", x), run("layer_norm", x, np.ones(333), np.zeros(333)))


def _gradients_of_one_row(run: Runner, draws: Draws) -> list[Any]:
    x = draws.bell((1, 333), 3)
    dx, dweight, dbias = run("layer_norm_backward", np.ones((1, 333)), x)
    return [abs(dx).max() < 1e-9, same_bits(draws.format.round(dweight), run("layer_norm", x)[0]), (dbias == 1).all()]


CONTRACTS = [
    Contract(
        "layer_norm",
        "4.5 ULP of |product| + |bias|",
        cases,
        layer_norm,
        {
            "a constant row gives exactly the bias": _constant_row_gives_the_bias,
            "with no eps, a power of two changes no bit": _ignores_a_power_of_two,
            "no weight is ones, and no bias zeros": _absent_is_neutral,
            norms.PERMUTES: norms.permutes("layer_norm", 1),
        },
    ),
    Contract(
        "layer_norm_backward",
        "12 ULP of its terms' sizes",
        backward_cases,
        layer_norm_backward,
        {
            "for one row with a dy of ones, dx is 0, dweight is the result and dbias is 1": _gradients_of_one_row,
            norms.PERMUTES: norms.permutes("layer_norm_backward", 2),
        },
    ),
]

WORKLOADS = {
    "layer_norm": Workload(
        "x weight bias",
        2,
        "pkc.layer_norm(x, weight, bias{})",
        "pkc.layer_norm_backward(dy, x, weight{})",
        "pt.layer_norm(x, (width,), weight, bias)",
        "x weight bias",
        peers={
            "torch": "F.layer_norm(x, (width,), weight, bias)",
            "liger": "liger.liger_layer_norm(x, weight, bias, 1e-5)",
            "jax": "nn.standardize(x) * weight + bias",
            "onnx": "y = LayerNormalization(x, weight, bias)",
        },
    )
}
