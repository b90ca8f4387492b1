// A column op is a map whose first output, as it is stored, is also summed over the rows into its ColumnSums. One with
// no output gives the terms of that sum.
//
// The sum has one order, fixed by the row index: a balanced tree over each strip of kStripRows rows, with +0 for those
// past the end, then a compensated sum of the strips. The tree's six roundings bound the error.
#pragma once
#include "math/compensated.h"
#include "shapes/map.h"

namespace pkc::PKC_TARGET {

struct ColumnOp : MapOp {
  static constexpr Shape kShape = Shape::Column;
  static constexpr bool kIsIdentity = false;  // whether the terms are its data, which may then be summed in place
};

constexpr int kGroupRows = 8;
constexpr int kStripRows = kGroupRows * kGroupRows;

template <class V>
PKC_INLINE V sum_of_group(const V (&v)[kGroupRows]) {
  return ((v[0] + v[1]) + (v[2] + v[3])) + ((v[4] + v[5]) + (v[6] + v[7]));
}

}  // namespace pkc::PKC_TARGET
