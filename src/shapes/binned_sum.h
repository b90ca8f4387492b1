// A reducer that sums terms of any size in one pass, after Demmel and Nguyen. The exponents are cut into bins at fixed
// places, and each term into one signed digit a bin. Each bin's digits add up as integers. Only the bin of the largest
// term and the two below it are kept, and what a bin holds does not depend on when the others were dropped. So no
// order or split of the terms changes a bit.
#pragma once
#include "shapes/reducers.h"

namespace pkc::PKC_TARGET {

template <class V>
constexpr int kBinBits = kIsFloat<V> ? 20 : 36;
constexpr int kBins = 3;
constexpr int kBinnedWords = 2 + 2 * kBins;
// So many terms cannot overflow a bin.
constexpr int64_t kMostBinnedTerms = (int64_t(1) << 34) - 1;

// How far from the exact sum of floats a binned one may lie before its last rounding, or a mean times its count. No
// term is above `size`, nor that above 2^64. Each loses at most half a unit of the lowest bin, and joining the bins a
// few roundings of a pair.
template <class V>
PKC_INLINE V largest_binned_error(V sum, V size, float count) {
  static_assert(kBinBits<V> == 20 && kBins == 3, "with a border at 2^10, these give the numbers below");
  V top_unit = 0x1p-49f;
  PKC_UNROLL
  for (float border = 0x1p-30f; border < 0x1p64f; border *= 0x1p20f)
    top_unit = select(size < border, top_unit, V(2 * border));
  return abs(sum) * 0x1p-42f + top_unit * (count * 0x1p-40f);
}

// Of the terms, or of their squares.
template <class V, bool Squares>
struct BinnedSum {
  // At this scale the least subnormal is kept whole. A border lies at 2^10, so most arrays never pass one.
  static constexpr int kLargestScale = kIsFloat<V> ? (Squares ? 75 : 109) : (Squares ? 540 : 1020);

  // A power of two. A term times it is in units of the top bin. For squares, the term times it twice is squared.
  V scale = kPowerOfTwo<V, kLargestScale>;
  V unbounded = 0;                            // the sum of the terms that are not finite
  Bits<V> low[kBins] = {}, high[kBins] = {};  // each bin's total is high * 2^kLimbBits + low, top bin first

  template <class W>
  PKC_INLINE void add(W term) {
    W units = in_units(term);
    if (!PKC_LIKELY(has_room_for(term))) {
      *this = with_room_for(*this, term);
      term = select(is_finite(term), term, W(0));
      units = in_units(term);
    }
    // Adding a rounder leaves a digit in the low bits. The sum of two rounders is exact.
    const W top = Squares ? units + kRounder<0> : fma(term, W(scale), W(kRounder<0>));
    const W rest = Squares ? units + (kRounder<0> - top) : fma(term, W(scale), kRounder<0> - top);
    const W middle = rest + kRounder<1>;
    take<0>(top);
    take<1>(middle);
    take<2>(rest + ((kRounder<1> + kRounder<2>)-middle));
  }
  static PKC_INLINE V only(Mask<V> live, V term) { return select(live, term, V(0)); }

  PKC_INLINE void settle(int) {
    PKC_UNROLL
    for (int bin = 0; bin < kBins; ++bin) {
      const Bits<V> carry = shift_right_signed(low[bin], kLimbBits<V>);
      low[bin] = low[bin] - (carry << kLimbBits<V>);
      high[bin] = high[bin] + carry;
    }
  }

  PKC_INLINE void merge(BinnedSum other) {
    if (any((scale < other.scale) | (other.scale < scale))) {
      lower_scale(other.scale);
      other.lower_scale(scale);
    }
    unbounded = unbounded + other.unbounded;
    PKC_UNROLL
    for (int bin = 0; bin < kBins; ++bin) {
      low[bin] = low[bin] + other.low[bin];
      high[bin] = high[bin] + other.high[bin];
    }
  }
  PKC_INLINE BinnedSum result() const { return *this; }

  // Of the finite terms, in units of the top bin.
  PKC_INLINE Compensated<V> total() const {
    const Compensated<V> top = total_of<0>(), middle = total_of<1>(), bottom = total_of<2>();
    const auto lower = two_sum(middle.high, bottom.high);
    const auto all = two_sum(top.high, lower.high);
    return two_sum(all.high, (all.low + top.low) + (lower.low + (middle.low + bottom.low)));
  }

  // A result in the terms' own units, from one in the top bin's or, for squares, from its root.
  PKC_INLINE V unscaled(V value) const {
    const V inverse = from_bits((bits(V(1)) << 1) - bits(scale));
    return select(unbounded == 0, Squares ? value * inverse * inverse : value * inverse, unbounded);
  }

