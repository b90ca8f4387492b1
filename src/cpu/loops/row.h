// The row loop shape: chooses how rows meet lanes and threads. The choice never changes a bit.
#pragma once
#include "cpu/loops/rows_across.h"
#include "cpu/loops/rows_along.h"
#include "cpu/loops/rows_grouped.h"
#include "cpu/loops/rows_short.h"

namespace pkc::PKC_TARGET {

template <class Loop, class Op, class... Extra>
void run_row_tasks(const Call& call, const Op& op, int64_t tasks, int64_t grain, Extra... extra) {
  split(call.rows, tasks, grain, [&](int64_t, int64_t first, int64_t end) {
    const cpu::OffStack<Loop> loop(call, op, extra...);
    while (first < end) {
      const RowRun rows(call, first, end);
      loop->run(rows);
      first += rows.rows;
    }
  });
}

template <class Op, class V>
void run_rows(const Call& call) {
  constexpr int64_t kWidestInLaneLimbs = 1 << 30;
  Op op(call);
  op.prepare(call);
  // A row op spends twice as long on an element as the cheapest maps.
  const int64_t tasks = task_count(call.rows * row_cost(call) * 2);
  const Operand& data = call.operand[kData];
  const int last = call.rank - 1;
  if (call.options.step == Step::Whole && call.shape[last] >= 4 && call.width <= kWidestInLaneLimbs) {
    const bool side_by_side = data.stride[last] == size_of(data.type) && data.step != size_of(data.type);
    if (call.width <= RowsShort<Op, V>::kWidest) return run_row_tasks<RowsShort<Op, V>>(call, op, tasks, kCacheLine);
    if (side_by_side) return run_row_tasks<RowsAcross<Op, V>>(call, op, tasks, kCacheLine);
    if constexpr (kLanes<V> > 1)
      if (call.width <= RowsGrouped<Op, V>::kWidest)
        return run_row_tasks<RowsGrouped<Op, V>>(call, op, tasks, kLanes<V>);
  }
  const int64_t parts = tasks > 1 && call.rows < 2 * cpu::thread_count() ? task_count(call.width) : 1;
  run_row_tasks<RowsAlong<Op, V>>(call, op, parts > 1 ? 1 : tasks, 1, parts);
}

}  // namespace pkc::PKC_TARGET
