// How an op declares what is its own. Its struct `Operands` names each operand, with the role as its type:
//
//   struct Operands { Input x; ColumnInput bias; Output y; };
//
// The Cython layer passes arrays in that order. Numbers come in the op's struct `Params`, if it has one, which its
// constructor takes on the host. Its `prepare(Operands)`, if it has one, then runs where the arrays are.
#pragma once
#include "core/element.h"
#include "core/tuple.h"

namespace pkc::PKC_TARGET {

// One operand's part of one row.
struct Values {
  char* start;
  int64_t length, step;
  Type type;

  PKC_INLINE bool present() const { return type != Type::Absent; }
  PKC_INLINE char* at(int64_t k) const { return start + k * step; }
};

template <class C>
PKC_INLINE C read(const Values& values, int64_t k = 0) {
  return read<C>(values.at(k), values.type);
}
PKC_INLINE int64_t read_integer(const Values& values, int64_t k = 0) { return read_integer(values.at(k), values.type); }
PKC_INLINE void write(const Values& values, int64_t k, auto value) { write(values.at(k), values.type, value); }

template <Role R>
struct As : Values {};
using Input = As<Role::Input>;
using MaskInput = As<Role::MaskInput>;
using ColumnInput = As<Role::ColumnInput>;
using RepeatedInput = As<Role::RepeatedInput>;
using Output = As<Role::Output>;
using MaskOutput = As<Role::MaskOutput>;
using ColumnSums = As<Role::ColumnSums>;
using RowResult = As<Role::RowResult>;
using RowOutput = As<Role::RowOutput>;
using Total = As<Role::Total>;
using RowInput = As<Role::RowInput>;
using Constant = As<Role::Constant>;
using Index = As<Role::Index>;

// Initialises a field of any role, and can tell which that was. So the core fills in `Operands` without its names.
struct AnyRole {
  Values values;
  Role* found = nullptr;

  template <Role R>
  PKC_INLINE constexpr operator As<R>() const {
    if (found) *found = R;
    return {values};
  }
};

template <class Op>
constexpr int kOperands = sizeof(typename Op::Operands) / sizeof(Values);

template <class Op, int... Slot>
consteval Declaration declare(std::integer_sequence<int, Slot...>) {
  static_assert(kOperands<Op> <= kMaxOperands);
  Declaration declared{Op::kShape, kOperands<Op>};
  if constexpr (requires { typename Op::Params; }) declared.params_bytes = sizeof(typename Op::Params);
  [[maybe_unused]] const typename Op::Operands asked{AnyRole{{}, declared.role + Slot}...};
  for (int slot = 0; slot < declared.operands; ++slot) {
    const Role role = declared.role[slot];
    if (is_input(role) && slot != declared.inputs++) throw "the inputs must come first";
    if (is_output(role) && slot != declared.inputs + declared.outputs++) throw "the outputs must follow the inputs";
    const int first = declared.slot_of(role);
    if (role == Role::RowResult && slot != first && declared.role[slot - 1] != role)
      throw "RowResults must be adjacent";
    if (role == Role::ColumnSums && slot != first) throw "an op has one ColumnSums";
  }
  return declared;
}

template <class Op>
constexpr Declaration kDeclared = declare<Op>(std::make_integer_sequence<int, kOperands<Op>>());
template <class Op>
constexpr int kInputs = kDeclared<Op>.inputs;
template <class Op>
constexpr int kOutputs = kDeclared<Op>.outputs;
template <class Op, int Slot>
constexpr Role kRole = kDeclared<Op>.role[Slot];
template <class Op, Role R>
constexpr int kSlotOf = kDeclared<Op>.slot_of(R);

// The operands of the row that starts at start(slot) in each. The compiler drops those that are not used.
template <class Op>
PKC_INLINE typename Op::Operands operands_at(const auto& call, auto start) {
  return with_indices<kOperands<Op>>([&](auto... slot) PKC_LAMBDA {
    const Operand* all = call.operand;
    return typename Op::Operands{AnyRole{{start(slot), all[slot].length, all[slot].step, all[slot].type}}...};
  });
}

template <class Op>
PKC_INLINE typename Op::Operands first_operands(const auto& call) {
  return operands_at<Op>(call, [&](int slot) PKC_LAMBDA { return call.operand[slot].data; });
}

template <class Op>
Op make_op(const Call& call) {
  if constexpr (requires { typename Op::Params; })
    return Op(fetch<typename Op::Params>(static_cast<const char*>(call.params)));
  else
    return Op();
}

template <class Op>
PKC_INLINE void prepare(Op& op, const auto& call) {
  if constexpr (requires { op.prepare(first_operands<Op>(call)); }) op.prepare(first_operands<Op>(call));
}

}  // namespace pkc::PKC_TARGET
