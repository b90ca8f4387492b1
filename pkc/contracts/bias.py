"""The contracts of the ops that add a bias."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pkc.contracts import activations
from pkc.contracts.draws import Draws, Shape
from pkc.contracts.formats import Array, same_bits
from pkc.contracts.model import Case, Contract, Expected, Runner, Setting, size_of
from pkc.contracts.workload import Workload

# One column; short rows; a tail; more than one strip of rows; and more than one chunk of columns.
SHAPES: list[Shape] = [(5, 1), (9, 10), (2, 3, 17), (203, 37), (3, 4111), (0, 3)]


def cases(draws: Draws, *names: str) -> Iterator[Case]:
    for shape in SHAPES:
        yield Case({name: draws.bell(shape[-1:] if name == "bias" else shape, 3) for name in names})


def bias_add_cases(draws: Draws) -> Iterator[Case]:
    yield from cases(draws, "x", "bias")
    special = draws.special()
    yield Case({"x": np.tile(special[:, None], special.size), "bias": special})
    yield Case({"x": draws.bell((4, 33)), "bias": draws.integers((33,), 2**24).astype(np.float32) / np.float32(2**22)})


def sum_cases(draws: Draws) -> Iterator[Case]:
    yield from cases(draws, "dy")
    yield Case({"dy": draws.format.round(np.full((20011, 2), 0.1))})
    yield Case({"dy": np.array([[np.inf, np.inf, np.nan, 1], [1, -np.inf, 1, -np.inf]] * 9)})


def bias_add(setting: Setting, x: Array, bias: Array) -> list[Expected]:
    computing = setting.format.computing.name
    return [Expected(setting.format.round(x.astype(computing) + bias.astype(computing)))]


def column_sums(setting: Setting, terms: Any, errors: Any = 0) -> Expected:
    def total(values: Any) -> Any:
        return values.reshape(-1, values.shape[-1]).sum(axis=0)

    error = total(setting.sum_error(size_of(terms)) + errors)
    return Expected(total(terms), error, setting.format.computing.name)


def bias_silu_backward(setting: Setting, dy: Array, x: Array, bias: Array) -> list[Expected]:
    (dx,) = activations.silu_backward(setting, dy, bias_add(setting, x, bias)[0].value)
    return [dx, column_sums(setting, dx.value, dx.error + setting.format.rounding_error(dx.value))]


def _zero_changes_nothing(run: Runner, draws: Draws) -> Any:
    x = draws.bell((5, 37))
    return run("bias_add", x, np.zeros(37)) == x


def _rows_get_the_same_bias(run: Runner, draws: Draws) -> Any:
    bias = draws.bell((37,))
    return run("bias_add", np.zeros((70, 37)), bias) == bias


def _biases_add_up(run: Runner, draws: Draws) -> Any:
    x, first, second = draws.bell((5, 37)), draws.bell((37,)), draws.bell((37,))
    apart = run("bias_add", run("bias_add", x, first), second) - run("bias_add", x, first + second)
    return abs(apart) <= 2 * draws.format.ulp(abs(x) + abs(first) + abs(second))


def _in_place_is_the_same(run: Runner, draws: Draws) -> bool:
    x, bias = draws.bell((5, 37)), draws.bell((37,))
    return same_bits(run("bias_add_inplace", x, bias), run("bias_add", x, bias))


def _sums_in_the_documented_order(run: Runner, draws: Draws) -> list[bool]:
    results = []
    for rows in (64, 45):
        dy = draws.any_size((rows, 99), -12, 12)
        tree = np.pad(dy, ((0, 64 - rows), (0, 0))).astype(draws.format.computing.name)
        while len(tree) > 1:
            tree = tree[0::2] + tree[1::2]
        results.append(same_bits(run("bias_add_backward", dy), tree[0].astype(np.float64)))
    return results


def _zero_rows_change_nothing(run: Runner, draws: Draws) -> bool:
    dy = draws.bell((131, 45))
    return same_bits(run("bias_add_backward", np.pad(dy, ((0, 100), (0, 0)))), run("bias_add_backward", dy))


def _bias_silu_is_separate_steps(run: Runner, draws: Draws) -> bool:
    x, bias = draws.bell((7, 333), 4), draws.bell((333,))
    return same_bits(run("bias_silu", x, bias), run("silu", run("bias_add", x, bias)))


def _bias_silu_backward_is_separate_steps(run: Runner, draws: Draws) -> list[bool]:
    dy, x, bias = draws.bell((131, 45)), draws.bell((131, 45), 4), draws.bell((45,))
    dx, dbias = run("bias_silu_backward", dy, x, bias)
    separate = run("silu_backward", dy, run("bias_add", x, bias))
    return [same_bits(dx, separate), same_bits(dbias, run("bias_add_backward", separate))]


CONTRACTS = [
    Contract(
        "bias_add",
        "exact",
        bias_add_cases,
        bias_add,
        {
            "a zero bias changes no value": _zero_changes_nothing,
            "every row gets the same bias": _rows_get_the_same_bias,
            "two biases add up": _biases_add_up,
        },
    ),
    Contract("bias_add_inplace", "exact", bias_add_cases, bias_add, {"equals bias_add": _in_place_is_the_same}),
    Contract(
        "bias_add_backward",
        "2^-21 of the sum of |dy|",
        sum_cases,
        lambda setting, dy: [column_sums(setting, setting.maths.lift(dy))],
        {
            "64 rows add up as a balanced tree": _sums_in_the_documented_order,
            "rows of zeros at the end change no bit": _zero_rows_change_nothing,
            "ones count the rows": lambda run, _: run("bias_add_backward", np.ones((2051, 3))) == 2051,
        },
    ),
    Contract(
        "bias_silu",
        "3.5 ULP from the rounded sum",
        lambda draws: cases(draws, "x", "bias"),
        lambda setting, x, bias: activations.silu(setting, bias_add(setting, x, bias)[0].value),
        {"the bits of the separate ops": _bias_silu_is_separate_steps},
    ),
    Contract(
        "bias_silu_backward",
        "those of the separate ops",
        lambda draws: cases(draws, "dy", "x", "bias"),
        bias_silu_backward,
        {"the bits of the separate ops": _bias_silu_backward_is_separate_steps},
    ),
]

WORKLOADS = {
    "bias_add": Workload(
        "x bias",
        2,
        "pkc.bias_add(x, bias{})",
        "pkc.bias_add_backward(dy, backend=backend)",
        "pt.bias_add(x, bias)",
        "bias",
        peers={
            "torch": "x + bias",
            "torch_out": "torch.add(x, bias, out=out)",
            "jax": "x + bias",
            "onnx": "y = Add(x, bias)",
            "numpy": "np.add(x, bias, out)",
        },
    ),
    "bias_silu": Workload(
        "x bias",
        2,
        "pkc.bias_silu(x, bias{})",
        "pkc.bias_silu_backward(dy, x, bias{})",
        "pt.bias_silu(x, bias)",
        "x bias",
        peers={
            "torch": "F.silu(x + bias)",
            "torch_out": "F.silu(torch.add(x, bias, out=out), inplace=True)",
            "jax": "nn.silu(x + bias)",
            "onnx": "b = Add(x, bias)  s = Sigmoid(b)  y = Mul(b, s)",
        },
    ),
}
