"""Fit the polynomials of pkc's functions, and print src/math/polynomials.h, with the digits of 2 / pi.

    python tools/fit_polynomials.py | clang-format --assume-filename=x.h > src/math/polynomials.h

The coefficients decide the result bits, so a different fit is a breaking change.
"""

import decimal
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import mpmath as mp
import numpy as np

mp.mp.dps = decimal.getcontext().prec = 70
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


def on_squares(function: Function) -> Function:
    return lambda z: function(mp.sqrt(z))


def log_tail(z: mp.mpf) -> mp.mpf:
    s = mp.sqrt(z)
    return 2 * (mp.atanh(s) - s - s**3 / 3) / s**5


def normal_tail(v: mp.mpf) -> mp.mpf:
    a = TAIL_PIVOT / (mp.mpf(0.5) - v) - TAIL_PIVOT
    return (a + TAIL_PIVOT) * mp.ncdf(-a) * mp.exp(a * a / 2)


TAIL_PIVOT = 4
QUADRANT = (mp.mpf(0), mp.mpf("0.625"))  # the square of pi / 4, and room for the rounding of n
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
    Fit(
        "log_paired",
        "log((1 + s) / (1 - s)) = 2 s + 2 s^3 / 3 + s^5 q(s^2)",
        log_tail,
        lambda z: z * z / 2,
        (mp.mpf(0), mp.mpf("0.02944")),
        3,
        8,
    ),
    Fit(
        "log_direct",
        "log(1 + f) = f - f^2 / 2 + f^3 q(f)",
        lambda f: (mp.log1p(f) - f + f * f / 2) / f**3,
        lambda f: abs(f**3 / mp.log1p(f)),
        (mp.sqrt(0.5) - 1, mp.sqrt(2) - 1),
        8,
        20,
    ),
    Fit(
        "exp2_rough",
        "2^f = 1 + f q(f)",
        lambda f: mp.powm1(2, f) / f,
        lambda f: abs(f) / 2**f,
        (mp.mpf(-0.5), mp.mpf(0.5)),
        5,
        11,
    ),
    Fit(
        "sin_series",
        "sin(r) = r + r^3 q(r^2)",
        on_squares(lambda r: (mp.sin(r) - r) / r**3),
        on_squares(lambda r: r**3 / mp.sin(r)),
        QUADRANT,
        3,
        6,
    ),
    Fit(
        "cos_series",
        "cos(r) = 1 - r^2 / 2 + r^4 q(r^2)",
        on_squares(lambda r: (mp.cos(r) - 1 + r * r / 2) / r**4),
        on_squares(lambda r: r**4 / mp.cos(r)),
        QUADRANT,
        3,
        6,
    ),
    Fit(
        "tanh_series",
        "tanh(x) = x + x^3 q(x^2)",
        on_squares(lambda x: (mp.tanh(x) - x) / x**3),
        on_squares(lambda x: x**3 / mp.tanh(x)),
        (mp.mpf(0), mp.mpf("0.5625")),
        5,
        13,
    ),
    Fit(
        "normal_tail",
        "Phi(-a) = exp(-a^2 / 2) q(a / (a + 4) - 1 / 2) / (a + 4)",
        normal_tail,
        lambda v: 1 / normal_tail(v),
        (mp.mpf(-0.5), mp.mpf("0.41")),
        10,
        23,
    ),
]


def decimals(values: Iterable[mp.mpf]) -> np.ndarray:
    """Decimal's arithmetic is compiled, and many times faster than mpmath's."""
    return np.array([decimal.Decimal(str(value)) for value in values])


