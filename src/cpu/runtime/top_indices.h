// The places of each row's largest or smallest floats, in the order of a stable sort for which NaN is the largest
// value. It only compares, so it is built once, for the baseline processor, and core/op_list.txt lacks it.
#pragma once
#include "core/call.h"

namespace pkc::cpu {

constexpr int kTopIndices = -6;

// Its Params are an int64: whether the largest are wanted.
inline constexpr Declaration kOfTopIndices{Shape::Selection, 2, 1, 0, {Role::Input, Role::RowOutput}, sizeof(int64_t)};
void run_top_indices(const Call& call);

}  // namespace pkc::cpu
