#pragma once
#include "ops/sigmoid.h"

namespace pkc::PKC_TARGET {

template <class V>
PKC_INLINE V silu(V x) {
  x = max(x, V(kSigmoidFloor<V>));
  // The lifted product overflows for a huge x, whose result is x itself.
  return min(x * lifted_sigmoid(x) * kPowerOfTwo<V, -kSigmoidLift<V>>, abs(x));
}

// With e = exp(-|x|), the slope is e (1 + x + e) / (1 + e)^2 below 0, and (1 + e (1 + x)) / (1 + e)^2 above.
template <class V>
PKC_INLINE V silu_backward(V dy, V x) {
  const auto e = decay(x);
  const V shifted = min(max(x, V(-kFar<V>)), V(kFar<V>)) + 1;
  const V numerator = select(x < 0, e.near * (shifted + e.near), fma(e.near, shifted, V(1)));
  return fma(dy * (numerator / e.squared_denominator()), select(x < 0, e.far, V(1)), V(0));
}

template <class C>
struct Silu : MapOp {
  using MapOp::MapOp;

  template <class V>
  PKC_INLINE Outputs<V> operator()(Inputs<V> in) const {
    return {silu(in.x)};
  }
};

// `second` is dy.
template <class C>
struct SiluBackward : MapOp {
  using MapOp::MapOp;
  static constexpr int kInputs = 2;

  template <class V>
  PKC_INLINE Outputs<V> operator()(Inputs<V> in) const {
    return {silu_backward(in.second, in.x)};
  }
};

}  // namespace pkc::PKC_TARGET
