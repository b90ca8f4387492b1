"""The contracts of sigmoid, SiLU and their relatives, of the rotary embedding and of an LSTM's cell."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from pkc.contracts.draws import Draws
from pkc.contracts.formats import Array, same_bits
from pkc.contracts.model import Case, Contract, Expected, Invariant, Runner, Setting, size_of
from pkc.contracts.workload import Workload, unary

FAR = 5000.0  # stands in for infinity: every function here has long reached its limit


def inputs(draws: Draws) -> Iterator[Array]:
    tail = 760 if draws.format.name == "float64" else 112
    yield draws.special()
    yield draws.bell((3, 21), 4)
    yield draws.uniform((41,), -tail, 40)
    yield draws.bell((5, 1031), 6)
    yield draws.uniform((4099,), -tail - 30, tail + 30)
    yield draws.any_size((4099,), -1100, 1100)


def forward_cases(draws: Draws) -> Iterator[Case]:
    return (Case({"x": x}) for x in inputs(draws))


def backward_cases(draws: Draws) -> Iterator[Case]:
    return (Case({"dy": draws.any_size(x.shape, -12, 24), "x": x}) for x in inputs(draws))


def _decay(setting: Setting, x: Array) -> tuple[Any, Any]:
    """x held to a finite range, and exp(-|x|)."""
    held = setting.maths.lift(np.clip(x, -FAR, FAR))
    return held, setting.maths.library.exp(-abs(held))


def sigmoid(setting: Setting, x: Array) -> list[Expected]:
    _, e = _decay(setting, x)
    value = np.where(x < 0, e, 1) / (1 + e)
    return [Expected(value, 2.5 * setting.ulp(value))]


def sigmoid_backward(setting: Setting, dy: Array, x: Array) -> list[Expected]:
    _, e = _decay(setting, x)
    value = dy * e / (1 + e) ** 2
    return [Expected(value, 8 * setting.ulp(value))]


def silu(setting: Setting, x: Array) -> list[Expected]:
    value = sigmoid(setting, x)[0].value * np.maximum(x, -FAR)
    return [Expected(value, 3.5 * setting.ulp(value))]


def silu_backward(setting: Setting, dy: Array, x: Array) -> list[Expected]:
    held, e = _decay(setting, x)
    value = dy * np.where(x < 0, e * (1 + held + e), 1 + e * (1 + held)) / (1 + e) ** 2
    near_zero = np.where((x >= -2) & (x <= -0.5), setting.sum_error(abs(dy)) / 2, 0)
    return [Expected(value, np.maximum(8 * setting.ulp(value), near_zero))]


def softcap(setting: Setting, x: Array, cap: float) -> list[Expected]:
    value = np.where(x == -np.inf, x, cap * setting.maths.library.tanh(setting.maths.lift(x) / cap))
    return [Expected(value, 0.6 * setting.ulp(value))]


def softcap_backward(setting: Setting, dy: Array, x: Array, cap: float) -> list[Expected]:
    e = setting.maths.library.exp(-2 * abs(setting.maths.lift(np.clip(x, -FAR * cap, FAR * cap))) / cap)
    value = dy * 4 * e / (1 + e) ** 2
    return [Expected(value, 8 * setting.ulp(value))]


def rounded_product(setting: Setting, factor: Array, first: Expected) -> Expected:
    """A result that is rounded to the data's type and then multiplied."""
    value = factor * first.value
    error = size_of(factor) * (first.error + setting.format.rounding_error(size_of(first.value) + first.error))
    return Expected(value, error + setting.format.computing.rounding_error(size_of(value) + error))


def silu_mul(setting: Setting, gate: Array, up: Array) -> list[Expected]:
    return [rounded_product(setting, up, silu(setting, gate)[0])]


def silu_mul_backward(setting: Setting, dy: Array, gate: Array, up: Array) -> list[Expected]:
    return [*silu_backward(setting, setting.format.round(dy * up), gate), *silu_mul(setting, gate, dy)]


def gate_cases(draws: Draws, *more: str) -> Iterator[Case]:
    for gate in inputs(draws):
        yield Case({"gate": gate} | {name: draws.uniform(gate.shape, -1, 1) for name in ("up", *more)})


def _ordered(draws: Draws, low: float, high: float) -> Array:
    """Spread values, each beside its next few floats."""
    x = draws.uniform((2000, 1), low, high)
    return np.sort(draws.format.round(x + np.arange(4) * draws.format.ulp(x)).ravel())


