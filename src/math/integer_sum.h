// Sums along a row. Each term is rounded to an integer, and integers add up to the same value in any order.
#pragma once
#include "math/exp.h"

namespace pkc::PKC_TARGET {

template <class V>
constexpr int kTermBits = kIsFloat<V> ? 40 : 70;  // a row's largest term is about 2^kTermBits
template <class V>
constexpr int kLimbBits = kIsFloat<V> ? 22 : 40;

// The integer top * 2^(2 kLimbBits) + middle * 2^kLimbBits + low. Limbs are two's complement and add without carrying.
template <class I>
struct Limbs {
  I top, middle, low;

  PKC_INLINE Limbs operator+(Limbs other) const { return {top + other.top, middle + other.middle, low + other.low}; }
};

// The one form of the integer in which `middle` and `low` lie in [0, 2^kLimbBits).
template <class V, class I>
PKC_INLINE Limbs<I> carried(Limbs<I> sum) {
  constexpr int k = kLimbBits<V>;
  const I carry = shift_right_signed(sum.low, k), middle = sum.middle + carry, spill = shift_right_signed(middle, k);
  return {sum.top + spill, middle - (spill << k), sum.low - (carry << k)};
}

// A term rounded to an integer, as two limbs that each carry a known bias. It takes three additions and no
// conversion to 64 bits, which AVX2 lacks and consumer GPUs run slowly. The term is below 2^(kTermBits + 2).
template <class V>
struct Digits {
  static constexpr Scalar<V> kLowBias = Format<V>::kRounder, kMiddleBias = kLowBias * kPowerOfTwo<V, kLimbBits<V>>;
  Bits<V> middle, low;

  PKC_INLINE explicit Digits(Term<V> term) {
    const V coarse = fma(term.mantissa, term.power, V(kMiddleBias));
    middle = bits(coarse);
    low = bits(fma(term.mantissa, term.power, (kMiddleBias + kLowBias) - coarse));
  }
};

constexpr int kTermsBetweenCarries = 512;

// Takes the bias off the last `count` Digits added to `sum`, and makes room for kTermsBetweenCarries more.
template <class V>
PKC_INLINE void settle(Limbs<Bits<V>>& sum, int count) {
  using Word = typename Format<V>::Word;
  sum.middle = sum.middle - Bits<V>(Word(count) * bits(Scalar<V>(Digits<V>::kMiddleBias)));
  sum.low = sum.low - Bits<V>(Word(count) * bits(Scalar<V>(Digits<V>::kLowBias)));
  sum = carried<V>(sum);
}

// Carried limbs as floats, which is how ops receive a finished sum.
template <class V>
PKC_INLINE Limbs<V> as_floats(Limbs<Bits<V>> sum) {
  return {from_integer(sum.top), from_integer(sum.middle), from_integer(sum.low)};
}

// A whole row's sum, or a part of it, in limbs wide enough for any row.
using RowSum = Limbs<uint64_t>;

template <class Word>
PKC_INLINE RowSum widened(Limbs<Word> sum) {
  return {uint64_t(int64_t(std::make_signed_t<Word>(sum.top))), sum.middle, sum.low};
}

template <class C>
PKC_INLINE Limbs<C> row_sum_as_floats(RowSum sum) {
  using Word = typename Format<C>::Word;
  sum = carried<C>(sum);
  return {C(int64_t(sum.top)), from_integer(Word(sum.middle)), from_integer(Word(sum.low))};
}

template <class V>
PKC_INLINE Compensated<V> value_of(Limbs<V> sum) {
  const auto upper =
      fast_two_sum(sum.top * kPowerOfTwo<V, 2 * kLimbBits<V>>, sum.middle * kPowerOfTwo<V, kLimbBits<V>>);
  return fast_two_sum(upper.high, upper.low + sum.low);
}

// The power of two that takes a row's largest magnitude into [2^kTermBits, 2^(kTermBits + 1)).
// It is held as two factors, since one could not reach both ends of the range.
template <class V>
struct TermScale {
  V first, second;

  static PKC_INLINE TermScale for_peak(V peak) {
    using Word = typename Format<V>::Word;
    constexpr int kFractionBits = Format<V>::kFractionBits;
    const Bits<V> both =
        Bits<V>(Word(3 * Format<V>::kBias + kTermBits<V>)) - shift_right_signed(bits(abs(peak)), kFractionBits);
    const Bits<V> half = shift_right_signed(both, 1);
    return {from_bits(half << kFractionBits), from_bits((both - half) << kFractionBits)};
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
