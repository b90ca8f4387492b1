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
  const Array::Span whole_a = a.span(), whole_b = b.span();
  if (apart + whole_b.low >= whole_a.high || apart + whole_b.high <= whole_a.low || !a.size() || !b.size())
    return false;
  for (int axis = 0; axis < a.ndim; ++axis) {
    const int64_t period = std::abs(a.strides[axis]);
    if (a.shape[axis] == 1 || period == 0 || !a.repeats_every(period) || !b.repeats_every(period)) continue;
    const Array::Span in_a = a.span(period), in_b = b.span(period);
    const int64_t start = ((apart + in_b.low - in_a.low) % period + period) % period;
    if (start >= in_a.high - in_a.low && start + in_b.high - in_b.low <= period) return false;
  }
  return true;
}

enum class Layout : int {
  AnyOrder,  // every axis may move and merge; the output's memory order decides
  InOrder,   // every axis may merge, in C order
  Rows,      // one axis is the columns; the rows follow the data's memory order
  RowsInOrder
};

class Plan {
 public:
  Call call;

  // `axis` is the columns of a layout with rows. A 0-d array is one column.
  void start(const Array& data, int axis) {
    ndim_ = std::max(data.ndim, 1), axis_ = axis, bound_ = 0, call.written = 0;
    totals_ = -1;
    shape_[0] = 1;
    for (int i = 0; i < data.ndim; ++i) shape_[i] = data.shape[i];
    PKC_UNROLL
    for (Operand& operand : call.operand)
      operand.data = nullptr, operand.type = Type::Absent, operand.step = operand.stride[0] = 0;
  }

  // An array with the shape of the data's last axes.
  void bind(int slot, const Array& array, bool written) {
    int64_t* strides = add(slot, array, written, -1);
    for (int axis = 0, own = array.ndim - ndim_; axis < ndim_; ++axis, ++own)
      strides[axis] = own < 0 ? 0 : array.strides[own];
  }

  // One value a column, the same in every row, starting at the array's element `first`.
  void bind_columns(int slot, const Array& array, int64_t first) {
    int64_t* strides = add(slot, array, false, -1);
    std::fill_n(strides, ndim_, 0);
    strides[axis_] = array.strides[0], call.operand[slot].data += first * array.strides[0];
  }

  // A scalar, or an array with the data's shape less its columns, and perhaps one more axis of a few values a row.
  void bind_rows(int slot, const Array& array, bool written) {
    const bool several = array.ndim == ndim_;
    int64_t* strides = add(slot, array, written, several ? array.shape[ndim_ - 1] : 1);
    for (int axis = 0; axis < ndim_; ++axis)
      strides[axis] = axis == axis_ || !array.ndim ? 0 : array.strides[axis - (axis > axis_)];
    if (several) strides[axis_] = array.strides[ndim_ - 1];
  }

  // A scalar or a short contiguous vector that is written once for all the data.
  void bind_totals(int slot, const Array& array) {
    std::fill_n(add(slot, array, true, array.size()), ndim_, 0);
    totals_ = slot;
  }

  // Dropout's index, as an operand with no data.
  void bind_counter(uint64_t row_stride) {
    int64_t* strides = add(kCounter, Array{}, false, -1);
    strides[ndim_ - 1] = 1;
    for (int axis = ndim_ - 2; axis >= 0; row_stride *= uint64_t(shape_[axis--])) strides[axis] = int64_t(row_stride);
  }

  // False if too many axes remain.
  bool finish(Layout layout) {
    const bool has_rows = layout == Layout::Rows || layout == Layout::RowsInOrder;
    int order[kMaxAxes], count = 0;
    for (int axis = 0; axis < ndim_; ++axis)
      if (shape_[axis] != 1 && !(has_rows && axis == axis_)) order[count++] = axis;
    if (layout == Layout::AnyOrder || layout == Layout::Rows) sort(order, count, strides_[has_rows ? kData : kOut]);
    count = merge(order, count);
    const int columns = has_rows ? axis_ : count ? order[--count] : ndim_ - 1;
    if (count > kMaxRank) return false;

    call.rank = std::max(count, 1), call.width = shape_[columns], call.rows = call.shape[0] = 1;
    for (int i = 0; i < count; ++i) call.rows *= call.shape[i] = shape_[order[i]];
    if (count > 1)
      for (Operand& operand : call.operand) std::fill_n(operand.stride, count, 0);
    for (int b = 0; b < bound_; ++b) {
      Operand& operand = call.operand[slots_[b]];
      const int64_t* strides = strides_[slots_[b]];
      if (operand.length < 0) operand.length = call.width;
      operand.step = operand.length == 1 || slots_[b] == totals_ ? size_of(operand.type) : strides[columns];
      for (int i = 0; i < count; ++i) operand.stride[i] = strides[order[i]];
    }
    return true;
  }

 private:
  int64_t* add(int slot, const Array& array, bool written, int64_t length) {
    Operand& operand = call.operand[slot];
    operand.data = array.data, operand.type = array.type, operand.length = length;
    call.written |= unsigned(written) << slot, slots_[bound_++] = slot;
    return strides_[slot];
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
      const int inner = order[i], outer = kept ? order[kept - 1] : -1;
      const auto continues = [&](int slot) {
        return uint64_t(strides_[slot][outer]) == uint64_t(strides_[slot][inner]) * uint64_t(shape_[inner]);
      };
      if (kept && std::all_of(slots_, slots_ + bound_, continues)) shape_[inner] *= shape_[outer], --kept;
      order[kept++] = inner;
    }
    return kept;
  }

  int ndim_, axis_, bound_, totals_, slots_[kSlotCount];
  int64_t shape_[kMaxAxes], strides_[kSlotCount][kMaxAxes];
};

}  // namespace pkc
