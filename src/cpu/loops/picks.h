// The elements that a plain call's labels name, read or written for a whole group of rows at once. In short rows,
// `given` and `amend` would otherwise take a third of the time.
#pragma once
#include "cpu/io/port.h"
#include "shapes/row.h"

namespace pkc::PKC_TARGET {

template <class Op>
class Picks {
 public:
  // They are picked from the operand in `slot`.
  PKC_INLINE Picks(const Op& op, const Call& call, const RowRun& rows, int slot) {
    if constexpr (kPicks<Op>) {
      constexpr int kLabels = kSlotOf<Op, Role::RowInput>;
      is_plain_ = call.operand[kLabels].type == Type::Int64 && op.is_plain(first_operands<Op>(call));
      labels_ = rows[0](kLabels);
      label_step_ = rows.stride(kLabels);
      start_ = rows[0](slot);
      row_step_ = rows.stride(slot);
      step_ = call.operand[slot].step;
      type_ = call.operand[slot].type;
      width_ = uint64_t(call.width);
    }
  }

  // False unless the call is plain, the group is full, and each of its labels names a column.
  PKC_INLINE bool find(int64_t first, int count, int64_t (&columns)[kLanes]) const {
    if (!is_plain_ || count < kLanes) return false;
    const char* label = labels_ + first * label_step_;
    PKC_UNROLL
    for (int i = 0; i < kLanes; ++i, label += label_step_) {
      const uint64_t column = fetch<uint64_t>(label);
      if (__builtin_expect(column >= width_, 0)) return false;
      columns[i] = int64_t(column);
    }
    return true;
  }

  PKC_INLINE Vector gather(int64_t first, const int64_t (&columns)[kLanes]) const {
    const char* row = start_ + first * row_step_;
    const auto at = [&](int i) PKC_LAMBDA { return row + i * row_step_ + columns[i] * step_; };
    if (type_ == kTypeOf<Real>) return from_lanes([&](int i) PKC_LAMBDA { return fetch<Real>(at(i)); });
    Real values[kLanes];
    for (int i = 0; i < kLanes; ++i) values[i] = read_other<Real>(at(i), type_);
    return load_reals(values);
  }

  PKC_INLINE void scatter(int64_t first, const int64_t (&columns)[kLanes], Vector vector) const {
    char* row = start_ + first * row_step_;
    Real values[kLanes];
    store_reals(values, vector);
    if (type_ == kTypeOf<Real>) {
      PKC_UNROLL
      for (int i = 0; i < kLanes; ++i, row += row_step_) put(row + columns[i] * step_, values[i]);
    } else {
      for (int i = 0; i < kLanes; ++i, row += row_step_) write_other(row + columns[i] * step_, type_, values[i]);
    }
  }

 private:
  bool is_plain_;
  const char* labels_;
  char* start_;
  int64_t label_step_, row_step_, step_;
  Type type_;
  uint64_t width_;
};

}  // namespace pkc::PKC_TARGET