def _is_symmetric(run: Runner, draws: Draws) -> Any:
    x = draws.bell((999,), 8)
    return abs(run("sigmoid", x) + run("sigmoid", -x) - 1) <= max(1e-6, draws.format.ulp(1.0).item())


def _keeps_sign(run: Runner, draws: Draws) -> Any:
    x = draws.any_size((999,), -1100, 1100)
    return np.signbit(run("silu", x)) == np.signbit(x)


def _has_limits(run: Runner, draws: Draws) -> Any:
    x = draws.uniform((999,), 10, 200)
    return (abs(run("silu", x) - x) <= 0.01) & (abs(run("silu", -x)) <= 0.01)


def _silu_mul_is_separate_steps(run: Runner, draws: Draws) -> bool:
    gate, up = draws.bell((7, 333), 4), draws.bell((7, 333), 4)
    return same_bits(run("silu_mul", gate, up), draws.format.round(run("silu", gate) * up))


def _silu_mul_backward_is_separate_steps(run: Runner, draws: Draws) -> list[bool]:
    dy, gate, up = (draws.bell((7, 333), 4) for _ in range(3))
    dgate, dup = run("silu_mul_backward", dy, gate, up)
    return [same_bits(dgate, run("silu_backward", dy * up, gate)), same_bits(dup, run("silu_mul", gate, dy))]


def _is_linear_in_dy(op: str) -> Invariant:
    def invariant(run: Runner, draws: Draws) -> list[Any]:
        # No result is near the subnormals, so a power of two scales each exactly.
        dy, x = draws.uniform((999,), 64, 128), draws.uniform((999,), -1, 4)
        return [(run(op, -4 * dy, x) == -4 * run(op, dy, x)).all(), (run(op, 0 * dy, x) == 0).all()]

    return invariant


def _slope_is_even(run: Runner, draws: Draws) -> bool:
    x = draws.bell((999,), 20)
    return same_bits(run("sigmoid_backward", np.ones(999), x), run("sigmoid_backward", np.ones(999), -x))


def _slopes_sum_to_one(run: Runner, draws: Draws) -> Any:
    """Because silu(x) - silu(-x) is x."""
    x = draws.bell((999,), 6)
    total = run("silu_backward", np.ones(999), x) + run("silu_backward", np.ones(999), -x)
    return abs(total - 1) <= max(16 * draws.format.computing.ulp(1.0).item(), draws.format.ulp(1.0).item())


def _cap_is_odd(run: Runner, draws: Draws) -> bool:
    x = draws.any_size((999,), -30, 12)
    return same_bits(run("softcap", -x, 30.0), -run("softcap", x, 30.0))


def _cap_shrinks(run: Runner, draws: Draws) -> Any:
    x = draws.any_size((999,), -1100, 1100)
    return abs(run("softcap", x, 30.0)) <= np.minimum(abs(x), 30)


def rotate_cases(draws: Draws) -> Iterator[Case]:
    # One pair; one decoded token; halves with a tail; halves of whole vectors; a wide row; and no rows.
    for shape in [(1, 1, 1, 2), (3, 4, 1, 16), (2, 3, 5, 38), (2, 2, 7, 128), (1, 2, 1, 2062), (2, 2, 0, 4)]:
        for batch in sorted({1, shape[0]}):
            cos, sin = (draws.uniform((batch, *shape[2:]), -1, 1) for _ in range(2))
            yield Case({"x": draws.bell(shape, 3), "cos": cos, "sin": sin})
    x, cos, sin = (draws.any_size((2, 9, 70), -1100, 1100) for _ in range(3))
    yield Case({"x": x[:, None], "cos": cos, "sin": sin})
    special = draws.special()
    x, cos, sin = special[draws.integers((3, 2, 9, 70), special.size)]
    yield Case({"x": x[:, None], "cos": cos, "sin": sin})


def rotate(setting: Setting, x: Array, cos: Array, sin: Array) -> list[Expected]:
    """As transformers writes it, with each step rounded to the data's type."""
    rounded = setting.format.round
    first, second = np.split(x, 2, -1)
    swapped = np.concatenate([-second, first], -1)
    return [Expected(rounded(rounded(x * cos[:, None]) + rounded(swapped * sin[:, None])))]


def _turns_by_quarters(run: Runner, draws: Draws) -> list[Any]:
    x, zeros, ones = draws.bell((2, 3, 5, 38)), np.zeros((1, 5, 38)), np.ones((1, 5, 38))
    quarter = run("_rotate", x, zeros, ones)
    return [run("_rotate", x, ones, zeros) == x, run("_rotate", quarter, zeros, ones) == -x]


