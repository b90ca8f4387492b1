// Sums along a row. Each term is rounded to an integer, and integers add up to the same value in any order.
#pragma once
#include "math/exp.h"

namespace pkc::PKC_TARGET {

template <class V>
constexpr int kTermBits = kIsFloat<V> ? 40 : 70;  // a row's largest term is about 2^kTermBits
template <class V>
constexpr int kLimbBits = kIsFloat<V> ? 22 : 40;

// A finished sum, top * 2^(2 kLimbBits) + middle * 2^kLimbBits + low, with `middle` and `low` in [0, 2^kLimbBits).
template <class V>
struct Limbs {
  V top, middle, low;
};

// A term rounded to an integer, as two limbs that each carry a known bias. It takes three additions and no
// conversion to 64 bits, which AVX2 lacks and consumer GPUs run slowly. The term is below 2^(kTermBits + 2).
template <class V>
struct Digits {
  static constexpr Scalar<V> kLowBias = Format<V>::kRounder;
  static constexpr Scalar<V> kMiddleBias = kLowBias * kPowerOfTwo<V, kLimbBits<V>>;
  Bits<V> middle, low;

  PKC_INLINE explicit Digits(Term<V> term) {
    const V coarse = fma(term.mantissa, term.power, V(kMiddleBias));
    middle = bits(coarse);
    low = bits(fma(term.mantissa, term.power, (kMiddleBias + kLowBias) - coarse));
  }
};

template <class V>
PKC_INLINE Compensated<V> value_of(Limbs<V> sum) {
  const auto upper =
      fast_two_sum(sum.top * kPowerOfTwo<V, 2 * kLimbBits<V>>, sum.middle * kPowerOfTwo<V, kLimbBits<V>>);
  return fast_two_sum(upper.high, upper.low + sum.low);
}

// The power of two that takes a row's largest magnitude into [2^Exponent, 2^(Exponent + 1)), or below that if it is
// subnormal. It is held as two factors, since one could not reach both ends of the range.
template <class V, int Exponent = kTermBits<V>>
struct TermScale {
  V first, second;

  PKC_INLINE explicit TermScale(V peak) {
    using Word = typename Format<V>::Word;
    constexpr int kFractionBits = Format<V>::kFractionBits;
    // The sum of the two factors' exponent fields.
    const Bits<V> both =
        Bits<V>(Word(3 * Format<V>::kBias + Exponent)) - shift_right_signed(bits(abs(peak)), kFractionBits);
    const Bits<V> half = shift_right_signed(both, 1);
    first = from_bits(half << kFractionBits);
    second = from_bits((both - half) << kFractionBits);
  }

  template <class W>
  PKC_INLINE Term<W> term(W value) const {
    return {value * first, second};
  }

  PKC_INLINE V undo(V scaled) const { return scaled * inverse(first) * inverse(second); }

 private:
  static PKC_INLINE V inverse(V power) { return from_bits((bits(V(1)) << 1) - bits(power)); }
};

}  // namespace pkc::PKC_TARGET
