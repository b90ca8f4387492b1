"""The contracts of matrix products."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pkc.contracts.draws import Draws
from pkc.contracts.formats import Array, Format, same_bits
from pkc.contracts.model import Case, Contract, Expected, Runner, Setting, size_of
from pkc.contracts.workload import Axes, Workload

RUN = 256
MASS_LIMIT = 1.125  # what probabilities add up to less than


def _pairs(draws: Draws) -> Iterator[tuple[Array, Array]]:
    # Rows, k and columns: tiles with ragged edges; few rows; few columns; several runs and blocks; and empty axes.
    sizes = [
        (1, 1, 1),
        (3, 5, 7),
        (13, 9, 10),
        (1, 300, 70),
        (5, 531, 131),
        (70, 257, 2),
        (55, 600, 211),
        (2, 4500, 65),
    ]
    for rows, depth, columns in [*sizes, (3, 0, 4), (0, 3, 4)]:
        yield draws.bell((rows, depth)), draws.bell((depth, columns))
    format = draws.format
    for rows, depth, columns in [(4, 7, 5), (2, 40, 70), (19, 40, 70)]:
        yield draws.any_size((rows, depth), -6, 4), draws.any_size((depth, columns), -6, 4)
        # Subnormal factors, with products that are normal and that are not.
        a = format.round(draws.bell((rows, depth), 20) * format.smallest)
        yield a, format.round(draws.bell((depth, columns)) * 2.0 ** (format.max_exponent // 2))
        yield a, draws.bell((depth, columns))
        a, b = draws.bell((rows, depth)), draws.bell((depth, columns))
        a[0, 1], a[1, 3], b[1, 2], b[3, 4], b[5, 0] = 0, np.inf, np.inf, 0, np.nan
        yield a, b


def matmul_cases(draws: Draws) -> Iterator[Case]:
    for a, b in _pairs(draws):
        yield Case({"a": a, "b": b})
    for a_shape, b_shape in [
        ((9,), (9,)),
        ((9,), (2, 9, 4)),
        ((2, 3, 9), (9,)),
        ((3, 4, 5), (5, 6)),
        ((2, 1, 3, 4), (3, 4, 5)),
        ((3, 10, 20), (3, 20, 40)),
    ]:
        yield Case({"a": draws.bell(a_shape), "b": draws.bell(b_shape)})


def linear_cases(draws: Draws) -> Iterator[Case]:
    for a, b in _pairs(draws):
        yield Case({"x": a, "weight": b.T.copy(), "bias": draws.bell(b.shape[1:])})
    for shape in [(9,), (2, 3, 9)]:
        yield Case({"x": draws.bell(shape), "weight": draws.bell((5, 9))})


def backward_cases(draws: Draws) -> Iterator[Case]:
    for case in linear_cases(draws):
        x, weight = case.arguments["x"], case.arguments["weight"]
        yield Case({"dy": draws.bell((*x.shape[:-1], len(weight))), "x": x, "weight": weight})
    yield Case({"dy": draws.bell((3, 200, 9)), "x": draws.bell((3, 200, 20)), "weight": draws.bell((9, 20))})


def _probabilities(draws: Draws, rows: int, depth: int) -> Array:
    """Each row adds up to between 0.3 and 1."""
    return draws.format.round(abs(draws.bell((rows, depth))) / 2 ** depth.bit_length())


def _pairs_with_probabilities(draws: Draws) -> Iterator[tuple[Array, Array]]:
    """In no line, in every row, in every column, and in some of both beside a row of zeros and one with a NaN."""
    for rows, depth, columns in [(3, 20, 9), (1, 300, 70), (5, 531, 33), (21, 600, 70)]:
        a, b = draws.bell((rows, depth)), draws.bell((depth, columns))
        of_rows, of_columns = _probabilities(draws, rows, depth), _probabilities(draws, columns, depth).T
        yield a, b
        yield of_rows, b
        yield a, of_columns
        a, b = a.copy(), b.copy()
        a[::2], b[:, 3::9] = of_rows[::2], of_columns[:, 3::9]
        a[1:2], a[2:3, -1] = 0, np.nan
        yield a, b


def by_values_cases(draws: Draws) -> Iterator[Case]:
    for a, b in _pairs_with_probabilities(draws):
        yield Case({"a": a, "b": b})
    yield Case({"a": _probabilities(draws, 6, 300).reshape(2, 3, 300), "b": draws.bell((2, 300, 4))})
    yield Case({"a": draws.bell((290,)), "b": _probabilities(draws, 1, 290)[0]})


def linear_by_values_cases(draws: Draws) -> Iterator[Case]:
    for a, b in _pairs_with_probabilities(draws):
        yield Case({"x": a, "weight": b.T.copy(), "bias": draws.bell(b.shape[1:])})


def holds_probabilities(lines: Array, format: Format) -> Array:
    """Along the last axis. Each value counts to the nearest multiple of the last place of 1."""
    unit = 2.0 ** (1 - format.computing.precision)
    return np.asarray((lines >= 0).all(-1) & (np.rint(lines / unit).sum(-1) * unit < MASS_LIMIT))


def roundings(depth: int) -> float:
    """A term rounds once for each later link of its chain, each later run, and the bias."""
    return min(depth, RUN) + depth / RUN + 1


def exact_product(setting: Setting, a: Array, b: Array, bias: Any = 0, is_one_chain: Any = False) -> Expected:
    depth, format, lift = a.shape[-1], setting.format.computing, setting.maths.lift
    finite_a, finite_b = (np.where(np.isfinite(each), each, 0) for each in (a, b))
    value = np.matmul(lift(finite_a), lift(finite_b)) + bias
    size = size_of(np.matmul(abs(finite_a), abs(finite_b)))
    error = (
        np.where(is_one_chain, depth + 1, roundings(depth)) * 2.0**-format.precision * size
        + depth * format.smallest
        + format.rounding_error(value) * np.any(bias)
    )
    # In sums of whole numbers, infinities and NaN combine as they must, and nothing overflows.
    signs_a, signs_b = (np.where(np.isfinite(each), np.sign(each), each) for each in (a, b))
    special = np.einsum("...k,...k", *_along_k(signs_a, signs_b))
    return Expected(np.where(np.isfinite(special), value, special), error)


def _along_k(a: Array, b: Array) -> tuple[Array, Array]:
    """With k last, and other axes that broadcast to the result's."""
    if b.ndim == 1:
        return a, b
    return a if a.ndim == 1 else a[..., None, :], np.swapaxes(b, -1, -2)[
        (..., *[None] * (a.ndim > 1), slice(None), slice(None))
    ]


