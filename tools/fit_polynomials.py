"""Fit the polynomials behind exp and log, and print src/math/polynomials.h.

    python tools/fit_polynomials.py | clang-format --assume-filename=x.h > src/math/polynomials.h

The coefficients decide the result bits, so a different fit is a breaking change.
"""

from collections.abc import Callable
from dataclasses import dataclass

import mpmath as mp

mp.mp.dps = 60
Function = Callable[[mp.mpf], mp.mpf]


@dataclass(frozen=True)
class Fit:
    name: str
    meaning: str
    target: Function
    weight: Function  # turns the polynomial's error into the result's relative error
    interval: tuple[mp.mpf, mp.mpf]
    float_terms: int
    double_terms: int


def exp_tail(skipped: int) -> Function:
    """The series of exp without its first terms, divided by the next power."""
    return lambda r: mp.hyp1f1(1, skipped + 1, r) / mp.factorial(skipped)


REDUCED = (-mp.mpf("0.3467"), mp.mpf("0.3467"))  # ln 2 / 2, and room for the rounding of n
FITS = [
    Fit("exp_rough", "exp(r) = 1 + r q(r)", exp_tail(1), lambda r: abs(r) / mp.exp(r), REDUCED, 5, 11),
    Fit("exp_fine", "exp(r) = 1 + r + r^2 q(r)", exp_tail(2), lambda r: r * r / mp.exp(r), REDUCED, 5, 10),
    Fit(
        "exp_paired",
        "expm1(r) = r + r^2 / 2 + r^3 q(r)",
        exp_tail(3),
        lambda r: abs(r**3 / mp.expm1(r)),
        REDUCED,
        6,
        11,
    ),
    Fit(
        "log_series",
        "log((1 + s) / (1 - s)) = 2 s + s^3 q(s^2)",
        lambda z: 2 * (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z,
        lambda z: z / 2,
        (mp.mpf(0), mp.mpf("0.02944")),
        3,
        7,
    ),
]


def minimax(points: list[mp.mpf], values: list[mp.mpf], weights: list[mp.mpf], powers: range) -> mp.matrix:
    """Lawson's iteration: least squares, reweighted towards the points that err the most."""
    rows = [[w * x**k for k in powers] for x, w in zip(points, weights, strict=True)]
    wanted = [w * v for v, w in zip(values, weights, strict=True)]
    emphasis = [mp.mpf(1)] * len(points)
    for _ in range(30):
        columns = list(zip(*rows, strict=True))
        stressed = [[e * a for e, a in zip(emphasis, column, strict=True)] for column in columns]
        gram = mp.matrix([[mp.fdot(a, b) for b in columns] for a in stressed])
        solution = mp.lu_solve(gram, mp.matrix([mp.fdot(a, wanted) for a in stressed]))
        errors = [abs(mp.fdot(row, solution) - v) for row, v in zip(rows, wanted, strict=True)]
        scale = mp.fdot(emphasis, errors)
        emphasis = [e * error / scale for e, error in zip(emphasis, errors, strict=True)]
    return solution


def coefficients(fit: Fit, terms: int, precision: int) -> tuple[list[float], float]:
    """Round one coefficient at a time and refit the others, so that they absorb its rounding."""
    low, high = fit.interval
    points = [(low + high + (high - low) * mp.cospi((k + mp.mpf(0.5)) / 120)) / 2 for k in range(120)]
    left = [fit.target(x) for x in points]
    weights = [fit.weight(x) for x in points]
    found = []
    for power in range(terms):
        exact = minimax(points, left, weights, range(power, terms))[0]
        with mp.workprec(precision):
            found.append(float(+exact))
        left = [v - found[-1] * x**power for v, x in zip(left, points, strict=True)]
    return found, float(max(abs(v * w) for v, w in zip(left, weights, strict=True)))


def literal(value: float, suffix: str) -> str:
    digits, exponent = value.hex().split("p")
    return f"{digits.rstrip('0').rstrip('.')}p{exponent}{suffix}"


def main() -> None:
    print("// Written by tools/fit_polynomials.py. Each function is q, its coefficients lowest first.")
    print('#pragma once\n#include "core/lane.h"\n\nnamespace pkc::PKC_TARGET {\n')
    for fit in FITS:
        narrow, narrow_error = coefficients(fit, fit.float_terms, 24)
        wide, wide_error = coefficients(fit, fit.double_terms, 53)
        print(f"// {fit.meaning}, to a relative {narrow_error:.1e} in float and {wide_error:.1e} in double.")
        print(f"template <int Unit = 1, class V>\nPKC_INLINE V {fit.name}(V r) {{")
        print(f"if constexpr (kIsFloat<V>) return horner<Unit>(r, {', '.join(literal(c, 'f') for c in narrow)});")
        print(f"else return horner<Unit>(r, {', '.join(literal(c, '') for c in wide)});\n}}\n")
    print("}  // namespace pkc::PKC_TARGET")


if __name__ == "__main__":
    main()