 private:
  using C = Scalar<V>;
  static constexpr int kScaleStep = Squares ? kBinBits<V> / 4 : kBinBits<V>;
  // Under half a unit of the bin above. For squares it is an even power, so that each border is a power of two too.
  static constexpr int kLimitBits = kBinBits<V> - (Squares ? 2 : 1);
  static constexpr C kDigitLimit = kPowerOfTwo<V, kLimitBits>;
  template <int Bin>
  static constexpr C kUnit = kPowerOfTwo<V, -Bin * kBinBits<V>>;
  template <int Bin>
  static constexpr C kRounder = Format<V>::kRounder * kUnit<Bin>;

  template <class W>
  PKC_INLINE W in_units(W term) const {
    if constexpr (!Squares) return term * scale;
    const W root = term * scale * scale;
    return root * root;
  }

  // It may say no where there is just enough.
  template <class W>
  PKC_INLINE bool has_room_for(W term) const {
    if constexpr (Squares) {
      // A top digit that is too large sets a bit that no other does.
      const auto either = [](Bits<V> a, Bits<V> b) PKC_LAMBDA { return a | b; };
      const Bits<V> all = fold(bits(in_units(term) + kRounder<0>), either);
      return all_below(abs(from_bits(all)), kRounder<0> + kDigitLimit);
    } else {
      const V size = fold(abs(term), [](V a, V b) PKC_LAMBDA { return max_magnitude(a, b); });
      return all_below(in_units(size), kDigitLimit);
    }
  }

  template <int Bin, class W>
  PKC_INLINE void take(W rounded) {
    using Word = typename Format<V>::Word;
    const Bits<V> digits = fold(bits(rounded), [](Bits<V> a, Bits<V> b) PKC_LAMBDA { return a + b; });
    low[Bin] = low[Bin] + (digits - Bits<V>(Word(kVectors<W>) * bits(C(kRounder<Bin>))));
  }

  template <int Bin>
  PKC_INLINE Compensated<V> total_of() const {
    const Bits<V> top = shift_right_signed(high[Bin], kLimbBits<V>);
    const Bits<V> middle = high[Bin] - (top << kLimbBits<V>);
    const auto sum = value_of(Limbs<V>{from_integer(top), from_integer(middle), from_integer(low[Bin])});
    return {sum.high * kUnit<Bin>, sum.low * kUnit<Bin>};
  }

  // Takes this scale in the lanes where it is lower, and drops the bins that then lie too low.
  PKC_INLINE void lower_scale(V wanted) {
    const auto lower = [&](Mask<V> lowers, Bits<V>(&totals)[kBins]) PKC_LAMBDA {
      PKC_UNROLL
      for (int bin = kBins - 1; bin >= 0; --bin)
        totals[bin] = bits(select(lowers, bin ? from_bits(totals[bin - 1]) : V(0), from_bits(totals[bin])));
    };
    V passed = scale;
    PKC_UNROLL
    for (int step = 0; step < kBins; ++step) {
      lower(wanted < passed, low);
      lower(wanted < passed, high);
      passed = passed * kPowerOfTwo<V, -kScaleStep>;
    }
    scale = min(scale, wanted);
  }

  // The largest scale that leaves a finite size below kDigitLimit.
  static PKC_INLINE V scale_for(V size) {
    constexpr int kStep = Squares ? kBinBits<V> / 2 : kBinBits<V>;
    constexpr int kLift = Squares ? Format<V>::kFractionBits : 0;  // for squares, a subnormal's size counts
    // The exponent from which the second scale is needed.
    constexpr int kFirstBorder = Squares ? kLimitBits / 2 - 2 * kLargestScale : kLimitBits - kLargestScale;
    const Mask<V> is_small = size < 1;
    const V lifted = size * select(is_small, V(kPowerOfTwo<V, kLift>), V(1));
    const V field = from_integer(shift_right_signed(bits(lifted), Format<V>::kFractionBits));
    const V exponent = field - select(is_small, V(Format<V>::kBias + kLift), V(Format<V>::kBias));
    // floor((exponent - kFirstBorder) / kStep) + 1
    const V rounded = fma(exponent + C(kStep / 2 + 0.5 - kFirstBorder), V(C(1) / kStep), V(Format<V>::kRounder));
    const V steps = max(rounded - Format<V>::kRounder, V(0));
    return power_from(fma(steps, V(-kScaleStep), V(kExponentRounder<V, kLargestScale>)));
  }

  template <class W>
  static PKC_OUTLINE_ON_GPU BinnedSum with_room_for(BinnedSum sum, W term) {
    const W not_finite = select(is_finite(term), W(0), Squares ? abs(term) : term);
    sum.unbounded = sum.unbounded + fold(not_finite, [](V a, V b) PKC_LAMBDA { return a + b; });
    const W sizes = select(is_finite(term), abs(term), W(0));
    sum.lower_scale(scale_for(fold(sizes, [](V a, V b) PKC_LAMBDA { return max(a, b); })));
    return sum;
  }
};

}  // namespace pkc::PKC_TARGET
