// What an elementwise op is: a function from `Inputs` to `Outputs`, for any lane type.
#pragma once
#include "core/element.h"

namespace pkc::PKC_TARGET {

template <class V>
struct Outputs {
  V first, second;
};

// A column op is a map whose first output, rounded to the data's type, is also summed over the rows.
struct MapOp {
  static constexpr int kInputs = 1, kOutputs = 1;
  static constexpr bool kRandom = false;

  Type type;  // a fused op rounds to it after each step, and so has the bits of the separate ops

  explicit MapOp(const Call& call) : type(call.operand[kData].type) {}
};

// A column's sum has one order, fixed by the row index: a balanced tree over each strip of kStripRows rows, with +0
// for those past the end, then a compensated sum of the strips. The tree's six roundings bound the error.
constexpr int kGroupRows = 8, kStripRows = kGroupRows * kGroupRows;

template <class V>
PKC_INLINE V sum_of_group(const V (&v)[kGroupRows]) {
  return ((v[0] + v[1]) + (v[2] + v[3])) + ((v[4] + v[5]) + (v[6] + v[7]));
}

}  // namespace pkc::PKC_TARGET
