// Adding a bias along the last axis.
#pragma once
#include "math/sigmoid.h"
#include "shapes/column.h"

namespace pkc::PKC_TARGET {

struct BiasedOp : MapOp {
  struct Operands {
    Input x;
    ColumnInput bias;
    Output y;
  };
};

template <class C>
struct BiasAdd : BiasedOp {
  PKC_INLINE auto operator()(auto x, auto bias) const { return x + bias; }
};

template <class C>
struct BiasAddBackward : ColumnOp {
  struct Operands {
    Input dy;
    ColumnSums dbias;
  };
  static constexpr bool kIsIdentity = true;

  PKC_INLINE auto operator()(auto dy) const { return dy; }
};

template <class C>
struct BiasSilu : BiasedOp {
  PKC_INLINE auto operator()(auto x, auto bias) const { return silu(round_to(type, x + bias)); }
};

template <class C>
struct BiasSiluBackward : ColumnOp {
  struct Operands {
    Input x;
    ColumnInput bias;
    Input dy;
    Output dx;
    ColumnSums dbias;
  };

  PKC_INLINE auto operator()(auto x, auto bias, auto dy) const { return silu_backward(dy, round_to(type, x + bias)); }
};

}  // namespace pkc::PKC_TARGET
