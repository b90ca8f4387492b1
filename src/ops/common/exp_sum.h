// The passes that every softmax has.
#pragma once
#include "shapes/row.h"

namespace pkc::PKC_TARGET {

template <class V>
struct ExpSum : RowPass<1, IntegerSum<V>>, Exponentials<V> {
  using Exponentials<V>::Exponentials;

  static PKC_INLINE int meaningful(Leaders<V> top) { return is_finite(top.first); }
};

template <class V>
using SoftmaxPasses = Tuple<TwoLargest<V>, ExpSum<V>>;

// log p = (x - first) - log_sum, which keeps the digits of a confident leader's.
template <class V>
struct LogProbability {
  V first, log_sum;

  PKC_INLINE auto operator()(auto x) const { return (x - first) - log_sum; }
};

}  // namespace pkc::PKC_TARGET
