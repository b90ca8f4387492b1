// log(1 + x), the error function and its inverse, for double lanes. No product is fused with a sum. The error function
// also has a shorter way to its rounded results, for float lanes.
#pragma once
#include "math/gelu.h"
#include "math/log.h"
#include "math/pair.h"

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

// For the lanes whose two estimates differ.
template <class V>
PKC_OUTLINE V settled_erf(V x, V low, V high) {
  char* const result = reinterpret_cast<char*>(&low);
  for (size_t at = 0; at < sizeof(V); at += sizeof(float))
    if (fetch<float>(result + at) != fetch<float>(reinterpret_cast<const char*>(&high) + at))
      put(result + at, float(erf(double(fetch<float>(reinterpret_cast<const char*>(&x) + at)))));
  return low;
}

// `erf`, rounded to float. A quotient of polynomials decides the rounding of all but one value in 2^15 or so.
template <class V>
PKC_INLINE V rounded_erf(V x) {
  constexpr double kMargin = 0x1p-40;
  const auto held = to_doubles(min(max(x, V(-4)), V(4)));
  const auto estimate = held * erf_quotient(held * held);
  const V low = to_floats(estimate * (1 - kMargin));
  const V high = to_floats(estimate * (1 + kMargin));
  return PKC_LIKELY(!any(Mask<V>((low < high) | (high < low)))) ? low : settled_erf(x, low, high);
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
