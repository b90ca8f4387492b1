// log(1 + x), exp(x) - 1, the error function and its inverse, for double lanes. No product is fused with a sum. Two of
// them also have a shorter way to their rounded results, for float lanes.
#pragma once
#include "math/gelu.h"
#include "math/log.h"
#include "math/rounding.h"

namespace pkc::PKC_TARGET {

constexpr double kSlopeOfErf = 0x1.20dd750429b6dp0;  // at 0: 2 / sqrt(pi)

template <class V>
PKC_INLINE V with_sign_of(V sign, V size) {
  return flipped(abs(size), sign_bit(sign));
}

// Kahan's correction: the rounding of 1 + x cancels between the logarithm and the divisor.
template <class V>
PKC_INLINE V log1p(V x) {
  const V u = x + 1;
  const V corrected = log(u) * (x / (u - 1));
  return select(u == V(1), x, select(u == V(Format<V>::kInfinity), x, corrected));
}

// Likewise.
template <class V>
PKC_INLINE V expm1(V x) {
  const V u = exp(x);
  return select(abs(x) < 1, select(u == V(1), x, (u - 1) * (x / log(u))), u - 1);
}

// `expm1`, rounded to float.
template <class V>
PKC_INLINE V rounded_expm1(V x) {
  const auto held = to_doubles(min(max(x, V(-20)), V(90)));
  using W = std::remove_const_t<decltype(held)>;
  const W rounded = fma(held, W(Ln2<W>::kInverse), W(kExponentRounder<W>));
  const W r = fma(W(kExponentRounder<W>) - rounded, W(Ln2<W>::kHigh), held);
  const W power = power_from(rounded);
  const W estimate = fma(fma(exp_fine(r), r * r, r), power, power - 1.);
  return with_sign_of(x, rounded_like(x, estimate, [](double one) PKC_LAMBDA { return expm1(one); }));
}

// 1 - erf(a), for a of 0 or more. It comes from gelu(z) = z erfc(-z / sqrt(2)) / 2, which is accurate in the tail.
template <class V>
PKC_INLINE V erf_tail(V a) {
  const V z = min(a, V(40)) * -0x1.6a09e667f3bcdp0;
  return select(a < 1e-100, V(1), ErfForm::value(z) / z * 2);
}

// Near 0, where 1 - erf_tail would cancel: the Taylor series, whose nth term is over n! (2n + 1).
template <class V>
PKC_INLINE V erf_near_zero(V x) {
  constexpr double kCoefficients[] = {
      1. / 11975040000, 1. / 918086400, 1. / 76204800, 1. / 6894720, 1. / 685440, 1. / 75600, 1. / 9360,
      1. / 1320,        1. / 216,       1. / 42,       1. / 10,      1. / 3,      1.};
  const V negated_square = -(x * x);
  V series = V(0);
  for (const double coefficient : kCoefficients) series = series * negated_square + coefficient;
  return series * x * kSlopeOfErf;
}

template <class V>
PKC_INLINE V erf_from_tail(V x, V tail) {
  return select(abs(x) < 0.5, erf_near_zero(x), with_sign_of(x, V(1) - tail));
}

template <class V>
PKC_INLINE V erf(V x) {
  return erf_from_tail(x, erf_tail(abs(x)));
}

// `erf`, rounded to float.
template <class V>
PKC_INLINE V rounded_erf(V x) {
  const auto held = to_doubles(min(max(x, V(-4)), V(4)));
  return rounded_like(x, held * erf_quotient(held * held), [](double one) PKC_LAMBDA { return erf(one); });
}

// Winitzki's approximation, and then three steps of Halley's method.
template <class V>
PKC_INLINE V erfinv(V y) {
  constexpr double kFit = 0.147, kPi = 0x1.921fb54442d18p1;
  const V size = abs(y);
  const V log_gap = log1p(-size * size);
  const V middle = log_gap / 2 + 2 / (kPi * kFit);
  V x = sqrt(max(sqrt(middle * middle - log_gap / kFit) - middle, V(0)) + 0);
  for (int round = 0; round < 3; ++round) {
    const V tail = erf_tail(abs(x));
    const V excess = select(size < 0.5, erf_from_tail(x, tail) - size, (V(1) - size) - tail);
    const V step = excess / (exp(-x * x) * kSlopeOfErf);
    x = x - step / (x * step + 1);
  }
  return with_sign_of(y, select(size == V(1), V(Format<V>::kInfinity), x));
}

}  // namespace pkc::PKC_TARGET
