"""The contracts of AdamW, and of the updates that PyTorch's own optimizers are made of."""

import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import numpy as np

from pkc.contracts.draws import Draws
from pkc.contracts.formats import Array, Format, same_bits
from pkc.contracts.model import Case, Contract, Expected, Runner, Setting, size_of
from pkc.contracts.workload import Workload


def cases(draws: Draws) -> Iterator[Case]:
    options: list[dict[str, Any]] = [
        {"step": 1, "lr": 1e-3},
        {"step": 7, "lr": 0.3, "betas": (0.8, 0.95), "weight_decay": 0.1},
        {"step": 1000, "lr": 1e-4, "betas": (0.9, 0.9999), "eps": 1e-6},
        {"step": 2**40, "lr": 1.0, "betas": (0.0, 0.0), "weight_decay": 0.0},
    ]
    for each in options:
        for shape in [(3, 21), (2063,)]:
            param, grad, m, v = (draws.bell(shape) for _ in range(4))
            yield Case({"param": param, "grad": grad, "m": m, "v": abs(v)} | each)
            param, grad, m, v = (draws.any_size(shape, -100, 14) for _ in range(4))
            yield Case({"param": param, "grad": grad, "m": m, "v": abs(v)} | each)
    yield Case({"param": draws.bell((9,)), "grad": draws.bell((9,)), "m": np.zeros(9), "v": np.zeros(9)} | options[0])


def _power(base: float, exponent: int) -> float:
    """By repeated squaring, from the lowest bit up."""
    power = 1.0
    for bit in reversed(f"{exponent:b}"):
        power *= base if bit == "1" else 1
        base *= base
    return power


def adamw(
    setting: Setting,
    param: Array,
    grad: Array,
    m: Array,
    v: Array,
    step: int,
    lr: float,
    betas: tuple[float, float] = (0.9, 0.999),
    eps: float = 1e-8,
    weight_decay: float = 0.01,
) -> list[Expected]:
    lift, sqrt = setting.maths.lift, setting.maths.library.sqrt
    beta1, beta2 = betas
    new_m = (1 - lift(1 - beta1)) * m + (1 - beta1) * lift(grad)
    m_error = 3 * setting.ulp(min(beta1, 1 - beta1) * (abs(grad) + abs(m))) + setting.ulp(new_m)
    new_v = beta2 * lift(v) + (1 - beta2) * lift(grad) * grad
    v_error = 3 * setting.ulp(new_v)

    correction = 1 / sqrt(lift(1 - _power(beta2, step)))
    denominator = sqrt(new_v) * correction + eps
    rate = lr / (1 - _power(beta1, step)) / denominator
    decayed = lift(param) * (1 - lr * weight_decay)
    # A subnormal v has few digits.
    of_underflow = size_of(correction / denominator) * np.sqrt(3 * setting.format.computing.smallest)
    update_error = size_of(rate) * m_error + size_of(rate * new_m) * of_underflow + 10 * setting.ulp(rate * new_m)
    new_param = decayed - rate * new_m
    param_error = update_error + 2 * setting.ulp(decayed) + setting.ulp(new_param)
    return [Expected(new_param, param_error), Expected(new_m, m_error), Expected(new_v, v_error)]


def _only_decays(run: Runner, draws: Draws) -> list[Any]:
    param, zeros = draws.bell((333,)), np.zeros(333)
    new_param, m, v = run("adamw", param, zeros, zeros, zeros, 1, lr=0.5, weight_decay=1.0)
    return [same_bits(new_param, draws.format.round(param / 2)), not m.any(), not v.any()]


def _first_step_is_the_rate(run: Runner, draws: Draws) -> Any:
    grad, zeros = draws.any_size((333,), -4, 6), np.zeros(333)
    param, _, _ = run("adamw", zeros, grad, zeros, zeros, 1, lr=0.25, eps=0.0)
    return abs(param + 0.25 * np.sign(grad)) <= 8 * draws.format.computing.ulp(0.25)


# Each form, whether it is given b, and its number. A lerp's weights lie on both sides of a half, and on it.
UPDATES = [
    ("product", False, -0.9),
    ("product", True, 0.001),
    ("quotient", True, -0.3),
    *(("lerp", False, weight) for weight in (0.1, 0.5, 0.9, -0.7)),
    ("lerp", True, 0.7),
    *((form, has_b, 3.0) for form in ("multiply", "divide") for has_b in (False, True)),
]


def update_cases(draws: Draws) -> Iterator[Case]:
    special = draws.special()
    for form, has_b, number in UPDATES:
        operands: list[Any] = [
            draws.bell((3, 531)),
            draws.any_size((3, 3, 67), -1100, 1100),
            special[draws.integers((3, 300), special.size)],
            (draws.bell((2, 3, 17)), draws.bell((3, 1)), draws.bell((17,))),
            (draws.bell((33,)), draws.bell(()), (draws.integers((33,), 2**24) / 2**23).astype(np.float32)),
        ]
        for x, a, b in operands:
            yield Case({"form": form, "x": x, "a": a, "b": b if has_b else None, "number": number})


