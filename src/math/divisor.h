// What a mean divides by. Weights near either end of the range have an ordinary mean, but their sum, its reciprocal
// and the weighted losses would overflow or lose their digits. So an extreme divisor and each row's terms are scaled
// by one power of two, which cancels exactly.
#pragma once
#include "core/operands.h"

namespace pkc::PKC_TARGET {

// A sum of doubles is also kept times 2^-kShrinkBits, in case it overflows.
constexpr int kShrinkBits = 128;
constexpr double kShrink = kPowerOfTwo<double, -kShrinkBits>;

template <class C>
struct Divisor {
  double value;  // times `scale`
  C scale = 1;

  // It is `number` unless `given` is present. That holds one value, or a sum of weights and that sum shrunk.
  PKC_INLINE Divisor(double number, const Values& given) : value(given.present() ? read<double>(given) : number) {
    constexpr int kOrdinary = 48;                  // no divisor within 2^kOrdinary of 1 is scaled
    constexpr int kAim = 20;                       // about the number of rows, so that a scaled weight is near 1
    constexpr int kMost = kIsFloat<C> ? 90 : 900;  // which keeps a scaled share of the smoothing normal
    const int exponent = int(bits(abs(value)) >> Format<double>::kFractionBits) - Format<double>::kBias;
    if (value == 0 || (-kOrdinary <= exponent && exponent <= kOrdinary)) return;
    const int shift = max(-kMost, min(kAim - exponent, kMost));
    scale = C(power_of_two(shift));
    if (!is_finite(value) && given.present() && given.length == 2)
      value = read<double>(given, 1) * power_of_two(shift + kShrinkBits);
    else
      value *= power_of_two(shift);
  }

 private:
  static PKC_INLINE double power_of_two(int n) {
    return from_bits(uint64_t(n + Format<double>::kBias) << Format<double>::kFractionBits);
  }
};

}  // namespace pkc::PKC_TARGET
