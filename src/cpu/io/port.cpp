// How a window gets into a port's buffer and out again.
#include "cpu/io/port.h"

#include "cpu/io/shuffles.h"

namespace pkc::PKC_TARGET {

Vector load_part(const char* at, Type type, int count) {
  return with_direct_type(type, [&](auto tag) { return Io::load<decltype(tag)::value>(at, count); });
}

void store_part(char* at, Type type, Vector value, int count) {
  with_direct_type(type, [&](auto tag) { Io::store<decltype(tag)::value>(at, value, count); });
}

void Port::open(const Call& call, int slot, Lay lay, Real* buffer, const Transform* transform) {
  const Operand& operand = call.operand[slot];
  const Role role = call.declared->role[slot];
  type_ = operand.type;
  row_per_lane_ = lay == Lay::RowPerLane;
  column_step_ = operand.step;
  row_step_ = operand.stride[call.rank - 1];
  group_step_ = row_per_lane_ ? row_step_ * kLanes : row_step_;
  contiguous_ = is_direct(type_) && (lane_step() == size_of(type_) || kLanes == 1);
  in_place_ = contiguous_ && !transform && (type_ != Type::Bool || role == Role::MaskInput || role == Role::MaskOutput);
  buffer_ = buffer;
  transform_ = transform;
  stride_ = row_per_lane_ ? column_step_ : column_step_ * kLanes;
  held_ = nullptr;
  held_window_ = {-1, -1};
}

int64_t Port::buffered_count(Window window) const {
  return (row_per_lane_ ? ceil_div(window.rows, kLanes) * kLanes : window.rows) * window.columns;
}

// Calls use(at, held, count) for each run of elements that lie side by side in the buffer.
PKC_INLINE void Port::each_run(char* at, Window window, auto use) const {
  const int64_t column_step = column_step_;
  const int64_t row_step = row_step_;
  Real* held = buffer_;
  if (row_per_lane_) {
    for (int64_t row = 0; row < window.rows; row += kLanes)
      for (int64_t column = 0; column < window.columns; ++column) {
        use(at + row * row_step + column * column_step, held, min<int64_t>(kLanes, window.rows - row));
        held += kLanes;
      }
  } else {
    for (int64_t row = 0; row < window.rows; ++row)
      use(at + row * row_step, held + row * window.columns, window.columns);
  }
}

template <bool Gathers>
void Port::move(char* at, Window window) const {
  const int64_t step = lane_step();
  const auto each_element = [&](auto move_one) PKC_LAMBDA {
    if (Gathers && row_per_lane_ && window.rows % kLanes)  // for the lanes with no row
      memset(buffer_, 0, size_t(buffered_count(window)) * sizeof(Real));
    each_run(at, window, [&](char* run, Real* held, int64_t count) PKC_LAMBDA {
#pragma GCC unroll 8
      for (int64_t i = 0; i < count; ++i) move_one(run + i * step, held[i]);
    });
  };
  if (!kIsFloat<Real> && type_ == Type::Float32)
    return each_element(
        [](char* stored, Real& value) { Gathers ? void(value = fetch<float>(stored)) : put(stored, float(value)); });
  if (!is_direct(type_)) {
    if (!Gathers) return each_element([type = type_](char* to, Real& value) { write(to, type, value); });
    if (type_ == Type::Float64) return each_element([](char* from, Real& value) { value = Real(fetch<double>(from)); });
    return each_element([type = type_](char* from, Real& value) { value = read_other<Real>(from, type); });
  }
  with_direct_type(type_, [&](auto tag) {
    constexpr Type T = tag();
    const auto move_vector = [](char* stored, Real* held, auto live) PKC_LAMBDA {
      Gathers ? store_reals(held, Io::load<T>(stored, live)) : Io::store<T>(stored, load_reals(held), live);
    };
    // Too few rows for a group, with no gaps between them. A whole vector then reaches into the next columns, which is
    // harmless: the lanes with no row are never looked at, and what they store is overwritten.
    if (contiguous_ && row_per_lane_ && window.rows < kLanes && column_step_ == window.rows * step) {
      const int rows = int(window.rows);
      Real* held = buffer_;
      for (int64_t left = rows * window.columns; left; left -= rows) {
        left >= kLanes ? move_vector(at, held, Full{}) : move_vector(at, held, rows);
        at += rows * size_of(T);
        held += kLanes;
      }
      return;
    }
    if (contiguous_)
      return each_run(at, window, [&](char* run, Real* held, int64_t count) PKC_LAMBDA {
        int64_t i = 0;
        for (; i + kLanes <= count; i += kLanes) move_vector(run + i * step, held + i, Full{});
        if (i < count) move_vector(run + i * step, held + i, int(count - i));
      });
    if (row_per_lane_ && column_step_ == size_of(T))
      return transpose_window<Gathers, T>(at, row_step_, window.rows, window.columns, buffer_);
    if constexpr (Gathers && T == kTypeOf<Real> && kLanes > 1) {
      const int64_t count = window.columns;
      if (!row_per_lane_ && window.rows == 1 && step == 2 * sizeof(Real)) return gather_every<2>(at, count, buffer_);
      if (!row_per_lane_ && window.rows == 1 && step == 3 * sizeof(Real)) return gather_every<3>(at, count, buffer_);
    }
    each_element([](char* stored, Real& value) {
      if constexpr (Gathers)
        value = Memory<Real>::load<T>(stored, Full{});
      else
        Memory<Real>::store<T>(stored, value, Full{});
    });
  });
}

void Port::gather(char* at, Window window, int64_t ahead) {
  held_ = at;
  held_window_ = window;
  // One vector stands for a window that is all one value.
  const bool repeats =
      type_ == Type::Absent || (column_step_ == 0 && window.rows == 1 && !row_per_lane_ && !transform_);
  held_stride_ = repeats ? 0 : sizeof(Vector);
  if (repeats) return store_reals(buffer_, type_ == Type::Absent ? 0 : PKC_TARGET::read<Real>(at, type_));
  const bool streams = transform_ && contiguous_ && window.rows == 1 && !row_per_lane_ && type_ != Type::Bool;
  if (!streams) move<true>(at, window);
  if (transform_)
    transform_->apply(transform_->state, streams ? in_place(at, ahead) : buffered(window), buffered(window),
                      buffered_count(window));
}

Ports::Ports(const Call& call, Lay lay, const Transform* transform)
    : inputs_(call.declared->inputs), count_(inputs_ + call.declared->outputs), transform_(transform) {
  const int buffers = count_ + (transform != nullptr);
  capacity = buffers <= kFullBuffers ? kLargestBuffer : kLargestBuffer / 4;
  // A loop aligns itself to the output, so a buffer that is misaligned by as much is read without split lines.
  const Operand& out = call.operand[inputs_];
  const bool skews = lay == Lay::ColumnPerLane && count_ > inputs_ && out.data && call.declared->shape != Shape::Row;
  const int skew = skews ? int(uintptr_t(out.data) >> __builtin_ctz(size_of(out.type)) & (kLanes - 1)) : 0;
  for (int slot = 0; slot < count_; ++slot) {
    const bool is_transformed = slot == 0 || slot == inputs_;
    ports_[slot].open(call, slot, lay, buffer(slot) + (slot < inputs_ ? skew : 0),
                      is_transformed ? transform : nullptr);
    unbuffered &= ports_[slot].unbuffered();
  }
  if (transform) raw_.open(call, 0, lay, buffer(count_), nullptr);
}

void Ports::empty_buffers(RowRun::Row row, int64_t column, Window window) {
  if (transform_) {
    raw_.in_place_ &= !raw_.row_per_lane_;  // so that the data lies as its gradient does
    const Port& out = ports_[inputs_];
    const Stream data = raw_.read(row(0), column, window, 0, 0);
    transform_->backward(transform_->state, data, out.buffered(window), out.buffered_count(window));
  }
  for (int slot = inputs_; slot < count_; ++slot) {
    const Port& out = ports_[slot];
    if (out.type_ != Type::Absent && !out.fits(window)) out.move<false>(row(slot) + column * out.column_step_, window);
  }
}

}  // namespace pkc::PKC_TARGET
