// Sigmoid, SiLU and their relatives.
#pragma once
#include "math/logit_transform.h"
#include "math/sigmoid.h"
#include "math/tanh.h"
#include "ops/common/unary.h"

namespace pkc::PKC_TARGET {

template <class C>
struct Sigmoid : Unary {
  PKC_INLINE auto operator()(auto x) const { return sigmoid(x); }
};

template <class C>
struct SigmoidBackward : UnaryBackward {
  PKC_INLINE auto operator()(auto x, auto dy) const { return sigmoid_backward(dy, x); }
};

template <class C>
struct Silu : Unary {
  PKC_INLINE auto operator()(auto x) const { return silu(x); }
};

template <class C>
struct SiluBackward : UnaryBackward {
  PKC_INLINE auto operator()(auto x, auto dy) const { return silu_backward(dy, x); }
};

template <class C>
struct SiluMul : MapOp {
  struct Operands {
    Input gate, up;
    Output y;
  };

  PKC_INLINE auto operator()(auto gate, auto up) const { return round_to(type, silu(gate)) * up; }
};

template <class C>
struct SiluMulBackward : MapOp {
  struct Operands {
    Input gate, up, dy;
    Output dgate, dup;
  };

  template <class V>
  PKC_INLINE auto operator()(V gate, V up, V dy) const {
    V dgate = silu_backward(round_to(type, dy * up), gate);
    V dup = dy * round_to(type, silu(gate));
    return tuple(dgate, dup);
  }
};

template <class C>
struct Softcap : Unary {
  using Params = double;  // the cap
  static constexpr bool kIsHeavy = true;

  LogitTransform<C> capping;

  explicit Softcap(double cap) : capping(cap, 0) {}

  PKC_INLINE auto operator()(auto x) const { return capping.capped(x); }
};

template <class C>
struct SoftcapBackward : UnaryBackward {
  using Params = double;  // the cap
  static constexpr bool kIsHeavy = true;

  LogitTransform<C> capping;

  explicit SoftcapBackward(double cap) : capping(cap, 0) {}

  PKC_INLINE auto operator()(auto x, auto dy) const { return capping.times_slope_of_cap(dy, x); }
};

// Half of a rotary embedding: x cosine + sign other sine, with the bits of the separate steps.
template <class C>
struct Rotate : MapOp {
  struct Operands {
    Input x, cosine, other, sine;
    Output y;
  };
  using Params = double;  // the sign

  C sign;

  explicit Rotate(double sign) : sign(C(sign)) {}

  template <class V>
  PKC_INLINE V operator()(V x, V cosine, V other, V sine) const {
    return round_to(type, x * cosine) + round_to(type, other * sign * sine);
  }
};

// A step of an LSTM after its products, with the bits of the separate steps.
template <class C>
struct LstmCell : MapOp {
  struct Operands {
    Input cell, input_gate, forget_gate, candidate, output_gate;
    Output new_cell, output;
  };
  static constexpr bool kIsHeavy = true;

  template <class V>
  PKC_INLINE auto operator()(V cell, V input_gate, V forget_gate, V candidate, V output_gate) const {
    const V kept = gated(forget_gate, cell);
    const V admitted = gated(input_gate, round_to(type, tanh(candidate)));
    const V new_cell = round_to(type, kept + admitted);
    return tuple(new_cell, gated(output_gate, round_to(type, tanh(new_cell))));
  }

  template <class V>
  PKC_INLINE V gated(V gate, V x) const {
    return round_to(type, round_to(type, sigmoid(gate)) * x);
  }
};

}  // namespace pkc::PKC_TARGET
