// The scatter loop shape. Threads split the table's rows.
#pragma once
#include "cpu/io/port.h"
#include "shapes/scatter.h"

namespace pkc::PKC_TARGET {

class ListSums {
 public:
  ListSums(const Call& call, Links links, const ScatterOp::Operands& all)
      : call_(call),
        links_(links),
        table_(all.table),
        has_earlier_(all.earlier.present()),
        ports_(call, Lay::ColumnPerLane) {}

  void write_row(int64_t row) {
    char* const start = table_.at(row * call_.width);
    ports_.count_work(call_.width);
    if (links_.first[row] == kNowhere) {
      if (!has_earlier_) memset(start, 0, size_t(call_.width * table_.step));
      return;
    }
    for (int64_t column = 0; column < call_.width; column += Ports::kLargestBuffer) {
      const int64_t count = min(Ports::kLargestBuffer, call_.width - column);
      memset(static_cast<void*>(sums_), 0, size_t(ceil_div(count, kLanes)) * sizeof(Vector));
      for (int64_t source = links_.first[row]; source != kNowhere; source = links_.next[source])
        add(open(source, column, count), count);
      Stream out{start + column * table_.step, kLanes * table_.step, 0, 0, table_.type};
      if (has_earlier_) add(out, count);
      each_sum(count, [&](Vector sum, auto live) PKC_LAMBDA { out.store(sum, live); });
    }
  }

 private:
  PKC_INLINE void each_sum(int64_t count, auto use) {
    for (int64_t i = 0; i < count / kLanes; ++i) use(sums_[i], Full{});
    if (count % kLanes) use(sums_[count / kLanes], int(count % kLanes));
  }

  PKC_INLINE Stream open(int64_t source, int64_t column, int64_t count) {
    const RowRun rows(call_, source, source + 1);
    return ports_.open<1>(rows[0], column, {1, count}).of[0];
  }

  PKC_INLINE void add(Stream in, int64_t count) {
    each_sum(count, [&](Vector& sum, auto live) PKC_LAMBDA { sum = sum + in.load<Vector>(live); });
  }

  const Call& call_;
  const Links links_;
  const Values table_;
  const bool has_earlier_;
  Ports ports_;
  Vector sums_[Ports::kLargestBuffer / kLanes];
};

template <class Op>
void run_scatter(const Call& call, const Op& op) {
  const auto all = first_operands<Op>(call);
  const Links links(all, call.rows);
  for (int64_t row = 0; row < links.table_rows; ++row) links.first[row] = kNowhere;
  cpu::Progress progress;
  for (int64_t row = call.rows - 1; row >= 0; --row) {
    progress.add(1);
    const int64_t to = op.destination(operands_at<Op>(call, [&](int slot) { return call.row_start(slot, row); }));
    if (to >= 0) links.add(row, to);
    if (to != kOutOfRange) continue;
    for (int64_t i = 0; i < all.table.length; ++i) write(all.table, i, Format<Real>::kNan);
    return;
  }
  const int64_t tasks = task_count((call.rows + links.table_rows) * call.width);
  split(links.table_rows, tasks, 1, [&](int64_t, int64_t first, int64_t end) {
    const cpu::OffStack<ListSums> sums(call, links, all);
    for (int64_t row = first; row < end; ++row) sums->write_row(row);
  });
}

}  // namespace pkc::PKC_TARGET