def matmul(setting: Setting, a: Array, b: Array) -> list[Expected]:
    return [exact_product(setting, a, b)]


def linear(setting: Setting, x: Array, weight: Array, bias: Any = 0) -> list[Expected]:
    return [exact_product(setting, x, weight.T, bias)]


def matmul_by_values(setting: Setting, a: Array, b: Array, bias: Any = 0) -> list[Expected]:
    in_rows, in_columns = (holds_probabilities(lines, setting.format) for lines in _along_k(a, b))
    return [exact_product(setting, a, b, bias, in_rows | in_columns)]


def linear_by_values(setting: Setting, x: Array, weight: Array, bias: Any = 0) -> list[Expected]:
    return matmul_by_values(setting, x, weight.T, bias)


def linear_backward(setting: Setting, dy: Array, x: Array, weight: Array) -> list[Expected]:
    rows = int(np.prod(x.shape[:-1]))
    dweight = exact_product(setting, dy.reshape(rows, len(weight)).T, x.reshape(rows, x.shape[-1]))
    return [exact_product(setting, dy, weight), dweight]


def _follows_the_order(run: Runner, draws: Draws) -> bool:
    """With factors whose products are exact, a fused multiply-add is a plain one, and NumPy can follow the chain."""
    a, b = draws.any_size((10, 700), -4, 4), np.exp2(draws.integers((700, 40), 9) - 4.0)
    terms = (a[:, :, None] * b).astype(draws.format.computing.name)
    runs = [np.add.accumulate(terms[:, k : k + RUN], axis=1)[:, -1] for k in range(0, 700, RUN)]
    return same_bits(run("matmul", a, b), draws.format.round(np.add.accumulate(runs)[-1]))


