#pragma once
#include "ops/silu.h"

namespace pkc::PKC_TARGET {

// `x` is the gate and `second` is up.
template <class C>
struct SiluMul : MapOp {
  using MapOp::MapOp;
  static constexpr int kInputs = 2;

  template <class V>
  PKC_INLINE Outputs<V> operator()(Inputs<V> in) const {
    return {round_to(type, silu(in.x)) * in.second};
  }
};

// `third` is dy. Gives the gradients of the gate and of up.
template <class C>
struct SiluMulBackward : MapOp {
  using MapOp::MapOp;
  static constexpr int kInputs = 3, kOutputs = 2;

  template <class V>
  PKC_INLINE Outputs<V> operator()(Inputs<V> in) const {
    return {silu_backward(round_to(type, in.third * in.second), in.x), in.third * round_to(type, silu(in.x))};
  }
};

}  // namespace pkc::PKC_TARGET
