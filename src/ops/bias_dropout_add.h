#pragma once
#include "ops/dropout.h"

namespace pkc::PKC_TARGET {

// `second` is the bias and `third` the residual.
template <class C>
struct BiasDropoutAdd : SeededOp<C> {
  using SeededOp<C>::SeededOp;
  static constexpr int kInputs = 3;

  template <class V>
  PKC_INLINE Outputs<V> operator()(Inputs<V> in) const {
    return {in.third + round_to(this->type, this->drop(round_to(this->type, in.x + in.second), in.keep))};
  }
};

// `x` is dy.
template <class C>
struct BiasDropoutAddBackward : SeededOp<C> {
  using SeededOp<C>::SeededOp;

  template <class V>
  PKC_INLINE Outputs<V> operator()(Inputs<V> in) const {
    return {this->drop(in.x, in.keep)};
  }
};

}  // namespace pkc::PKC_TARGET
