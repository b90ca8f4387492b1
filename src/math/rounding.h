// Gives float lanes the bits of a slow formula in double, from a quick estimate of it.
#pragma once
#include "math/pair.h"

namespace pkc::PKC_TARGET {

template <class V>
PKC_OUTLINE V settled(V x, V low, V high, auto formula) {
  const auto lane = [](V& all, size_t number)
                        PKC_LAMBDA { return reinterpret_cast<char*>(&all) + number * sizeof(float); };
  PKC_NO_UNROLL
  for (size_t i = 0; i < sizeof(V) / sizeof(float); ++i)
    if (fetch<float>(lane(low, i)) != fetch<float>(lane(high, i)))
      put(lane(low, i), float(formula(double(fetch<float>(lane(x, i))))));
  return low;
}

// The estimate is within a relative 2^-41 of formula(x). So it decides the rounding of all but one value in 2^15 or so.
template <class V>
PKC_INLINE V rounded_like(V x, auto estimate, auto formula) {
  constexpr double kMargin = 0x1p-40;
  const V low = to_floats(estimate * (1 - kMargin));
  const V high = to_floats(estimate * (1 + kMargin));
  return PKC_LIKELY(!any(Mask<V>((low < high) | (high < low)))) ? low : settled(x, low, high, formula);
}

}  // namespace pkc::PKC_TARGET
