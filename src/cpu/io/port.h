// Turns a window of one operand into a stream. What lanes cannot read or write in place (other types, strides, short
// rows, transformed data) passes through a small buffer, so that the loops themselves meet only streams.
#pragma once
#include "cpu/io/stream.h"
#include "cpu/loops/schedule.h"

namespace pkc::PKC_TARGET {

struct Window {
  int64_t rows, columns;

  PKC_INLINE bool operator==(Window other) const { return rows == other.rows && columns == other.columns; }
};

// How a window meets the lanes. Either its elements follow each other through them, row after row. Or each lane takes
// a row, and each vector is one column of a group of kLanes rows.
enum class Lay { ColumnPerLane, RowPerLane };

// An op's `transform` with its type erased. Both functions leave their result in `buffer`.
struct Transform {
  const void* state;
  void (*apply)(const void* state, Stream data, Stream buffer, int64_t count);
  void (*backward)(const void* state, Stream data, Stream buffer, int64_t count);
};

class Port {
 public:
  void open(const Call& call, int slot, Lay lay, Real* buffer, const Transform* transform);

  // Whether one row, or whole groups of rows, need no buffer however long they are.
  PKC_INLINE bool unbuffered() const { return in_place_ || type_ == Type::Absent; }

  PKC_INLINE bool fits(Window window) const {
    if (row_per_lane_) return in_place_ && window.rows % kLanes == 0;
    return in_place_ && (window.rows == 1 || row_step_ == window.columns * column_step_);
  }

  // The stream prefetches what lies so many rows and bytes ahead.
  PKC_INLINE Stream read(char* row, int64_t column, Window window, int64_t rows_ahead, int64_t bytes_ahead) {
    char* at = row + column * column_step_;
    const int64_t ahead = rows_ahead * row_step_ + bytes_ahead;
    if (__builtin_expect(fits(window), 1)) return in_place(at, ahead);
    if (at != held_ || !(window == held_window_)) gather(at, window, ahead);
    return buffered(window, held_stride_);
  }

  PKC_INLINE Stream begin_write(char* row, int64_t column, Window window) const {
    if (type_ == Type::Absent) return {nullptr, 0, 0, 0, type_};
    return fits(window) ? in_place(row + column * column_step_, 0) : buffered(window);
  }

 private:
  friend class Ports;

  PKC_INLINE int64_t lane_step() const { return row_per_lane_ ? row_step_ : column_step_; }

  PKC_INLINE Stream in_place(char* at, int64_t ahead) const { return {at, stride_, group_step_, ahead, type_}; }
  PKC_INLINE Stream buffered(Window window, int64_t stride = sizeof(Vector)) const {
    return {reinterpret_cast<char*>(buffer_), stride, window.columns * stride, 0, kTypeOf<Real>};
  }

  int64_t buffered_count(Window window) const;
  void gather(char* at, Window window, int64_t ahead);
  template <bool Gathers>
  void move(char* at, Window window) const;
  template <class Use>
  void each_run(char* at, Window window, Use use) const;

  Type type_;
  bool row_per_lane_, contiguous_, in_place_;
  int64_t column_step_, row_step_, group_step_;
  int64_t stride_, held_stride_;  // of a stream in place, and of one in the buffer
  Real* buffer_;
  const Transform* transform_;
  const char* held_;  // the window that the buffer holds, which a later pass or a repeated bias need not fetch again
  Window held_window_;
};

// The ports of all an op's inputs and outputs on one thread, with the buffers that they share.
class Ports {
 public:
  static constexpr int64_t kLargestBuffer = 16384 / sizeof(Real);

  int64_t capacity;        // of each buffer
  bool unbuffered = true;  // as `Port` says, of them all

  // `transform` must outlive this.
  Ports(const Call& call, Lay lay, const Transform* transform = nullptr);

  // Opens the window that starts at `row` and `column`, in the first Inputs operands and the next Outputs.
  template <int Inputs, int Outputs = 0>
  PKC_INLINE auto open(RowRun::Row row, int64_t column, Window window, int64_t rows_ahead = 0,
                       int64_t bytes_ahead = 0) {
    progress_.add(window.rows * window.columns);
    Streams<Inputs + Outputs> streams;
    each_index<Inputs + Outputs>([&](auto slot) PKC_LAMBDA {
      if constexpr (slot < Inputs)
        streams.of[slot] = ports_[slot].read(row(slot), column, window, rows_ahead, bytes_ahead);
      else
        streams.of[slot] = ports_[slot].begin_write(row(slot), column, window);
    });
    return streams;
  }

  // Elements that are worked on beyond those of the windows.
  PKC_INLINE void count_work(int64_t elements) { progress_.add(elements); }

  PKC_INLINE bool writes_in_place(Window window) const { return ports_[inputs_].fits(window); }

  // Once the outputs' streams have been written.
  PKC_INLINE void close(RowRun::Row row, int64_t column, Window window) {
    if (count_ != inputs_ + 1 || !writes_in_place(window)) empty_buffers(row, column, window);
  }

 private:
  static constexpr int kFullBuffers = 8;
  static constexpr int kSlack = 2 * kLanes;  // room for a skew, and for the last vector whole
  static_assert((kMaxOperands + 1) * (kLargestBuffer / 4 + kSlack) <= kFullBuffers * kLargestBuffer);

  void empty_buffers(RowRun::Row row, int64_t column, Window window);
  PKC_INLINE Real* buffer(int index) { return memory_ + index * (capacity + kSlack); }

  const int inputs_, count_;
  const Transform* transform_;
  cpu::Progress progress_;
  Port ports_[kMaxOperands], raw_;
  alignas(kCacheLine) Real memory_[kFullBuffers * (kLargestBuffer + kSlack)];
};

}  // namespace pkc::PKC_TARGET
