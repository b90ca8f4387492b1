"""The contracts of GELU."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pkc.contracts.activations import rounded_product
from pkc.contracts.draws import Draws
from pkc.contracts.formats import Array, same_bits
from pkc.contracts.model import Case, Contract, Expected, Invariant, Maths, Runner, Setting, size_of
from pkc.contracts.workload import Workload

FAR = 60.0  # stands in for infinity
FORMS = ("none", "tanh")


def _cases(data: str, *others: str) -> Callable[[Draws], Iterator[Case]]:
    def cases(draws: Draws) -> Iterator[Case]:
        tail = 41 if draws.format.name == "float64" else 18
        for form in FORMS:
            arrays = [draws.special(), draws.bell((3, 21), 2), draws.uniform((41,), -tail, 8), draws.bell((3, 1031), 2)]
            arrays += [draws.uniform((2063,), -tail, tail), draws.any_size((2063,), -1100, 1100)]
            for x in arrays:
                is_slope = others == ("dy",)
                factors = {
                    name: draws.any_size(x.shape, -12, 24) if is_slope else draws.uniform(x.shape, -1, 1)
                    for name in others
                }
                yield Case({data: x, "approximate": form} | factors)

    return cases


def _root_of_two_pi(maths: Maths) -> Any:
    return maths.library.sqrt(2 * (maths.lift(np.pi) + maths.lift(1.2246467991473532e-16)))


def _normal_tail(maths: Maths, a: Any) -> tuple[Any, Any]:
    """Phi(-a) and the density at a: by Phi's series below 2.5, and by Laplace's continued fraction from there on."""
    density = maths.library.exp(-a * a / 2) / _root_of_two_pi(maths)
    near, far = np.minimum(a, 2.5), np.maximum(a, 2.5)
    square, series, fraction = near * near, 1, far
    for k in range(32, 0, -1):
        series = 1 + series * square / (2 * k + 1)
    for k in range(90, 0, -1):
        fraction = far + k / fraction
    return np.where(a < 2.5, 0.5 - density * near * series, density / fraction), density


def _tail(setting: Setting, x: Array, approximate: str) -> tuple[Any, Any, Any, Array]:
    """|x|, the form's distribution and its density at -|x|, and the ULP that a result at x may be off."""
    maths = setting.maths
    a = maths.lift(np.minimum(abs(x), FAR))
    if approximate == "none":
        return a, *_normal_tail(maths, a), np.array(8)
    linear, cubic = 4 / _root_of_two_pi(maths), maths.lift(44715.0) / 10**6
    z = linear * a * (1 + cubic * a * a)
    e = maths.library.exp(-z)
    return a, e / (1 + e), e / (1 + e) ** 2 * linear * (1 + 3 * cubic * a * a), 8 + 4 * size_of(z) * (x < 0)


def gelu(setting: Setting, x: Array, approximate: str = "none") -> list[Expected]:
    _, tail, _, ulps = _tail(setting, x, approximate)
    value = np.maximum(x, -FAR) * np.where(x < 0, tail, 1 - tail)
    return [Expected(value, ulps * setting.ulp(value))]


def gelu_backward(setting: Setting, dy: Array, x: Array, approximate: str = "none") -> list[Expected]:
    a, tail, density, ulps = _tail(setting, x, approximate)
    value = dy * np.where(x < 0, tail - a * density, 1 - tail + a * density)
    near_zero = np.where((x >= -2) & (x <= -0.25), setting.sum_error(abs(dy)) / 2, 0)
    return [Expected(value, np.maximum(ulps * setting.ulp(value), near_zero))]


def gelu_mul(setting: Setting, gate: Array, up: Array, approximate: str = "none") -> list[Expected]:
    return [rounded_product(setting, up, gelu(setting, gate, approximate)[0])]


def gelu_mul_backward(setting: Setting, dy: Array, gate: Array, up: Array, approximate: str = "none") -> list[Expected]:
    dgate = gelu_backward(setting, setting.format.round(dy * up), gate, approximate)
    return [*dgate, *gelu_mul(setting, gate, dy, approximate)]


def _in_both_forms(invariant: Callable[[Runner, Draws, str], Any]) -> Invariant:
    return lambda run, draws: [np.all(invariant(run, draws, form)) for form in FORMS]


