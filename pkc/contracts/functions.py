"""The contracts of the elementary functions."""

import math
import statistics
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from pkc.contracts.draws import Draws
from pkc.contracts.formats import Array, same_bits
from pkc.contracts.model import Case, Contract, Expected, Invariant, Runner, Setting
from pkc.contracts.workload import Workload

BOUNDS = {"exp": 1, "log": 1, "tanh": 2, "sin": 1, "cos": 1, "sqrt": 0.5, "rsqrt": 0.51, "pow": 1}
# These compute in float64, where they have this bound. Every narrower result is then rounded once.
FLOAT64_BOUNDS = {"log1p": 3, "expm1": 4, "erf": 6, "erfinv": 8}
BOUNDS |= dict.fromkeys(FLOAT64_BOUNDS, 0.51)


def inverse_of_erf(y: float) -> float:
    """Python's inverse of the normal distribution, which loses a small y, and Newton's method, which restores it."""
    if not abs(y) < 1:
        return y * math.inf if abs(y) == 1 else math.nan
    x = -statistics.NormalDist().inv_cdf((1 - abs(y)) / 2) / math.sqrt(2)
    for _ in range(2 if x < 1 else 0):
        x -= (math.erf(x) - abs(y)) * math.sqrt(math.pi) / 2 * math.exp(x * x)
    return math.copysign(x, y)


_NOT_IN_NUMPY = {"erf": np.vectorize(math.erf, [float]), "erfinv": np.vectorize(inverse_of_erf, [float])}


def exact(op: str, library: Any, *arguments: Any) -> Any:
    if op == "rsqrt":
        return 1 / library.sqrt(*arguments)
    if library is np and op in _NOT_IN_NUMPY:
        return _NOT_IN_NUMPY[op](*arguments)
    return getattr(library, "power" if op == "pow" else op)(*arguments)


def _reference(op: str) -> Callable[..., list[Expected]]:
    def reference(setting: Setting, **named: Any) -> list[Expected]:
        """NumPy gives C99's special values, which mpmath does not have."""
        arguments = np.broadcast_arrays(*(setting.format.computing.round(named[name]) for name in sorted(named)))
        rough = exact(op, np, *arguments)
        ordinary = np.isfinite(rough) & (rough != 0) & np.isfinite(arguments).all(axis=0)
        lifted = [setting.maths.lift(np.where(ordinary, each, 1)) for each in arguments]
        value = np.where(ordinary, exact(op, setting.maths.library, *lifted), rough)
        bound = FLOAT64_BOUNDS.get(op, BOUNDS[op]) if setting.format.name == "float64" else BOUNDS[op]
        return [Expected(value, bound * setting.ulp(value))]

    return reference


def _reach(draws: Draws) -> int:
    """Beyond which exp is 0 or infinite."""
    return 750 if draws.format.name == "float64" else 106


def _cases(draws: Draws) -> Iterator[Case]:
    yield Case({"x": draws.special()})
    yield Case({"x": draws.format.round(float.fromhex("0x1.da72c4p5"))})  # where a shorter exp is 1.013 ULP off
    for count in (67, 2063):
        yield Case({"x": draws.bell((count,), 2)})
        yield Case({"x": draws.uniform((count,), 0.5, 2)})
        yield Case({"x": draws.uniform((count,), -_reach(draws), _reach(draws))})
        yield Case({"x": draws.any_size((count,), -1100, 1100)})


def _angle_cases(draws: Draws) -> Iterator[Case]:
    yield from _cases(draws)
    # The float32 and the float64 that are nearest a multiple of pi / 2 are among these.
    yield Case({"x": draws.format.round([1e6, 1e22, 16367173 * 2.0**72, 6381956970095103 * 2.0**797])})
    for count in (67, 2063):
        turns = np.rint(draws.any_size((count,), 0, 36))
        yield Case({"x": draws.format.round(turns * (np.pi / 2))})


def _unit_cases(draws: Draws) -> Iterator[Case]:
    """Inside (-1, 1), and near its ends."""
    yield from _cases(draws)
    for count in (67, 2063):
        yield Case({"x": draws.uniform((count,), -1, 1)})
        yield Case({"x": draws.format.round(abs(draws.any_size((count,), -53, -1)) - 1)})


def _special_pairs(draws: Draws) -> dict[str, Array]:
    sizes = np.array([0, draws.format.smallest, 0.5, 1, 2, 3, 2.5, 2**23 + 1, draws.format.largest, np.inf])
    values = draws.format.round(np.concatenate([sizes, -sizes, [np.nan]]))
    return dict(zip("xy", np.meshgrid(values, values), strict=True))


def _pow_cases(draws: Draws) -> Iterator[Case]:
    yield Case(_special_pairs(draws))
    for shape in [(67,), (3, 701)]:
        # A base near sqrt(2) has the least exact logarithm, and a result near the end of the range magnifies that most.
        for x in draws.uniform(shape, 1.39, 1.43), draws.uniform(shape, 0.7, 0.75), draws.uniform(shape, 2, 3):
            yield Case({"x": x, "y": draws.format.round(draws.uniform(shape, -3, 3) * _reach(draws) / np.rint(x) ** 2)})
        yield Case({"x": abs(draws.any_size(shape, -1100, 1100)), "y": draws.bell(shape)})
        yield Case({"x": draws.bell(shape, 3), "y": np.rint(draws.bell(shape, 4))})
        yield Case({"x": draws.bell(shape, 3), "y": 2})
        yield Case({"x": draws.uniform(shape, 0, 9), "y": -0.3})
        yield Case({"x": 10000.0, "y": draws.uniform(shape)})