def _fuses(run: Runner, draws: Draws) -> bool:
    """(1 + e)^2 - (1 + 2 e) is e^2 only if the square is not rounded first."""
    e = 2.0 ** (1 - draws.format.precision)
    scale = 2.0**7
    return bool(run("matmul", np.array([1, 1 + e]) * scale, np.array([-1 - 2 * e, 1 + e]) * scale) == (e * scale) ** 2)


def _ignores_other_rows_and_columns(run: Runner, draws: Draws) -> list[bool]:
    a, b = draws.bell((53, 300)), draws.bell((300, 140))
    whole = run("matmul", a, b)
    parts = [
        (slice(7, 8), slice(None)),
        (slice(8), slice(3, None)),
        (slice(None), slice(9, 10)),
        (slice(5, 30), slice(17)),
    ]
    return [same_bits(run("matmul", a[rows], b[:, columns]), whole[rows, columns]) for rows, columns in parts]


def _ignores_zeros_at_the_end(run: Runner, draws: Draws) -> list[bool]:
    a, b = draws.bell((9, 250)), draws.bell((250, 70))
    a[0], b[:, 0] = -draws.format.smallest, draws.format.smallest  # products that underflow to -0
    padded = [run("matmul", np.pad(a, [(0, 0), (0, more)]), np.pad(b, [(0, more), (0, 0)])) for more in (1, 6, 300)]
    return [same_bits(each, run("matmul", a, b)) for each in padded]


def _is_matmul(run: Runner, draws: Draws) -> list[bool]:
    weight = draws.bell((70, 300))
    return [
        same_bits(run("linear", x, weight), run("matmul", x, weight.T)) for x in map(draws.bell, [(3, 300), (20, 300)])
    ]


def _adds_the_bias_last(run: Runner, draws: Draws) -> Any:
    large = 2.0**14
    x, weight = np.tile([large, -large], (20, 1)), np.full((70, 2), large)
    bias = draws.bell((70,), 2**-10)
    return [(run("linear", rows, weight, bias) == bias).all() for rows in (x, x[:1])]


def _are_products(run: Runner, draws: Draws) -> list[bool]:
    dy, x, weight = draws.bell((3, 100, 20)), draws.bell((3, 100, 33)), draws.bell((20, 33))
    dx, dweight = run("linear_backward", dy, x, weight)
    expected = run("matmul", dy.reshape(300, 20).T, x.reshape(300, 33))
    return [same_bits(dx, run("matmul", dy, weight)), same_bits(dweight, expected)]


