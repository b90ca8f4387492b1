// Sigmoid and SiLU, with their subnormal tails.
#pragma once
#include "math/exp.h"
#include "math/pair.h"

namespace pkc::PKC_TARGET {

// Below kSigmoidFloor, SiLU has underflowed. Above kSigmoidCeiling, sigmoid is 1.
template <class V>
constexpr Scalar<V> kSigmoidFloor = kIsFloat<V> ? -110 : -754;
template <class V>
constexpr Scalar<V> kSigmoidCeiling = kIsFloat<V> ? 20 : 40;
template <class V>
constexpr int kSigmoidLift = kIsFloat<V> ? 40 : 80;

// 2^kSigmoidLift / (1 + exp(-x)) for x >= kSigmoidFloor, which keeps the subnormal tail normal. Monotone at every step.
template <class V>
PKC_INLINE V lifted_sigmoid(V x) {
  const auto e = exp_of_negative<-kSigmoidLift<V>>(min(x, V(kSigmoidCeiling<V>)));
  return reciprocal_of_normal(fma(e.mantissa, power_from(e.rounded), V(kPowerOfTwo<V, -kSigmoidLift<V>>)));
}

// Below this size of x, nothing underflows, so the limits and the lift change no bit.
constexpr float kOrdinaryLogit = 80;

template <class V>
PKC_INLINE V ordinary_sigmoid(V x) {
  const auto e = exp_of_negative(x);
  return reciprocal_of_normal(fma(e.mantissa, power_from(e.rounded), V(1)));
}

template <class V>
PKC_INLINE V sigmoid(V x) {
  if constexpr (kTestsRange<V>)
    if (PKC_LIKELY(are_small(x, kOrdinaryLogit))) return ordinary_sigmoid(x);
  return lifted_sigmoid(max(x, V(kSigmoidFloor<V>))) * kPowerOfTwo<V, -kSigmoidLift<V>>;
}

template <class V>
PKC_INLINE V silu(V x) {
  if constexpr (kTestsRange<V>)
    if (PKC_LIKELY(are_small(x, kOrdinaryLogit))) return x * ordinary_sigmoid(x);
  x = max(x, V(kSigmoidFloor<V>));
  // The lifted product overflows for a huge x, whose result is x itself.
  return min(x * lifted_sigmoid(x) * kPowerOfTwo<V, -kSigmoidLift<V>>, abs(x));
}

// e = exp(-|x|) = near * far, in [0, 1], where `far` is 1 until 1 + e has long been 1.
template <class V>
struct Decay {
  V near, far;

  PKC_INLINE explicit Decay(V x) {
    const auto e = exp_of_negative(min(abs(x), V(kFar<V>)));
    const auto power = split_power(e.rounded);
    near = e.mantissa * power.near;
    far = power.far;
  }
  PKC_INLINE V squared_denominator() const { return fma(near, near + 2, V(1)); }  // (1 + e)^2, in [1, 4]
};

// dy e / (1 + e)^2, which does not cancel where sigmoid rounds to 1.
template <class V>
PKC_INLINE V sigmoid_backward(V dy, V x) {
  const Decay<V> e(x);
  return dy * (e.near / e.squared_denominator()) * e.far;
}

// The slope is e (1 + x + e) / (1 + e)^2 below 0, and (1 + e (1 + x)) / (1 + e)^2 above: from -0.1 to 1.1.
template <class V>
PKC_INLINE V silu_backward(V dy, V x) {
  const Decay<V> e(x);
  const V shifted = min(max(x, V(-kFar<V>)), V(kFar<V>)) + 1;
  const V numerator = select(x < 0, e.near * (shifted + e.near), fma(e.near, shifted, V(1)));
  return fma(dy * (numerator / e.squared_denominator()), select(x < 0, e.far, V(1)), V(0));
}

}  // namespace pkc::PKC_TARGET
