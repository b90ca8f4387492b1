// A value held as the unevaluated sum of two, for the few steps that need about twice the precision.
#pragma once
#include "core/lane.h"

namespace pkc::PKC_TARGET {

template <class V>
struct Compensated {
  V high, low;
};

// a + b exactly, where a is 0 or no smaller in exponent than b.
template <class V>
PKC_INLINE Compensated<V> fast_two_sum(V a, V b) {
  const V high = a + b;
  return {high, b - (high - a)};
}

template <class V>
PKC_INLINE Compensated<V> two_sum(V a, V b) {
  const V high = a + b;
  const V part = high - a;
  return {high, (a - (high - part)) + (b - part)};
}

// Infinities and NaN stay in `high`, as they would in a plain sum.
template <class V>
PKC_INLINE Compensated<V> operator+(Compensated<V> a, Compensated<V> b) {
  const auto sum = two_sum(a.high, b.high);
  const auto joined = fast_two_sum(sum.high, select(is_finite(sum.high), sum.low + (a.low + b.low), V(0)));
  return {joined.high, select(is_finite(joined.high), joined.low, V(0))};
}

}  // namespace pkc::PKC_TARGET
