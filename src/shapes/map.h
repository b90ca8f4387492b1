// What an elementwise op provides, besides its `Operands`:
//
//   V operator()(V input...) const
//
// It takes one value of each input, in their order, for any lane type V. Several results are a `tuple`.
// An op with an Index operand also has `Coins coins`, and gets each element's coin as a last argument.
// One with long arithmetic may set `kIsHeavy`, so that a loop keeps fewer elements in registers at once.
// One whose function always asks for float64 may set `kIsAlwaysDouble`, and is compiled for no other computing type.
// One that seldom has anything to `prepare` may have `bool needs_preparing(Operands)`, which keeps that out of a GPU's
// plain kernel.
#pragma once
#include "core/operands.h"
#include "math/random.h"

namespace pkc::PKC_TARGET {

struct MapOp {
  static constexpr Shape kShape = Shape::Map;

  Type type;  // the data's. A fused op rounds to it after each step, and so has the bits of the separate ops.
};

template <class Op>
constexpr bool kSeldomPrepares = requires(Op op, typename Op::Operands all) { op.needs_preparing(all); };
template <class Op>
constexpr bool kIsRandom = kSlotOf<Op, Role::Index> >= 0;

template <class Op>
constexpr bool kIsHeavy = requires { requires Op::kIsHeavy; };

template <class Op, class C>
constexpr bool kIsUnused =
    std::is_same_v<C, float> ? requires { requires Op::kIsAlwaysDouble; } : requires { requires Op::kIsAlwaysFloat; };

// How many values an op gives at each element.
template <class Op>
constexpr int kResults = kOutputs<Op> > 0 ? kOutputs<Op> : 1;

}  // namespace pkc::PKC_TARGET
