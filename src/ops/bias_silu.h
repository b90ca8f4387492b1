#pragma once
#include "ops/silu.h"

namespace pkc::PKC_TARGET {

// `second` is the bias.
template <class C>
struct BiasSilu : MapOp {
  using MapOp::MapOp;
  static constexpr int kInputs = 2;

  template <class V>
  PKC_INLINE Outputs<V> operator()(Inputs<V> in) const {
    return {silu(round_to(type, in.x + in.second))};
  }
};

// `third` is dy.
template <class C>
struct BiasSiluBackward : MapOp {
  using MapOp::MapOp;
  static constexpr int kInputs = 3;

  template <class V>
  PKC_INLINE Outputs<V> operator()(Inputs<V> in) const {
    return {silu_backward(in.third, round_to(type, in.x + in.second))};
  }
};

}  // namespace pkc::PKC_TARGET