def _keeps_lengths(run: Runner, draws: Draws) -> Any:
    x = draws.uniform((2, 3, 5, 38), 1, 2)
    y = run("_rotate", x, np.full((1, 5, 38), 0.6), np.full((1, 5, 38), 0.8))
    before, after = (np.hypot(*np.split(each, 2, -1)) for each in (x, y))
    return abs(after - before) <= 4 * draws.format.ulp(before)


def _head_ignores_its_batch(run: Runner, draws: Draws) -> bool:
    x, cos, sin = draws.bell((2, 3, 5, 38)), draws.bell((2, 5, 38)), draws.bell((2, 5, 38))
    return same_bits(run("_rotate", x[1:, 2:], cos[1:], sin[1:]), run("_rotate", x, cos, sin)[1:, 2:])


def lstm_cases(draws: Draws) -> Iterator[Case]:
    for shape, spread in [((1,), 1), ((3, 21), 2), ((5, 1031), 3), ((4099,), 40)]:
        names = ("input_gate", "forget_gate", "candidate", "output_gate")
        yield Case({"x": draws.bell(shape, 2)} | {name: draws.bell(shape, spread) for name in names})


def _gated(setting: Setting, gate: Array, value: Any, error: Any) -> tuple[Any, Any]:
    """sigmoid(gate) times a value that has an error, and the error of that."""
    share, ulp = sigmoid(setting, gate)[0].value, setting.format.ulp
    return share * value, 3 * ulp(share) * abs(value) + (share + 3 * ulp(share)) * error + ulp(share * value)


def lstm_cell(
    setting: Setting, x: Array, input_gate: Array, forget_gate: Array, candidate: Array, output_gate: Array
) -> list[Expected]:
    tanh, ulp = setting.maths.library.tanh, setting.format.ulp
    proposed = tanh(setting.maths.lift(candidate))
    kept, error_of_kept = _gated(setting, forget_gate, x, 0)
    admitted, error_of_admitted = _gated(setting, input_gate, proposed, 2 * ulp(proposed))
    cell = kept + admitted
    error = error_of_kept + error_of_admitted + ulp(cell)
    # The slope of tanh is at most 1, so the cell's error does not grow.
    return [Expected(cell, error), Expected(*_gated(setting, output_gate, tanh(cell), error + 2 * ulp(tanh(cell))))]


def _lstm_cell_is_separate_steps(run: Runner, draws: Draws) -> list[bool]:
    x, input_gate, forget_gate, candidate, output_gate = draws.bell((5, 7, 311), 5)
    cell, output = run("_lstm_cell", x, input_gate, forget_gate, candidate, output_gate)
    rounded = draws.format.round
    kept = rounded(run("sigmoid", forget_gate) * x)
    admitted = rounded(run("sigmoid", input_gate) * run("tanh", candidate))
    shown = rounded(run("sigmoid", output_gate) * run("tanh", cell))
    return [same_bits(cell, rounded(kept + admitted)), same_bits(output, shown)]


