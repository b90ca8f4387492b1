// Whether a line of a matrix, which is a row or a column, holds probabilities, as attention's weights do.
//
// It does if its values' masses add up to less than kMassLimit. A mass is a whole multiple of the last place of 1, and
// never negative. So a sum of masses is exact below 2, and stays at 2 or more once it is there. The answer is then the
// same in any order of additions, zeros do not change it, and a test may end as soon as a part reaches the limit.
#pragma once
#include "core/lane.h"

namespace pkc::PKC_TARGET {

// Above 1, for weights that were rounded to 16 bits, or scaled by the usual dropout of 0.1. There is no lower limit,
// since an attention sink takes any share of the sum.
constexpr float kMassLimit = 1.125f;

// A negative number is too much by itself, and a NaN stays one. -0 is not negative.
template <class V>
PKC_INLINE V mass_of(V value) {
  return select(value < V(0), V(2), (value + V(1)) - V(1));
}

}  // namespace pkc::PKC_TARGET
