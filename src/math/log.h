// The logarithm that ends a row's reduction.
#pragma once
#include "math/exp.h"

namespace pkc::PKC_TARGET {

// log(1 + rest) for rest >= 0, to about 1 ULP however small `rest` is. `sum` is 1 + rest.high, exactly.
template <class V>
PKC_INLINE V log1p(Compensated<V> rest, Compensated<V> sum) {
  using C = Scalar<V>;
  constexpr int kFractionBits = Format<V>::kFractionBits;
  // sum = 2^e (1 + f), with 1 + f in [sqrt(1/2), sqrt(2))
  const auto exponent = shift_right_signed(bits(sum.high) - bits(V(C(0x1.6a09e667f3bcdp-1))), kFractionBits);
  const V e = from_integer(exponent);
  const V unscale = from_bits(bits(V(1)) - (exponent << kFractionBits));
  const V f = select(e == 0, rest.high, fma(sum.high, unscale, V(-1)));
  const V f_low = select(e == 0, rest.low, (sum.low + rest.low) * unscale);
  // log(1 + f) = 2 s + s^3 q(s^2), and 2 s = f - s f, which leaves the roundings in a small correction.
  const V s = f / (f + 2);
  const V z = s * s;
  const V correction = fma(s, fma(z, log_series(z), -f), fma(s * -2, f_low, f_low));
  return fma(e, V(Ln2<V>::kHigh), f + fma(e, V(Ln2<V>::kLow), correction));
}

}  // namespace pkc::PKC_TARGET
