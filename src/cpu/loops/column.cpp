// The column loop shape: a map, whose result is summed over the rows while it is still in the cache.
#include "shapes/column.h"

#include "cpu/loops/map.h"

namespace pkc::PKC_TARGET {
namespace {

constexpr int64_t kColumns = Ports::kLargestBuffer / 2;  // that are summed at once

// The sums of some columns, fed one group of rows at a time, in the order that shapes/column.h fixes.
class RunningSums {
 public:
  explicit RunningSums(int64_t columns) : columns_(columns) {
    for (int64_t i = 0; i * kLanes < columns; ++i) total_[i] = {0, 0};
  }

  // Groups pair up like the digits of a binary counter, which builds the strip's tree.
  template <Type T>
  void add_group(const char* const (&rows)[kGroupRows], int64_t group, bool last) {
    const auto add = [&](int64_t i, auto live) PKC_LAMBDA {
      Vector values[kGroupRows];
      PKC_UNROLL
      for (int k = 0; k < kGroupRows; ++k) values[k] = Io::load<T>(rows[k] + i * kLanes * size_of(T), live);
      Vector sum = sum_of_group(values);
      PKC_UNROLL
      for (int level = 0; level < kLevels; ++level) {
        if (group >> level & 1) {
          sum = waiting_[level][i] + sum;
        } else if (!last) {
          waiting_[level][i] = sum;
          return;
        }
      }
      total_[i] = total_[i] + Compensated<Vector>{sum, 0};
    };
    const int64_t whole = columns_ / kLanes;
    for (int64_t i = 0; i < whole; ++i) add(i, Full{});
    if (columns_ % kLanes) add(whole, int(columns_ % kLanes));
  }

  void store(char* at) const {
    for (int64_t i = 0; i * kLanes < columns_; ++i)
      Io::store<kTypeOf<Real>>(at + i * sizeof(Vector), total_[i].high,
                               int(min<int64_t>(kLanes, columns_ - i * kLanes)));
  }

 private:
  static constexpr int kLevels = 3;
  static_assert(kStripRows == kGroupRows << kLevels);

  int64_t columns_;
  Vector waiting_[kLevels][kColumns / kLanes];
  Compensated<Vector> total_[kColumns / kLanes];
};

// The terms of a batch of rows, which stay in the cache until they are summed: in the operand that holds them, if
// lanes can read that, and otherwise in a buffer.
class Terms {
 public:
  Terms(const Call& call, MapKernel kernel, bool is_identity, int64_t begin, int64_t end)
      : call_(call),
        begin_(begin),
        end_(end),
        slot_(call.declared->outputs > 0 ? call.declared->inputs : 0),
        mapper_(call, kernel, false) {
    const Operand& held = call.operand[slot_];
    in_place_ = (slot_ > 0 || is_identity) && is_direct(held.type) && held.type != Type::Bool &&
                held.step == size_of(held.type);
  }

  Type type() const { return in_place_ ? call_.operand[slot_].type : kTypeOf<Real>; }

  // Rows are asked for in order.
  PKC_INLINE const char* row(int64_t index) {
    const int64_t in_batch = index & (batch_ - 1);
    if (in_batch == 0) make_batch(index);
    if (in_place_) return call_.row_start(slot_, index) + begin_ * call_.operand[slot_].step;
    return reinterpret_cast<const char*>(buffer_->of + in_batch * (end_ - begin_));
  }

 private:
  struct Buffer {
    alignas(kCacheLine) Real of[kGroupRows * kColumns];
  };

  void make_batch(int64_t first) {
    const int64_t last = min(first + batch_, call_.rows);
    if (slot_ > 0 || !in_place_) mapper_->run(first, last, begin_, end_, slot_ > 0 ? nullptr : buffer_->of);
    if (slot_ == 0 || in_place_) return;
    const Operand& out = call_.operand[slot_];
    Real* term = buffer_->of;
    for (int64_t row = first; row < last; ++row) {
      const char* start = call_.row_start(slot_, row);
      for (int64_t column = begin_; column < end_; ++column) *term++ = read<Real>(start + column * out.step, out.type);
    }
  }

  const Call& call_;
  const int64_t begin_, end_;
  const int slot_;  // of the output, or 0
  const int64_t batch_ = (end_ - begin_) * kGroupRows <= kColumns ? kStripRows : kGroupRows;
  const cpu::OffStack<Mapper> mapper_;
  const cpu::OffStack<Buffer> buffer_;
  bool in_place_;
};

void sum_columns(const Call& call, MapKernel kernel, bool is_identity, int64_t begin, int64_t end) {
  static constexpr Real kZeros[kColumns] = {};
  Terms terms(call, kernel, is_identity, begin, end);
  const cpu::OffStack<RunningSums> sums(end - begin);
  cpu::Progress progress;
  for (int64_t first = 0; first < call.rows; first += kGroupRows) {
    progress.add(kGroupRows * (end - begin));
    const char* rows[kGroupRows];
    for (int k = 0; k < kGroupRows; ++k)
      rows[k] = first + k < call.rows ? terms.row(first + k) : reinterpret_cast<const char*>(kZeros);
    with_direct_type<false>(terms.type(), [&](auto tag) {
      sums->add_group<decltype(tag)::value>(rows, first / kGroupRows, first + kGroupRows >= call.rows);
    });
  }
  sums->store(call.operand[call.declared->slot_of(Role::ColumnSums)].data + begin * sizeof(Real));
}

}  // namespace

void run_columns(const Call& call, MapKernel kernel, bool is_identity) {
  const int64_t tasks =
      min(task_count(call.rows * call.width), max<int64_t>(cpu::thread_count(), call.width / kColumns));
  split(call.width, tasks, 256, [&](int64_t, int64_t first, int64_t end) {
    for (int64_t begin = first; begin < end; begin += kColumns)
      sum_columns(call, kernel, is_identity, begin, min(begin + kColumns, end));
  });
}

}  // namespace pkc::PKC_TARGET