def _keeps_c99s_values(op: str) -> Invariant:
    def invariant(run: Runner, draws: Draws) -> bool:
        arguments = _special_pairs(draws).values() if op == "pow" else [draws.special()]
        found, wanted = run(op, *arguments), exact(op, np, *arguments)
        is_special = ~np.isfinite(wanted) | (wanted == 0) | (abs(wanted) == 1)
        return same_bits(found[is_special], wanted[is_special])

    return invariant


def _mirrors(op: str, sign: int) -> Invariant:
    def invariant(run: Runner, draws: Draws) -> bool:
        x = draws.any_size((999,), -30, 200)
        return same_bits(run(op, -x), sign * run(op, x))

    return invariant


def _stays_within_one(op: str) -> Invariant:
    return lambda run, draws: abs(run(op, draws.any_size((999,), -2, 200))) <= 1


def _ignores_its_neighbours(op: str) -> Invariant:
    """One unusual lane sends a whole vector down a longer path."""

    def invariant(run: Runner, draws: Draws) -> list[bool]:
        arguments = [draws.uniform((999,), 0.1, 9) for _ in range(2 if op == "pow" else 1)]
        arguments[-1][:500] = 2
        spoilt = [np.where(np.arange(999) % 3 == 0, np.nan, each) for each in arguments]
        return [same_bits(run(op, *spoilt)[start::3], run(op, *arguments)[start::3]) for start in (1, 2)]

    return invariant


def _small_powers_are_exact(run: Runner, _: Draws) -> bool:
    x, y = np.meshgrid(np.arange(-15.0, 16), np.arange(7.0))
    return same_bits(run("pow", x, y), run.format.round(np.cumprod(np.where(y == 0, 1, x), axis=0)))


def _a_number_is_an_array_of_it(run: Runner, draws: Draws) -> list[bool]:
    x = draws.uniform((333,), 0, 9)
    pairs = [(number, np.full(333, number)) for number in (2.0, 0.75)]
    as_exponent = [same_bits(run("pow", x, number), run("pow", x, array)) for number, array in pairs]
    return as_exponent + [same_bits(run("pow", number, x), run("pow", array, x)) for number, array in pairs]


_INVARIANTS: dict[str, dict[str, Invariant]] = {
    "tanh": {"odd": _mirrors("tanh", -1), "in [-1, 1]": _stays_within_one("tanh")},
    "sin": {"odd": _mirrors("sin", -1), "in [-1, 1]": _stays_within_one("sin")},
    "cos": {"even": _mirrors("cos", 1), "in [-1, 1]": _stays_within_one("cos")},
    "erf": {"odd": _mirrors("erf", -1), "in [-1, 1]": _stays_within_one("erf")},
    "erfinv": {"odd": _mirrors("erfinv", -1)},
    "pow": {
        "small powers are exact": _small_powers_are_exact,
        "a number gives the bits of an array of it": _a_number_is_an_array_of_it,
    },
}
_CASES = {"sin": _angle_cases, "cos": _angle_cases, "pow": _pow_cases} | dict.fromkeys(FLOAT64_BOUNDS, _unit_cases)


def _stated_bound(op: str) -> str:
    in_float64 = f"; {FLOAT64_BOUNDS[op]} in float64" if op in FLOAT64_BOUNDS else ""
    return "correctly rounded" if op == "sqrt" else f"{BOUNDS[op]} ULP{in_float64}"


CONTRACTS = [
    Contract(
        op,
        _stated_bound(op),
        _CASES.get(op, _cases),
        _reference(op),
        {
            "the right zeros, ones, infinities and NaNs": _keeps_c99s_values(op),
            "other elements change no bit of a result": _ignores_its_neighbours(op),
        }
        | _INVARIANTS.get(op, {}),
    )
    for op in BOUNDS
]


def _workload(op: str, inputs: str = "x", values: str = "normal", **peers: str) -> Workload:
    arguments = ", ".join(inputs.split())
    torch = {"torch": f"torch.{op}({arguments})", "torch_out": f"torch.{op}({arguments}, out=out)"}
    forward, autograd = f"pkc.{op}({arguments}{{}})", f"pt.{op}({arguments})"
    return Workload(
        inputs, len(inputs.split()) + 1, forward, None, autograd, inputs, values=values, peers=torch | peers
    )


# Only the peers that keep to pkc's bound on normal data. PyTorch is always shown, though its sqrt and rsqrt do not.
WORKLOADS = {
    "exp": _workload("exp", onnx="y = Exp(x)", jax="jnp.exp(x)"),
    "log": _workload("log", values="positive"),
    "tanh": _workload("tanh", numpy="np.tanh(x, out)"),
    "sin": _workload("sin", jax="jnp.sin(x)"),
    "cos": _workload("cos", jax="jnp.cos(x)"),
    "sin_far": _workload("sin", values="millions", jax="jnp.sin(x)"),
    "sqrt": _workload("sqrt", values="positive", numpy="np.sqrt(x, out)", onnx="y = Sqrt(x)", jax="jnp.sqrt(x)"),
    "rsqrt": _workload("rsqrt", values="positive"),
    "log1p": _workload("log1p", values="positive"),
    "expm1": _workload("expm1"),
    "erf": _workload("erf"),
    "erfinv": _workload("erfinv", values="fractions"),
    "pow": _workload("pow", "x other", "positive", numpy="np.power(x, other, out)"),
}
