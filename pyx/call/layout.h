// From arrays of any shape and strides to a Call: sorts and merges axes, and finds out whether arrays overlap.
#pragma once
#include <algorithm>
#include <cstdlib>

#include "core/call.h"

namespace pkc {

constexpr int kMaxAxes = 64;  // NumPy's limit

struct Array {
  char* data;
  Type type;
  int ndim;
  int64_t *shape, *strides;  // strides are in bytes

  int64_t size() const {
    int64_t count = 1;
    for (int axis = 0; axis < ndim; ++axis)
      if (__builtin_mul_overflow(count, shape[axis], &count)) count = INT64_MAX;
    return count;
  }

  bool aligned() const {
    uintptr_t offsets = uintptr_t(data);
    for (int axis = 0; axis < ndim; ++axis) offsets |= shape[axis] > 1 ? uintptr_t(strides[axis]) : 0;
    return offsets % size_of(type) == 0;
  }

  // The bytes reached, from `data`, by the axes whose stride is below `limit` in size.
  struct Span {
    int64_t low, high;
  };
  Span span(int64_t limit = INT64_MAX) const {
    Span reach{0, size_of(type)};
    for (int axis = 0; axis < ndim; ++axis)
      if (std::abs(strides[axis]) < limit)
        (strides[axis] < 0 ? reach.low : reach.high) += (shape[axis] - 1) * strides[axis];
    return reach;
  }

  bool repeats_every(int64_t period) const {
    for (int axis = 0; axis < ndim; ++axis)
      if (shape[axis] > 1 && std::abs(strides[axis]) >= period && strides[axis] % period) return false;
    return true;
  }