CONTRACTS = [
    Contract(
        "sigmoid",
        "2.5 ULP",
        forward_cases,
        sigmoid,
        {
            "sigmoid(0) is 0.5": lambda run, _: run("sigmoid", np.zeros(3)) == 0.5,
            "in [0, 1]": lambda run, draws: abs(run("sigmoid", draws.any_size((999,), -30, 200)) - 0.5) <= 0.5,
            "never decreasing": lambda run, draws: np.diff(run("sigmoid", _ordered(draws, -30, 20))) >= 0,
            "sigmoid(x) + sigmoid(-x) is 1": _is_symmetric,
        },
    ),
    Contract(
        "sigmoid_backward",
        "8 ULP",
        backward_cases,
        sigmoid_backward,
        {
            "a quarter of dy at 0": lambda run, _: run("sigmoid_backward", np.full(3, 8.0), np.zeros(3)) == 2,
            "the same at x and -x": _slope_is_even,
            "linear in dy": _is_linear_in_dy("sigmoid_backward"),
        },
    ),
    Contract(
        "silu",
        "3.5 ULP",
        forward_cases,
        silu,
        {
            "silu(0) is 0": lambda run, _: run("silu", np.zeros(3)) == 0,
            "keeps the sign of x": _keeps_sign,
            "never decreasing above 0": lambda run, draws: np.diff(run("silu", _ordered(draws, 0, 25))) >= 0,
            "above its minimum": lambda run, draws: (
                run("silu", draws.uniform((999,), -2, -1)) > (-0.28 if draws.format.name == "bfloat16" else -0.279)
            ),
            "near x above 10, and 0 below -10": _has_limits,
        },
    ),
    Contract(
        "silu_backward",
        "8 ULP, or 2^-22 |dy| where the slope is near 0",
        backward_cases,
        silu_backward,
        {
            "0, a half and 1 at -inf, 0 and inf": lambda run, _: (
                run("silu_backward", np.ones(3), np.array([-np.inf, 0, np.inf])) == [0, 0.5, 1]
            ),
            "the slopes at x and -x sum to 1": _slopes_sum_to_one,
            "linear in dy": _is_linear_in_dy("silu_backward"),
        },
    ),
    Contract(
        "silu_mul",
        "that of silu, and one rounding",
        gate_cases,
        silu_mul,
        {"the bits of the separate steps": _silu_mul_is_separate_steps},
    ),
    Contract(
        "silu_mul_backward",
        "those of the separate ops",
        lambda draws: gate_cases(draws, "dy"),
        silu_mul_backward,
        {"the bits of the separate steps": _silu_mul_backward_is_separate_steps},
    ),
    Contract(
        "softcap",
        "0.6 ULP",
        lambda draws: (Case({"x": x, "cap": cap}) for x in inputs(draws) for cap in (30.0, 0.75)),
        softcap,
        {
            "odd": _cap_is_odd,
            "no larger than x or the cap": _cap_shrinks,
            "-inf stays masked": lambda run, _: run("softcap", np.full(3, -np.inf), 30.0) == -np.inf,
        },
    ),
    Contract(
        "softcap_backward",
        "8 ULP",
        lambda draws: (Case(case.arguments | {"cap": cap}) for case in backward_cases(draws) for cap in (30.0, 0.75)),
        softcap_backward,
        {"a masked logit gets 0": lambda run, _: run("softcap_backward", np.ones(3), np.full(3, -np.inf), 30.0) == 0},
    ),
    Contract(
        "_rotate",
        "the bits of two products and their sum",
        rotate_cases,
        rotate,
        {
            "no turn changes nothing, and two quarter turns negate": _turns_by_quarters,
            "a pair keeps its length": _keeps_lengths,
            "a head ignores its batch": _head_ignores_its_batch,
        },
    ),
    Contract(
        "_lstm_cell",
        "that of its steps",
        lstm_cases,
        lstm_cell,
        {"the bits of the separate steps": _lstm_cell_is_separate_steps},
    ),
]

_NUMPY_LOGISTIC = "np.divide({}, np.add(np.exp(y := np.negative(x, out), y), 1, y), y)"
WORKLOADS = {
    "sigmoid": unary(
        "sigmoid",
        torch="torch.sigmoid(x)",
        torch_out="torch.sigmoid(x, out=out)",
        jax="nn.sigmoid(x)",
        onnx="y = Sigmoid(x)",
        scipy="special.expit(x, out)",
        numpy=_NUMPY_LOGISTIC.format(1),
    ),
    "silu": unary(
        "silu",
        torch="F.silu(x)",
        torch_out="torch._C._nn.silu(x, out=out)",
        jax="nn.silu(x)",
        onnx="s = Sigmoid(x)  y = Mul(x, s)",
        scipy="np.multiply(y := special.expit(x, out), x, y)",
        numpy=_NUMPY_LOGISTIC.format("x"),
    ),
    "silu_mul": Workload(
        "x other",
        3,
        "pkc.silu_mul(x, other{})",
        "pkc.silu_mul_backward(dy, x, other{})",
        "pt.silu_mul(x, other)",
        "x other",
        peers={
            "torch": "F.silu(x) * other",
            "torch_out": "torch._C._nn.silu(x, out=out).mul_(other)",
            "liger": "liger.liger_swiglu(x, other)",
            "jax": "nn.silu(x) * other",
            "onnx": "s = Sigmoid(x)  g = Mul(x, s)  y = Mul(g, other)",
        },
    ),
    "softcap": Workload(
        "x",
        2,
        "pkc.softcap(x, 30.0{})",
        "pkc.softcap_backward(dy, x, 30.0{})",
        "pt.softcap(x, 30.0)",
        peers={
            "torch": "torch.tanh(x / 30) * 30",
            "torch_out": "torch.div(x, 30, out=out).tanh_().mul_(30)",
            "jax": "jnp.tanh(x / 30) * 30",
        },
    ),
}