def _picks_each_results_order(run: Runner, draws: Draws) -> list[bool]:
    """Between two large terms that cancel lie small ones, which only a run of their own keeps."""
    small = 2.0 ** -(draws.format.computing.precision // 2 + 1)
    values = np.zeros(3 * RUN)
    values[0], values[RUN : RUN + 8], values[-1] = 1024, 1024 * small, -1024
    weights = np.zeros(3 * RUN)
    weights[0], weights[RUN : RUN + 8], weights[-1] = 0.5, small / 2, 0.5
    # A value at this place meets a 0, so it only takes part in the decision. The other weights add up to just over 1.
    extras = {-0.0: True, 2.0**-4: True, 2.0**-3: False, -draws.format.smallest: False}
    lines = np.tile(weights, (len(extras), 1))
    lines[:, -2] = list(extras)
    found = [run("_matmul_by_values", lines, values), run("_matmul_by_values", values, lines.T)]
    expected = np.where(list(extras.values()), 0, 4096 * small**2)
    return [same_bits(each, expected) for each in found]


def _ignores_zeros_among_probabilities(run: Runner, draws: Draws) -> list[bool]:
    a, b = _probabilities(draws, 9, 300), draws.bell((300, 40))
    places = np.concatenate([np.zeros(7, int), draws.integers((250,), 301)])
    spread_a, spread_b = np.insert(a, places, 0, axis=1), np.insert(b, places, 3, axis=0)
    expected = run("_matmul_by_values", a, b)
    return [
        same_bits(run("_matmul_by_values", spread_a, spread_b), expected),
        same_bits(run("_matmul_by_values", spread_a[:1], spread_b), expected[:1]),
        same_bits(run("_matmul_by_values", spread_b.T, spread_a.T).T, expected),
    ]


def _is_matmul_on_other_values(run: Runner, draws: Draws) -> list[bool]:
    a, b = draws.bell((9, 600)), draws.bell((600, 40))
    return [same_bits(run("_matmul_by_values", each, b), run("matmul", each, b)) for each in (a, np.maximum(a, 0))]


def _is_matmul_by_values(run: Runner, draws: Draws) -> bool:
    x, weight = np.vstack([_probabilities(draws, 2, 600), draws.bell((2, 600))]), draws.bell((40, 600))
    return same_bits(run("_linear_by_values", x, weight), run("_matmul_by_values", x, weight.T))


_BOUND = "min(k, 256) + k / 256 + 1 roundings of the sum of its terms' sizes"
CONTRACTS = [
    Contract(
        "matmul",
        _BOUND,
        matmul_cases,
        matmul,
        {
            "it sums each group of 256 terms in order, and then the groups": _follows_the_order,
            "a product is not rounded before it is added": _fuses,
            "other rows and columns change no bit": _ignores_other_rows_and_columns,
            "zeros at the end of k change no bit": _ignores_zeros_at_the_end,
        },
    ),
    Contract(
        "linear",
        "as matmul, and one rounding for the bias",
        linear_cases,
        linear,
        {"it is matmul with the weight transposed": _is_matmul, "the bias is added last": _adds_the_bias_last},
    ),
    Contract(
        "linear_backward",
        "as matmul",
        backward_cases,
        linear_backward,
        {"both gradients have matmul's bits": _are_products},
    ),
    Contract(
        "_matmul_by_values",
        "as matmul, or k + 1 roundings where the row or the column holds probabilities",
        by_values_cases,
        matmul_by_values,
        {
            "a result is one chain exactly if its row or its column holds probabilities": _picks_each_results_order,
            "zeros anywhere among probabilities change no bit": _ignores_zeros_among_probabilities,
            "other values have matmul's bits": _is_matmul_on_other_values,
        },
    ),
    Contract(
        "_linear_by_values",
        "as _matmul_by_values, and one rounding for the bias",
        linear_by_values_cases,
        linear_by_values,
        {"it is _matmul_by_values with the weight transposed": _is_matmul_by_values},
    ),
]

# Rows, k and columns. Decoding, against a vocabulary, against a large layer and against one in the cache; then batches.
_SHAPES = [
    *((rows, *layer) for layer in [(576, 49152), (4096, 11008), (576, 1536)] for rows in (1, 8)),
    (32, 4096, 4096),
    (128, 768, 50257),
    (512, 1536, 384),
    (2048, 1024, 1024),
    (8, 8, 8),
]


def _axes(of_weight: str) -> Axes:
    return Axes("mkn", {"x": "mk", "weight": of_weight, "out": "mn"}, _SHAPES, lambda m, k, n: m * k * n, "weight")


_MATMUL = {"torch": "x @ weight", "torch_out": "torch.matmul(x, weight, out=out)", "numpy": "np.matmul(x, weight, out)"}
WORKLOADS = {
    "matmul": Workload(
        "x weight",
        0,
        "pkc.matmul(x, weight{})",
        autograd="pt.matmul(x, weight)",
        gradients="x weight",
        axes=_axes("kn"),
        peers=_MATMUL | {"onnx": "y = MatMul(x, weight)"},
    ),
    "linear": Workload(
        "x weight",
        0,
        "pkc.linear(x, weight{})",
        "pkc.linear_backward(dy, x, weight{})",
        "pt.linear(x, weight)",
        gradients="x weight",
        axes=_axes("nk"),
        peers={
            "torch": "F.linear(x, weight)",
            "torch_out": "torch.mm(x, weight.T, out=out)",
            "numpy": "np.matmul(x, weight.T, out)",
            "onnx": "y = Gemm<transB = 1>(x, weight)",
        },
    ),
    "matmul_batched": Workload(
        "x weight",
        0,
        "pkc.matmul(x, weight{})",
        axes=Axes(
            "bmkn",
            {"x": "bmk", "weight": "bkn", "out": "bmn"},
            [(4096, 8, 8, 8), (384, 128, 32, 128), (96, 64, 64, 64)],
            lambda b, m, k, n: b * m * k * n,
        ),
        peers=_MATMUL | {"onnx": "y = MatMul(x, weight)"},
    ),
}