def _fused(a: float, b: float, c: float, format: Format) -> float:
    """a b + c in rational numbers, rounded once."""
    if not (math.isfinite(a) and math.isfinite(b) and a and b):
        return a * b + c
    if not math.isfinite(c):
        return c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()  # the denominator is a power of two
    ulp = Fraction(2) ** (max(exponent, format.min_exponent) + 1 - format.precision)
    size = round(abs(exact) / ulp) * ulp
    return (math.inf if size > format.largest else float(size)) * (-1 if exact < 0 else 1)


def update(setting: Setting, form: str, x: Array, a: Array, b: Array | None, number: float) -> list[Expected]:
    """Every step is one correctly rounded operation in the computing type, so the result has known bits."""
    computing = setting.format.computing
    rounded = computing.round
    fused = np.vectorize(lambda p, q, r: _fused(float(p), float(q), float(r), computing), [np.float64])
    factor = rounded(number)
    b = None if b is None else b.astype(np.float64)
    if form == "multiply":
        value = x * a
    elif form == "divide":
        value = x / a
    elif form == "quotient":
        value = x + rounded(rounded(a * factor) / b)
    elif form == "product":
        value = fused(a, factor, x) if b is None else fused(rounded(a * factor), b, x)
    else:
        weight, gap = factor if b is None else rounded(b * factor), rounded(a - x)
        is_near_x = abs(weight) < 0.5
        value = fused(gap, np.where(is_near_x, weight, rounded(weight - 1)), np.where(is_near_x, x, a))
    return [Expected(setting.format.round(value))]


def _follows_the_formulas(run: Runner, draws: Draws) -> list[Any]:
    """No term is above 8 here."""
    x, a, b = draws.uniform((3, 333), 1, 2)
    results = []
    for form, has_b, number in UPDATES:
        weight = number * b if has_b else number
        formulas = {
            "product": x + weight * a,
            "quotient": x + number * a / b,
            "lerp": x + weight * (a - x),
            "multiply": x * a,
            "divide": x / a,
        }
        found = run("_fused_arithmetic", form, x, a, b if has_b else None, number)
        results.append(abs(found - formulas[form]) <= draws.format.ulp(8.0))
    return results


def _lerp_reaches_its_ends(run: Runner, draws: Draws) -> list[Any]:
    x, a = draws.any_size((2, 333), -12, 12)
    ends = draws.integers((333,), 2).astype(np.float64)
    return [
        run("_fused_arithmetic", "lerp", x, a, None, 0.0) == x,
        run("_fused_arithmetic", "lerp", x, a, None, 1.0) == a,
        run("_fused_arithmetic", "lerp", x, a, ends, 1.0) == np.where(ends, a, x),
    ]


def _clamps(run: Runner, draws: Draws) -> bool:
    x = draws.special()
    return same_bits(run("_fused_arithmetic", "clamp", x, x, x, 0.0, high=6.0), x.clip(0, 6) + 0)


def _chooses(run: Runner, draws: Draws) -> bool:
    x = draws.special()
    return same_bits(
        run("_fused_arithmetic", "choose", x, np.ones(1), np.full(1, 3.0), -2.0), np.where(x > 0, 1.0, -6.0)
    )


def _product_is_not_rounded(run: Runner, draws: Draws) -> list[Any]:
    """(1 + e) (1 - e) - 1 is -e^2, where a rounded product would leave 0."""
    e = 2.0 ** -(draws.format.precision // 2 + 2)
    x, a = np.full(37, -1.0), np.full(37, 1 + e)
    return [run("_fused_arithmetic", "product", x, a, *factors) == -e * e for factors in ((None, 1 - e), (2 - a, 1.0))]


CONTRACTS = [
    Contract(
        "adamw",
        "10 ULP of the update, and 3 of each moment's terms",
        cases,
        adamw,
        {
            "with no gradient the weight only decays": _only_decays,
            "the first step moves each weight by lr": _first_step_is_the_rate,
        },
    ),
    Contract(
        "_fused_arithmetic",
        "the bits of its steps, with each last product and sum fused",
        update_cases,
        update,
        {
            "each form is near its formula": _follows_the_formulas,
            "a lerp's weights of 0 and 1 give its ends": _lerp_reaches_its_ends,
            "a product is not rounded before it is added": _product_is_not_rounded,
            "a clamp keeps a NaN, and its zeros are +0": _clamps,
            "a choice takes no zero and no NaN for positive": _chooses,
        },
    ),
]

_OPTIONS = "lr=1e-3, beta1=0.9, beta2=0.999, weight_decay=0.01, eps=1e-8, amsgrad=False, maximize=False"
_DENOMINATOR = "v.mul_(0.999).addcmul_(other, other, value=0.001).sqrt() / (1 - 0.999**100) ** 0.5 + 1e-8"
_STEP = f"x.mul_(1 - 1e-5).addcdiv_(m.lerp_(other, 0.1), {_DENOMINATOR}, value=-1e-3 / (1 - 0.9**100))"
WORKLOADS = {
    "adamw": Workload(
        "x other m v",
        7,
        "pkc.adamw(x, other, m, v, 100, lr=1e-3{})",
        takes_out=False,
        updates="x m v",
        peers={
            "torch": f"torch._fused_adamw_([x], [other], [m], [v], [], [step], {_OPTIONS}) or (x, m, v)",
            "torch_compiled": f"({_STEP}, m, v)",
        },
    )
}
