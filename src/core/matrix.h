// Two axes of an operand.
#pragma once
#include "core/operands.h"

namespace pkc::PKC_TARGET {

struct Matrix {
  char* data;
  Type type;
  int64_t stride, step;  // bytes to the next row, and to the next column

  PKC_INLINE bool present() const { return type != Type::Absent; }
  PKC_INLINE char* at(int64_t row, int64_t column) const { return data + row * stride + column * step; }
  PKC_INLINE Matrix from(int64_t row, int64_t column) const { return {at(row, column), type, stride, step}; }
  PKC_INLINE Matrix transposed() const { return {data, type, step, stride}; }

  // Whether its rows, or its columns, are contiguous.
  PKC_INLINE bool lies_by_rows() const { return step == size_of(type); }
  PKC_INLINE bool lies_by_columns() const { return stride == size_of(type); }
};

// Of a dense buffer in the computing type.
template <class C>
PKC_INLINE Matrix matrix_of(C* data, int64_t row_length) {
  return {reinterpret_cast<char*>(data), kTypeOf<C>, row_length * int64_t(sizeof(C)), sizeof(C)};
}

}  // namespace pkc::PKC_TARGET