def _has_limits(run: Runner, _: Draws, form: str) -> bool:
    return same_bits(run("gelu", np.array([-np.inf, -0.0, 0, np.inf]), form), np.array([-0.0, -0.0, 0, np.inf]))


def _lies_between_zero_and_x(run: Runner, draws: Draws, form: str) -> Any:
    x = draws.any_size((999,), -1100, 1100)
    y = run("gelu", x, form)
    return (np.signbit(y) == np.signbit(x)) & (abs(y) <= abs(x))


def _slope_has_limits(run: Runner, draws: Draws, form: str) -> Any:
    return run("gelu_backward", np.full(2, 1024.0), np.array([-np.inf, np.inf]), form) == [0, 1024]


def _slopes_sum_to_one(run: Runner, draws: Draws, form: str) -> Any:
    """Because gelu(x) - gelu(-x) is x."""
    x = draws.bell((999,), 3)
    total = run("gelu_backward", np.ones(999), x, form) + run("gelu_backward", np.ones(999), -x, form)
    return abs(total - 1) <= draws.format.ulp(1.0)


def _product_is_separate_steps(run: Runner, draws: Draws, form: str) -> bool:
    gate, up = draws.bell((7, 333), 4), draws.bell((7, 333), 4)
    return same_bits(run("gelu_mul", gate, up, form), draws.format.round(run("gelu", gate, form) * up))


def _backward_is_separate_steps(run: Runner, draws: Draws, form: str) -> list[bool]:
    dy, gate, up = (draws.bell((7, 333), 4) for _ in range(3))
    dgate, dup = run("gelu_mul_backward", dy, gate, up, form)
    return [
        same_bits(dgate, run("gelu_backward", dy * up, gate, form)),
        same_bits(dup, run("gelu_mul", gate, dy, form)),
    ]


CONTRACTS = [
    Contract(
        "gelu",
        "8 ULP; the tanh form adds 4 |z| below 0",
        _cases("x"),
        gelu,
        {
            "-0 at -inf, and x at 0 and inf": _in_both_forms(_has_limits),
            "between 0 and x": _in_both_forms(_lies_between_zero_and_x),
        },
    ),
    Contract(
        "gelu_backward",
        "that of gelu, or 2^-22 |dy| where the slope is near 0",
        _cases("x", "dy"),
        gelu_backward,
        {
            "0 at -inf, and dy at inf": _in_both_forms(_slope_has_limits),
            "the slopes at x and -x sum to 1": _in_both_forms(_slopes_sum_to_one),
        },
    ),
    Contract(
        "gelu_mul",
        "that of gelu, and one rounding",
        _cases("gate", "up"),
        gelu_mul,
        {"the bits of the separate steps": _in_both_forms(_product_is_separate_steps)},
    ),
    Contract(
        "gelu_mul_backward",
        "those of the separate ops",
        _cases("gate", "up", "dy"),
        gelu_mul_backward,
        {"the bits of the separate steps": _in_both_forms(_backward_is_separate_steps)},
    ),
]


def _workloads(suffix: str, form: str) -> dict[str, Workload]:
    torch = f"F.gelu(x, approximate={form!r})"
    torch_out = f"torch._C._nn.gelu(x, approximate={form!r}, out=out)"
    jax = f"nn.gelu(x, {form == 'tanh'})"
    onnx = f'Gelu<approximate = "{form}">(x)'
    return {
        f"gelu{suffix}": Workload(
            "x",
            2,
            f"pkc.gelu(x, {form!r}{{}})",
            f"pkc.gelu_backward(dy, x, {form!r}{{}})",
            f"pt.gelu(x, {form!r})",
            peers={"torch": torch, "torch_out": torch_out, "jax": jax, "onnx": f"y = {onnx}"},
        ),
        f"gelu{suffix}_mul": Workload(
            "x other",
            3,
            f"pkc.gelu_mul(x, other, {form!r}{{}})",
            f"pkc.gelu_mul_backward(dy, x, other, {form!r}{{}})",
            f"pt.gelu_mul(x, other, {form!r})",
            "x other",
            peers={
                "torch": f"{torch} * other",
                "torch_out": f"{torch_out}.mul_(other)",
                "jax": f"{jax} * other",
                "onnx": f"g = {onnx}  y = Mul(g, other)",
            },
        ),
    }


WORKLOADS = _workloads("", "none") | _workloads("_tanh", "tanh")
