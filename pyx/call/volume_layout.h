// From arrays of (batch, channels, *space) to the Call that core/volume.h describes.
#pragma once
#include "call/layout.h"

namespace pkc {

// Every operand starts as absent. `work` is about as many elements as would take the call's time.
inline void start_volumes(Call& call, const Declaration* declared, double work) {
  std::memset(&call, 0, sizeof call);
  call.declared = declared;
  call.rank = 4 * (declared->inputs + declared->outputs);
  call.rows = call.width = 1;
  call.row_values = int64_t(std::min(work, 0x1p62));
}

// An input or an output is a volume, which lacks its first axes of space if it has fewer than three. Any other operand
// is a vector.
inline void bind_volume(Call& call, int slot, const Array& array) {
  Operand& operand = call.operand[slot];
  operand.data = array.data;
  operand.type = array.type;
  // An axis of one element counts as contiguous.
  const auto stride_of = [&](int axis) { return array.shape[axis] > 1 ? array.strides[axis] : size_of(array.type); };
  operand.length = array.shape[array.ndim - 1];
  operand.step = stride_of(array.ndim - 1);
  for (int place = 0; place < 4 && 4 * slot < call.rank; ++place) {
    const int axis = place < 2 ? place : place + array.ndim - 5;
    const bool is_lacking = place >= 2 && axis < 2;
    call.shape[4 * slot + place] = is_lacking ? 1 : array.shape[axis];
    operand.stride[4 * slot + place] = is_lacking ? size_of(array.type) : stride_of(axis);
  }
}

}  // namespace pkc
