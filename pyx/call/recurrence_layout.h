// From the arrays of a recurrence to the Call that shapes/recurrence.h describes.
#pragma once
#include "call/layout.h"
#include "shapes/recurrence.h"

namespace pkc {

// Each array's axes are named by these letters:
//
//   b batch      h heads     w a head's width       p a head's bands
//   t tokens     g groups    n the state's rows     q a group's bands
struct RecurrenceLayout {
  int64_t batch, tokens, heads, groups, width, size;
  bool heads_are_columns;  // a group's heads, if each has one column, lie side by side in its bands

  int64_t group_size() const { return groups ? heads / groups : 0; }
  int64_t members() const { return heads_are_columns ? 1 : group_size(); }
  int64_t columns() const { return heads_are_columns ? group_size() : width; }
  int64_t bands() const { return (columns() + kBandColumns - 1) / kBandColumns; }

  int64_t length_of(char letter) const {
    switch (letter) {
      case 'b': return batch;
      case 't': return tokens;
      case 'h': return heads;
      case 'g': return groups;
      case 'w': return width;
      case 'n': return size;
      case 'p': return bands();
      default: return members() * bands();
    }
  }

  // Starts a call with every operand absent. False if it has no columns, and so nothing to write.
  bool start(Call& call, const Declaration* declared) const {
    const int64_t shape[] = {batch, groups, members(), tokens, size, bands()};
    call.declared = declared;
    call.rank = 6;
    std::copy_n(shape, 6, call.shape);
    call.rows = batch * groups * members();
    call.width = columns();
    call.row_values = int64_t(std::min(double(columns()) * double(tokens + 1) * double(size + 1) / 4, 0x1p62));
    for (int slot = 0; slot < declared->operands; ++slot) {
      Operand& operand = call.operand[slot];
      operand.data = nullptr;
      operand.type = Type::Absent;
      operand.length = 1;
      operand.step = 0;
      std::fill_n(operand.stride, 6, 0);
    }
    return call.rows > 0 && call.width > 0;
  }

  void bind(Call& call, int slot, const Array& array, const char* letters) const {
    Operand& operand = call.operand[slot];
    operand.data = array.data;
    operand.type = array.type;
    for (int axis = 0; axis < array.ndim; ++axis) {
      // An axis of one element counts as contiguous, and an empty one keeps a stride, so that none of it is staged.
      const int64_t stride = array.shape[axis] > 1 ? array.strides[axis] : size_of(array.type);
      const char letter = letters[axis];
      if (letter == 'b') operand.stride[0] = stride;
      if (letter == 'g') operand.stride[1] = stride;
      if (letter == 'h') operand.stride[1] = stride * group_size();
      if (letter == 'h' && !heads_are_columns) operand.stride[2] = stride;
      if (letter == 'q') operand.stride[2] = stride * bands();
      if (letter == 't') operand.stride[3] = stride;
      if (letter == 'n') operand.stride[4] = stride;
      if (letter == 'p' || letter == 'q') operand.stride[5] = stride;
      if (letter == (heads_are_columns ? 'h' : 'w')) {
        operand.length = columns();
        operand.step = stride;
      }
    }
  }
};

}  // namespace pkc