  // False only if each axis steps over all that the smaller strides reach.
  bool may_overlap_itself() const {
    if (size() == 0) return false;
    for (int axis = 0; axis < ndim; ++axis) {
      if (shape[axis] == 1) continue;
      const int64_t stride = std::abs(strides[axis]);
      const Span inner = span(stride);
      if (inner.high - inner.low > stride) return true;
      for (int other = 0; other < axis; ++other)
        if (shape[other] > 1 && std::abs(strides[other]) == stride) return true;
    }
    return false;
  }
};

inline bool same_shape(const Array& a, const Array& b) {
  int axis = 0;  // not std::equal, whose call of memcmp costs more than the comparison
  while (a.ndim == b.ndim && axis < a.ndim && a.shape[axis] == b.shape[axis]) ++axis;
  return a.ndim == b.ndim && axis == a.ndim;
}

inline bool same_elements(const Array& a, const Array& b) {
  if (a.data != b.data || size_of(a.type) != size_of(b.type) || !same_shape(a, b)) return false;
  for (int axis = 0; axis < a.ndim; ++axis)
    if (a.shape[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  return true;
}

// Arrays that interleave with one period, such as the two halves of each row, do not overlap.
inline bool may_overlap(const Array& a, const Array& b) {
  const int64_t apart = int64_t(uintptr_t(b.data) - uintptr_t(a.data));
  const Array::Span whole_a = a.span();
  const Array::Span whole_b = b.span();
  if (apart + whole_b.low >= whole_a.high || apart + whole_b.high <= whole_a.low || !a.size() || !b.size())
    return false;
  for (int axis = 0; axis < a.ndim; ++axis) {
    const int64_t period = std::abs(a.strides[axis]);
    if (a.shape[axis] == 1 || period == 0 || !a.repeats_every(period) || !b.repeats_every(period)) continue;
    const Array::Span in_a = a.span(period);
    const Array::Span in_b = b.span(period);
    const int64_t start = ((apart + in_b.low - in_a.low) % period + period) % period;
    if (start >= in_a.high - in_a.low && start + in_b.high - in_b.low <= period) return false;
  }
  return true;
}

// The Call that a Plan would make of `count` dense floats in rows of `width`. `starts` has the inputs and the first
// output. The other operands are absent, and an Index counts the elements.
inline void describe_dense(Call& call, const Declaration* declared, char* const* starts, int64_t count, int64_t width) {
  const bool has_rows = declared->shape == Shape::Row || declared->role[1] == Role::ColumnInput;
  call.declared = declared;
  call.in_double = call.fresh_out = false;
  call.rank = 1;
  call.width = has_rows ? width : count;
  call.rows = call.shape[0] = call.width == count ? 1 : count / width;
  call.row_values = 0;
  for (int slot = 0; slot < declared->operands; ++slot) {
    Operand& operand = call.operand[slot];
    const Role role = declared->role[slot];
    const bool is_given = slot <= declared->inputs;
    operand.data = is_given ? starts[slot] : nullptr;
    operand.type = is_given ? Type::Float32 : Type::Absent;
    operand.step = is_given ? sizeof(float) : role == Role::Index;
    operand.length = operand.step ? call.width : 0;
    operand.stride[0] = role == Role::ColumnInput ? 0 : operand.step * call.width;
  }
}

// Makes a Call from an op's arrays. How its axes may move and merge depends on the op's shape:
//   Map     all of them; the first output's memory order decides
//   Total   all may merge, in C order
//   Row     one axis is the columns, and the rows follow the data's memory order
//   others  one axis is the columns, and the rows stay in C order
class Plan {
 public:
  Call call;

  // `axis` is the columns of a shape with rows. A 0-d array is one column.
  void start(const Declaration* declared, const Array& data, int axis) {
    call.declared = declared;
    call.row_values = 0;
    ndim_ = std::max(data.ndim, 1);
    axis_ = axis;
    bound_ = 0;
    shape_[0] = 1;
    for (int i = 0; i < data.ndim; ++i) shape_[i] = data.shape[i];
  }

  void leave_absent(int slot) {
    Operand& operand = call.operand[slot];
    operand.data = nullptr;
    operand.type = Type::Absent;
    operand.length = operand.step = operand.stride[0] = 0;
  }

  // The array has the shape that its role asks for. One for each row may also be a scalar, or have one more axis.
  void bind(int slot, const Array& array) {
    Operand& operand = call.operand[slot];
    operand.data = array.data;
    operand.type = array.type;
    operand.length = kOfTheColumns;
    slots_[bound_++] = slot;
    int64_t* strides = strides_[slot];
    switch (const Role role = call.declared->role[slot]) {
      case Role::ColumnInput:  // which a map may also be given in the data's shape
      case Role::ColumnSums:
        for (int axis = 0; axis < ndim_; ++axis)
          strides[axis] = array.ndim > 1 ? array.strides[axis] : axis == axis_ ? array.strides[0] : 0;
        break;
      case Role::Constant:
      case Role::Total:
        std::fill_n(strides, ndim_, 0);
        set_values(operand, array, array.ndim > 0);
        break;
      case Role::RepeatedInput:
      case Role::RowInput:
      case Role::RowOutput:
      case Role::RowResult:
        for (int axis = 0; axis < ndim_; ++axis)
          strides[axis] = axis == axis_ || !array.ndim ? 0 : array.strides[axis - (axis > axis_)];
        if (role != Role::RepeatedInput) set_values(operand, array, array.ndim == ndim_);
        if (role == Role::RowInput) call.row_values = std::max(call.row_values, operand.length);
        break;
      default:
        for (int axis = 0; axis < ndim_; ++axis) strides[axis] = array.ndim ? array.strides[axis] : 0;
    }
  }

  // An element's index is row * row_stride + column modulo 2^64, where the rows are the leading axes in C order.
  void bind_index(int slot, uint64_t row_stride) {
    leave_absent(slot);
    call.operand[slot].length = kOfTheColumns;
    slots_[bound_++] = slot;
    strides_[slot][ndim_ - 1] = 1;
    for (int axis = ndim_ - 2; axis >= 0; --axis) {
      strides_[slot][axis] = int64_t(row_stride);
      row_stride *= uint64_t(shape_[axis]);
    }
  }

  // Whether the call has no result to write.
  bool is_empty() const {
    const Shape shape = call.declared->shape;
    const bool needs_columns = shape == Shape::Map || shape == Shape::Column || shape == Shape::Scatter;
    const bool needs_rows = shape == Shape::Map || shape == Shape::Row || shape == Shape::Selection;
    for (int axis = 0; axis < ndim_; ++axis)
      if (shape_[axis] == 0 && (axis == axis_ ? needs_columns : needs_rows)) return true;
    return false;
  }

  // False if too many axes remain. A map may follow the memory order of another operand than its output.
  bool finish(int leader = -1) {
    const Shape shape = call.declared->shape;
    const bool has_rows = shape != Shape::Map && shape != Shape::Total;
    int order[kMaxAxes];
    int count = 0;
    for (int axis = 0; axis < ndim_; ++axis)
      if (shape_[axis] != 1 && !(has_rows && axis == axis_)) order[count++] = axis;
    if (leader < 0) leader = has_rows ? 0 : call.declared->inputs;
    if (shape == Shape::Map || shape == Shape::Row) sort(order, count, strides_[leader]);
    count = merge(order, count);
    const int columns = has_rows ? axis_ : count ? order[--count] : ndim_ - 1;
    if (count > kMaxRank) return false;

    call.rank = std::max(count, 1);
    call.width = shape_[columns];
    call.rows = call.shape[0] = 1;
    for (int i = 0; i < count; ++i) {
      call.shape[i] = shape_[order[i]];
      call.rows *= call.shape[i];
    }
    for (int slot = 0; count > 1 && slot < call.declared->operands; ++slot)
      std::fill_n(call.operand[slot].stride, count, 0);
    for (int b = 0; b < bound_; ++b) {
      Operand& operand = call.operand[slots_[b]];
      const int64_t* strides = strides_[slots_[b]];
      if (operand.length == kOfTheColumns) {
        operand.length = call.width;
        operand.step = call.width == 1 ? size_of(operand.type) : strides[columns];
      }
      operand.stride[0] = 0;
      for (int i = 0; i < count; ++i) operand.stride[i] = strides[order[i]];
    }
    return true;
  }

 private:
  static constexpr int64_t kOfTheColumns = -1;

  // An operand that has one value, or several along the array's last axis.
  static void set_values(Operand& operand, const Array& array, bool several) {
    operand.length = several ? array.shape[array.ndim - 1] : 1;
    operand.step = operand.length == 1 ? size_of(array.type) : array.strides[array.ndim - 1];
  }

  static void sort(int* order, int count, const int64_t* strides) {
    for (int i = 1; i < count; ++i)
      for (int j = i; j && std::abs(strides[order[j]]) > std::abs(strides[order[j - 1]]); --j)
        std::swap(order[j], order[j - 1]);
  }

  // An axis merges into the next where every operand steps over exactly that one's length.
  int merge(int* order, int count) {
    int kept = 0;
    for (int i = 0; i < count; ++i) {
      const int inner = order[i];
      const int outer = kept ? order[kept - 1] : -1;
      const auto continues = [&](int slot) {
        return uint64_t(strides_[slot][outer]) == uint64_t(strides_[slot][inner]) * uint64_t(shape_[inner]);
      };
      if (kept && std::all_of(slots_, slots_ + bound_, continues)) {
        shape_[inner] *= shape_[outer];
        --kept;
      }
      order[kept++] = inner;
    }
    return kept;
  }

  int ndim_, axis_, bound_, slots_[kMaxOperands];
  int64_t shape_[kMaxAxes], strides_[kMaxOperands][kMaxAxes];
};

}  // namespace pkc
