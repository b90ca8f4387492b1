// Sine and cosine, to 1 ULP on every input.
#pragma once
#include "math/compensated.h"
#include "math/polynomials.h"

namespace pkc::PKC_TARGET {

template <class V>
struct HalfPi {
  using C = Scalar<V>;
  static constexpr C kInverse = C(0x1.45f306dc9c883p-1);
  static constexpr C kHigh = C(0x1.921fb54442d18p0);
  static constexpr C kMiddle = kIsFloat<V> ? -0x1.777a5cp-25 : 0x1.1a62633145c07p-54;
  static constexpr C kLow = kIsFloat<V> ? -0x1.ee59dap-50 : -0x1.f1976b7ed8fbcp-110;
};

// An angle as n pi / 2 + rest, with |rest| <= pi / 4.
template <class V>
struct Quadrants {
  V rounded;  // n + kRounder
  Compensated<V> rest;
};

// Below this, three parts of pi / 2 leave enough of the rest's digits.
template <class V>
constexpr Scalar<V> kNearAngle = kIsFloat<V> ? 0x1p17 : 0x1p30;

// Cody and Waite's reduction.
template <class V>
PKC_INLINE Quadrants<V> near_quadrants(V size) {
  const V rounded = fma(size, V(HalfPi<V>::kInverse), V(Format<V>::kRounder));
  const V minus_n = Format<V>::kRounder - rounded;
  const V exact = fma(minus_n, V(HalfPi<V>::kHigh), size);
  const V middle = minus_n * HalfPi<V>::kMiddle;
  const V high = exact + middle;
  const V low = fma(minus_n, V(HalfPi<V>::kMiddle), -middle) + ((exact - high) + middle);
  return {rounded, {high, fma(minus_n, V(HalfPi<V>::kLow), low)}};
}

// A sum of numbers modulo 4, in three parts on ever finer grids. The first two add exactly.
template <class V>
struct SumModuloFour {
  V coarse = 0, fine = 0, rest = 0;

  PKC_INLINE void add(V value) {
    constexpr int kBits = Format<V>::kFractionBits;
    const V all_fours = kPowerOfTwo<V, kBits + 2>;  // from here on, every number is a multiple of 4
    const V size = min(abs(value), all_fours);
    V left = flipped(size - ((size + all_fours) - all_fours), sign_bit(value));
    coarse = coarse + taken(left, Format<V>::kRounder * kPowerOfTwo<V, 5 - kBits>);
    fine = fine + taken(left, Format<V>::kRounder * kPowerOfTwo<V, 8 - 2 * kBits>);
    rest = rest + left;
  }

 private:
  // The part of `left` that is on the grid of `rounder`.
  static PKC_INLINE V taken(V& left, Scalar<V> rounder) {
    const V part = (left + rounder) - rounder;
    left = left - part;
    return part;
  }
};

// Payne and Hanek's reduction: the angle times each digit of 2 / pi, exactly. Every lane takes the same digits, so
// there is no table to gather from, and an angle in the millions needs only the first four.
template <class V>
PKC_OUTLINE_ON_CPU Quadrants<V> far_quadrants(V size) {
  constexpr int kBase = Format<V>::kFractionBits + 1;
  constexpr Scalar<V> kNegligible = kIsFloat<V> ? 0x1p-84 : 0x1p-182;
  SumModuloFour<V> sum;
  V scaled = size * kPowerOfTwo<V, -kBase>;
  PKC_NO_UNROLL
  for (int i = 0; i < kTwoOverPiDigits<Scalar<V>> && any(0 < scaled); ++i) {
    const V digit = two_over_pi_digit<Scalar<V>>(i);
    const V product = scaled * digit;
    sum.add(product);
    sum.add(fma(scaled, digit, -product));
    scaled = scaled * kPowerOfTwo<V, -kBase>;
    scaled = select(scaled < kNegligible, V(0), scaled);
  }
  const V rounded = sum.coarse + Format<V>::kRounder;
  const auto upper = two_sum(sum.coarse - (rounded - Format<V>::kRounder), sum.fine);
  const auto turn = fast_two_sum(upper.high, upper.low + sum.rest);
  const V high = turn.high * HalfPi<V>::kHigh;
  const V cross = fma(turn.high, V(HalfPi<V>::kMiddle), turn.low * HalfPi<V>::kHigh);
  return {rounded, fast_two_sum(nan_unless_finite(size, high), fma(turn.high, V(HalfPi<V>::kHigh), -high) + cross)};
}

template <class V>
PKC_INLINE Quadrants<V> quadrants(V size) {
  if (PKC_LIKELY(all_below(size, kNearAngle<V>))) return near_quadrants(size);
  const Quadrants<V> far = far_quadrants(size);
  if constexpr (std::is_floating_point_v<V>) return far;
  const Quadrants<V> near = near_quadrants(size);
  const Mask<V> is_near = size < kNearAngle<V>;
  return {select(is_near, near.rounded, far.rounded),
          {select(is_near, near.rest.high, far.rest.high), select(is_near, near.rest.low, far.rest.low)}};
}

// The sine of an angle that is so many quarter turns on.
template <int Quarters, class V>
PKC_INLINE V shifted_sine(Quadrants<V> angle) {
  using Word = typename Format<V>::Word;
  constexpr int kTopBit = 8 * sizeof(Word) - 1;
  const V r = angle.rest.high;
  const V square = r * r;
  const V half = r * Scalar<V>(-0.5);
  const V parabola = fma(half, r, V(1));  // 1 - r^2 / 2, whose rounding is added back below
  const V sine = r + fma(r * square, sin_series(square), angle.rest.low * parabola);
  const V small = fma(-r, angle.rest.low, fma(half, r, 1 - parabola));
  const V cosine = parabola + fma(square * square, cos_series(square), small);

  const Bits<V> n = bits(angle.rounded) + Bits<V>(Word(Quarters));
  const Mask<V> is_odd = is_below(n << kTopBit, Bits<V>(Word(0)));
  return flipped(select(is_odd, cosine, sine), sign_bit(from_bits(n << (kTopBit - 1))));
}

template <class V>
PKC_INLINE V sin(V x) {
  return flipped(shifted_sine<0>(quadrants(abs(x))), sign_bit(x));
}

template <class V>
PKC_INLINE V cos(V x) {
  return shifted_sine<1>(quadrants(abs(x)));
}

}  // namespace pkc::PKC_TARGET
