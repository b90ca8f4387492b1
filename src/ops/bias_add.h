#pragma once
#include "shapes/map.h"

namespace pkc::PKC_TARGET {

// `second` is the bias.
template <class C>
struct BiasAdd : MapOp {
  using MapOp::MapOp;
  static constexpr int kInputs = 2;

  template <class V>
  PKC_INLINE Outputs<V> operator()(Inputs<V> in) const {
    return {in.x + in.second};
  }
};

// `x` is dy. The column sum is the whole result.
template <class C>
struct BiasAddBackward : MapOp {
  using MapOp::MapOp;
  static constexpr int kOutputs = 0;

  template <class V>
  PKC_INLINE Outputs<V> operator()(Inputs<V> in) const {
    return {in.x};
  }
};

}  // namespace pkc::PKC_TARGET
