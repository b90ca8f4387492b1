// From the arrays of an op on quantised weights to the Call that shapes/blocks.h describes.
#pragma once
#include "call/layout.h"

namespace pkc {

// Every operand starts as absent. `array_rows` is the length of those that lie along the rows.
inline void start_quantized(Call& call, int64_t rows, int64_t array_rows, int64_t width) {
  call.rank = 2;
  call.rows = rows;
  call.width = width;
  call.row_values = 0;
  call.shape[0] = array_rows;
  call.shape[1] = 1;
  for (int slot = 0; slot < call.declared->operands; ++slot) {
    Operand& operand = call.operand[slot];
    operand.data = nullptr;
    operand.type = Type::Absent;
    operand.length = operand.step = operand.stride[0] = operand.stride[1] = 0;
  }
}

// A matrix, or the bias. `axis` is 1 for the panels, and else 0.
inline void bind_quantized(Call& call, int slot, const Array& array, int axis) {
  Operand& operand = call.operand[slot];
  operand.data = array.data;
  operand.type = array.type;
  operand.length = array.shape[array.ndim - 1];
  operand.step = operand.length > 1 ? array.strides[array.ndim - 1] : size_of(array.type);
  if (array.ndim < 2) return;
  operand.stride[axis] = array.strides[0];
  if (axis == 1) call.shape[1] = array.shape[0];
}

}  // namespace pkc
