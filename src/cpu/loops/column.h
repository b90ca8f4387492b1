// The column loop shape: a map, whose result is summed over the rows while it is still in the cache.
#pragma once
#include "cpu/loops/map.h"
#include "math/compensated.h"

namespace pkc::PKC_TARGET {

// The sums of up to kColumns columns, fed one group of rows at a time, in the order that shapes/map.h fixes.
template <class V>
class ColumnSums {
 public:
  using C = Scalar<V>;
  static constexpr int64_t kColumns = Buffer<V>::kCapacity / 2;

  explicit ColumnSums(int64_t columns) : columns_(columns) {
    for (int64_t i = 0; i * kLanes<V> < columns; ++i) total_[i] = {0, 0};
  }

  // A row past the end is null. Groups pair up like the digits of a binary counter, which builds the strip's tree.
  void add_group(const char* (&rows)[kGroupRows], Type type, int64_t group, bool last) {
    static constexpr C kZeros[kColumns] = {};
    for (const char*& row : rows) row = row ? row : reinterpret_cast<const char*>(kZeros);
    with_direct_type<V, false>(type, [&](auto tag) {
      constexpr Type kType = tag();
      const auto add = [&](int64_t i, auto live) PKC_LAMBDA {
        V values[kGroupRows];
        PKC_UNROLL
        for (int k = 0; k < kGroupRows; ++k)
          values[k] = Memory<V>::template load<kType>(rows[k] + i * kLanes<V> * size_of(kType), live);
        V sum = sum_of_group(values);
        PKC_UNROLL
        for (int level = 0; level < kLevels; ++level) {
          if (group >> level & 1)
            sum = waiting_[level][i] + sum;
          else if (!last)
            return void(waiting_[level][i] = sum);
        }
        total_[i] = total_[i] + Compensated<V>{sum, 0};
      };
      const int64_t whole = columns_ / kLanes<V>;
      for (int64_t i = 0; i < whole; ++i) add(i, Full{});
      if (columns_ % kLanes<V>) add(whole, int(columns_ % kLanes<V>));
    });
  }

  void store(char* at) const {
    for (int64_t i = 0; i * kLanes<V> < columns_; ++i)
      Memory<V>::template store<kTypeOf<V>>(at + i * int64_t(sizeof(V)), total_[i].high,
                                            int(min<int64_t>(kLanes<V>, columns_ - i * kLanes<V>)));
  }

 private:
  static constexpr int kLevels = 3;
  static_assert(kStripRows == kGroupRows << kLevels);

  int64_t columns_;
  V waiting_[kLevels][kColumns / kLanes<V>];
  Compensated<V> total_[kColumns / kLanes<V>];
};

template <class V>
void sum_columns(const Call& call, const MapKernel<V>* kernel, int64_t first_column, int64_t end_column) {
  const int source = kernel ? kOut : kData;
  const cpu::OffStack<Buffer<V>> buffer;
  cpu::Progress progress;
  constexpr int64_t kBufferedColumns = Buffer<V>::kCapacity / kGroupRows;
  Port<V> ports[kGroupRows];
  for (int k = 0; k < kGroupRows; ++k) ports[k] = {call, source, false, buffer->data + k * kBufferedColumns};
  const bool in_place = ports[0].unbuffered() && call.operand[source].step == size_of(call.operand[source].type);
  const int64_t chunk = in_place ? ColumnSums<V>::kColumns : kBufferedColumns;

  const auto run = [&](auto map_rows) {
    for (int64_t begin = first_column; begin < end_column; begin += chunk) {
      const int64_t end = min(begin + chunk, end_column), offset = begin * call.operand[source].step;
      const int64_t batch = end - begin <= 256 ? kStripRows : kGroupRows;
      const cpu::OffStack<ColumnSums<V>> sums(end - begin);
      for (int64_t row = 0; row < call.rows; row += kGroupRows) {
        progress.add(kGroupRows * (end - begin));
        if (row % batch == 0) map_rows(row, min(row + batch, call.rows), begin, end);
        const char* rows[kGroupRows] = {};
        for (int k = 0; k < kGroupRows && row + k < call.rows; ++k) {
          char* at = call.row_start(source, row + k) + offset;
          rows[k] = in_place ? at : ports[k].read_buffered(at, {1, end - begin, false}).at;
        }
        sums->add_group(rows, in_place ? call.operand[source].type : kTypeOf<V>, row / kGroupRows,
                        row + kGroupRows >= call.rows);
      }
      sums->store(call.operand[kSecondOut].data + begin * int64_t(sizeof(Scalar<V>)));
    }
  };
  if (!kernel) return run([](int64_t, int64_t, int64_t, int64_t) {});
  const cpu::OffStack<Mapper<V>> mapper(call, *kernel, false);
  run([&](int64_t first, int64_t last, int64_t begin, int64_t end) { mapper->run(first, last, begin, end); });
}

// The sums are contiguous and of the computing type. With no kernel, the data itself is summed.
template <class V>
void run_columns(const Call& call, const MapKernel<V>* kernel) {
  const int64_t tasks =
      min(task_count(call.rows * call.width), max<int64_t>(cpu::thread_count(), call.width / ColumnSums<V>::kColumns));
  split(call.width, tasks, 256, [&](int64_t, int64_t begin, int64_t end) { sum_columns(call, kernel, begin, end); });
}

}  // namespace pkc::PKC_TARGET