def solve(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Gauss-Jordan elimination. The matrix is positive definite, so it needs no pivoting."""
    rows = np.column_stack([matrix, right])
    for i in range(len(rows)):
        pivot = rows[i, i:] / rows[i, i]
        rows[:, i:] -= np.outer(rows[:, i], pivot)
        rows[i, i:] = pivot
    return rows[:, -1]


def minimax(points: np.ndarray, values: np.ndarray, weights: np.ndarray, powers: range) -> np.ndarray:
    """Lawson's iteration: least squares, reweighted towards the points that err the most."""
    columns = np.array([weights * points**k for k in powers])
    products = np.array([weights**2 * points**k for k in range(2 * powers[0], 2 * powers[-1] + 1)])
    wanted = weights * values
    emphasis = np.ones(len(points), object)
    for _ in range(30):
        moments = products @ emphasis
        gram = np.array([moments[i : i + len(powers)] for i in range(len(powers))])
        solution = solve(gram, columns @ (emphasis * wanted))
        errors = abs(solution @ columns - wanted)
        emphasis = emphasis * errors / (emphasis @ errors)
    return solution


def coefficients(fit: Fit, terms: int, precision: int) -> tuple[list[float], float]:
    """Round one coefficient at a time and refit the others, so that they absorb its rounding."""
    low, high = fit.interval
    nodes = [(low + high + (high - low) * mp.cospi((k + mp.mpf(0.5)) / 120)) / 2 for k in range(120)]
    points, left, weights = decimals(nodes), decimals(map(fit.target, nodes)), decimals(map(fit.weight, nodes))
    found = []
    for power in range(terms):
        exact = minimax(points, left, weights, range(power, terms))[0]
        with mp.workprec(precision):
            found.append(float(mp.mpf(str(exact))))
        left = left - decimal.Decimal(found[-1]) * points**power
    return found, float(max(abs(left * weights)))


def erf_quotient(degree: int) -> tuple[list[float], list[float], float]:
    """p and q, with erf(x) = x p(x^2) / q(x^2) up to 4. Each round of least squares is weighted by the last one's q."""
    nodes = [8 + 8 * mp.cospi((k + mp.mpf(0.5)) / 120) for k in range(120)]
    points, values = decimals(nodes), decimals(map(on_squares(lambda x: mp.erf(x) / x), nodes))
    powers = np.array([points**k for k in range(degree + 1)])
    denominators = powers[0]
    for _ in range(5):
        columns = np.concatenate([powers / values, -powers[1:]]) / denominators
        p, q = np.split(solve(columns @ columns.T, columns @ (1 / denominators)), [degree + 1])
        denominators = 1 + q @ powers[1:]
    return list(map(float, p)), [1.0, *map(float, q)], float(max(abs(p @ powers / denominators / values - 1)))


def literal(value: float, suffix: str) -> str:
    digits, exponent = value.hex().split("p")
    return f"{digits.rstrip('0').rstrip('.')}p{exponent}{suffix}"


def digits_of_two_over_pi(bits: int, count: int, suffix: str) -> str:
    with mp.workprec(bits * count + 64):
        whole = int(mp.ldexp(2 / mp.pi, bits * count))
    return ", ".join(literal(float(whole >> bits * i & 2**bits - 1), suffix) for i in reversed(range(count)))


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
    p, q, error = erf_quotient(8)
    print(f"// erf(x) = x q(x^2) up to 4, to a relative {error:.1e} in double. Here q is a quotient of polynomials.")
    sides = [f"horner<1>(r, {', '.join(literal(c, '') for c in each)})" for each in (p, q)]
    print(f"template <class V>\nPKC_INLINE V erf_quotient(V r) {{\nreturn {' / '.join(sides)};\n}}\n")
    print("// 2 / pi in base 2^24 for float and 2^53 for double, as far as the largest number needs.")
    print("template <class C>\nconstexpr int kTwoOverPiDigits = kIsFloat<C> ? 8 : 22;")
    print("template <class C>\nPKC_INLINE C two_over_pi_digit(int i) {\nif constexpr (kIsFloat<C>) {")
    print(f"static constexpr C kDigits[] = {{{digits_of_two_over_pi(24, 8, 'f')}}};\nreturn kDigits[i];\n}} else {{")
    print(f"static constexpr C kDigits[] = {{{digits_of_two_over_pi(53, 22, '')}}};\nreturn kDigits[i];\n}}\n}}\n")
    print("}  // namespace pkc::PKC_TARGET")


if __name__ == "__main__":
    main()
