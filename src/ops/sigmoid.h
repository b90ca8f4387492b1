#pragma once
#include "math/exp.h"
#include "shapes/map.h"

namespace pkc::PKC_TARGET {

// Below kSigmoidFloor, SiLU has underflowed. Above kSigmoidCeiling, sigmoid is 1.
template <class V>
constexpr Scalar<V> kSigmoidFloor = kIsFloat<V> ? -110 : -754;
template <class V>
constexpr Scalar<V> kSigmoidCeiling = kIsFloat<V> ? 20 : 40;
template <class V>
constexpr int kSigmoidLift = kIsFloat<V> ? 40 : 80;

// sigmoid(x) * 2^kSigmoidLift for x >= kSigmoidFloor, which keeps the subnormal tail normal. Monotone at every step.
template <class V>
PKC_INLINE V lifted_sigmoid(V x) {
  const auto e = exp_of_negative<-kSigmoidLift<V>>(min(x, V(kSigmoidCeiling<V>)));
  return 1 / fma(e.mantissa, power_from(e.rounded), V(kPowerOfTwo<V, -kSigmoidLift<V>>));
}

// e = exp(-|x|) = near * far, where `far` is 1 until 1 + e has long been 1.
template <class V>
struct Decay {
  V near, far;

  PKC_INLINE V squared_denominator() const { return fma(near, near + 2, V(1)); }  // (1 + e)^2
};
template <class V>
PKC_INLINE Decay<V> decay(V x) {
  const auto e = exp_of_negative(min(abs(x), V(kFar<V>)));
  const auto power = split_power(e.rounded);
  return {e.mantissa * power.near, power.far};
}

template <class C>
struct Sigmoid : MapOp {
  using MapOp::MapOp;

  template <class V>
  PKC_INLINE Outputs<V> operator()(Inputs<V> in) const {
    return {lifted_sigmoid(max(in.x, V(kSigmoidFloor<V>))) * kPowerOfTwo<V, -kSigmoidLift<V>>};
  }
};

// dy e / (1 + e)^2, which does not cancel where sigmoid rounds to 1. `second` is dy.
template <class C>
struct SigmoidBackward : MapOp {
  using MapOp::MapOp;
  static constexpr int kInputs = 2;

  template <class V>
  PKC_INLINE Outputs<V> operator()(Inputs<V> in) const {
    const auto e = decay(in.x);
    return {in.second * (e.near / e.squared_denominator()) * e.far};
  }
};

}  // namespace pkc::PKC_TARGET
