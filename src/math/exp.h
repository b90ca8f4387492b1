// The exponential, at the accuracies that ops need. Each splits its argument as n ln 2 + r with |r| <= ln 2 / 2. The
// power of two is applied last, mostly by the caller, so that subnormal results keep their digits.
#pragma once
#include "math/compensated.h"
#include "math/polynomials.h"

namespace pkc::PKC_TARGET {

template <class V>
struct Ln2 {
  using C = Scalar<V>;
  static constexpr C kInverse = C(0x1.71547652b82fep0);
  static constexpr C kHigh = C(0x1.62e42fefa39efp-1);
  static constexpr C kLow = kIsFloat<V> ? -0x1.05c610p-29 : 0x1.abc9e3b39803fp-56;
};

// Added to a real number, this rounds it to n and leaves the exponent field of 2^(n + Shift) in the low bits.
template <class V, int Shift = 0>
constexpr Scalar<V> kExponentRounder = Format<V>::kRounder + (Format<V>::kBias + Shift);

template <class V>
PKC_INLINE V power_from(V rounded) {
  return from_bits(bits(rounded) << Format<V>::kFractionBits);
}

// The number mantissa * power, with the product not yet rounded.
template <class V>
struct Term {
  V mantissa, power;
};

template <class V>
struct Exponential {
  V mantissa, rounded;  // `rounded` is n + kExponentRounder
};

// exp(-x) to under 1 ULP. Every step is monotone, so the result is.
template <int Shift = 0, class V>
PKC_INLINE Exponential<V> exp_of_negative(V x) {
  const V rounded = fma(x, V(-Ln2<V>::kInverse), V(kExponentRounder<V, Shift>));
  const V n = rounded - kExponentRounder<V, Shift>;
  const V minus_r = fma(n, V(Ln2<V>::kLow), fma(n, V(Ln2<V>::kHigh), x));
  return {1 - fma(exp_fine<-1>(minus_r), minus_r * minus_r, minus_r), rounded};
}

// 2^(a b + Shift) to about 2 ULP, where that is normal.
template <int Shift, class V>
PKC_INLINE Term<V> exp2_of_product(V a, V b) {
  const V rounded = fma(a, b, V(kExponentRounder<V, Shift>));
  const V f = fma(a, b, kExponentRounder<V, Shift> - rounded);
  return {fma(exp2_rough(f), f, V(1)), power_from(rounded)};
}

// Where `split_power` reaches exactly 0. The product of exp(-kFar) and a gradient of 2^24 has underflowed by then.
template <class V>
constexpr Scalar<V> kFar = kIsFloat<V> ? 157.3 : 778.4;

// 2^n as two factors, for n from -kFar / ln 2 to 0. `near` is at least 2^-100.
template <class V>
struct SplitPower {
  V near, far;
};
template <class V>
PKC_INLINE SplitPower<V> split_power(V rounded) {
  const V near = max(rounded, V(kExponentRounder<V, -100>));
  return {power_from(near), power_from((rounded - near) + kExponentRounder<V>)};
}

// How far x lies below `anchor`, in units of Range and held to [0, 1]. A GPU does this in one instruction.
template <int Range, class V>
PKC_INLINE V depth(V x, V anchor_in_units) {
  return fma_saturated(x, V(Scalar<V>(-1) / Range), anchor_in_units);
}

// exp(-Range * depth) * 2^Shift, to about 2 ULP: the cheap one, for the terms of a row.
template <int Range, int Shift, class V>
PKC_INLINE Term<V> exp_at_depth(V depth) {
  const V rounded = fma(depth, V(-Range * Ln2<V>::kInverse), V(kExponentRounder<V, Shift>));
  const V n = rounded - kExponentRounder<V, Shift>;
  V r = fma(n, V(Ln2<V>::kHigh / Range), depth);
  // In float, ln 2's low part is 20 times smaller than the rounding that `depth` already carries.
  if constexpr (!kIsFloat<V>) r = fma(n, V(Ln2<V>::kLow / Range), r);
  return {fma(exp_rough<-Range>(r), r, V(1)), power_from(rounded)};
}

// exp(x) = (1 + excess) * 2^n, with `excess` good to about a twentieth of an ULP.
template <class V>
struct PairedExponential {
  Compensated<V> excess;
  V rounded;
};
template <class V>
PKC_INLINE PairedExponential<V> exp_of_pair(Compensated<V> x) {
  const V rounded = fma(x.high, V(Ln2<V>::kInverse), V(kExponentRounder<V>));
  const V n = rounded - kExponentRounder<V>;
  const V r = fma(n, V(-Ln2<V>::kHigh), x.high);
  const V r_low = fma(n, V(-Ln2<V>::kLow), x.low);
  const V half = r * Scalar<V>(0.5);
  const V half_square = half * r;
  const auto leading = fast_two_sum(r, half_square);
  const V higher = fma(r * r * r, exp_paired(r), fma(half, r, -half_square));
  const V small = (leading.low + higher) + fma(r_low, leading.high + higher, r_low);
  return {two_sum(leading.high, small), rounded};
}

// Beyond this size of x, exp(x) is 0 or infinite.
template <class V>
constexpr Scalar<V> kExpReach = kIsFloat<V> ? 105 : 746;

// exp(x.high + x.low) to 0.8 ULP, subnormal results included. x.high is within kExpReach, and x.low is under 2^-14.
template <class V>
PKC_INLINE V exp(Compensated<V> x) {
  const V n = fma(x.high, V(Ln2<V>::kInverse), V(Format<V>::kRounder)) - Format<V>::kRounder;
  const V r_high = fma(n, V(-Ln2<V>::kHigh), x.high);
  const V r_low = fma(n, V(-Ln2<V>::kLow), x.low);
  const V r = r_high + r_low;
  const auto leading = fast_two_sum(V(1), r_high);
  return times_power(leading.high + fma(exp_fine(r), r * r, leading.low + r_low), n);
}

// To 1 ULP. Only a sweep of every input shows that for the shorter form, so double takes the longer.
template <class V>
PKC_INLINE V exp(V x) {
  x = min(max(x, V(-kExpReach<V>)), V(kExpReach<V>));
  if constexpr (!kIsFloat<V>) return exp(Compensated<V>{x, 0});
  const V n = fma(x, V(Ln2<V>::kInverse), V(Format<V>::kRounder)) - Format<V>::kRounder;
  const V r_high = fma(n, V(-Ln2<V>::kHigh), x);
  const V r_low = n * -Ln2<V>::kLow;
  const V r = r_high + r_low;
  return times_power((fma(exp_fine(r), r * r, r_low) + r_high) + 1, n);
}

}  // namespace pkc::PKC_TARGET
