// The row loop shape: chooses how rows meet lanes and threads. The choice never changes a bit.
#pragma once
#include "cpu/rows_across.h"
#include "cpu/rows_along.h"

namespace pkc::PKC_TARGET {

template <class V>
PKC_INLINE bool suits_lanes_across(const Call& call) {
  constexpr int64_t kShortRow = kLanes<V> > 1 ? 64 : 0, kWidestInLaneLimbs = 1 << 30;
  const Operand& data = call.operand[kData];
  const int last = call.rank - 1;
  if (call.options.step != Step::Whole || call.shape[last] < 4 || call.width > kWidestInLaneLimbs) return false;
  return call.width <= kShortRow || (data.stride[last] == size_of(data.type) && data.step != size_of(data.type));
}

template <class Op, class V>
void run_rows(const Call& call) {
  Op op(call);
  op.prepare(call);
  // A row op spends several times as long on an element as the cheapest maps, and as long on a row as on 16 elements.
  const int64_t tasks = task_count(call.rows * (call.width + 16) * 2);
  if (suits_lanes_across<V>(call))
    return split(call.rows, tasks, kCacheLine,
                 [&](int64_t, int64_t begin, int64_t end) { RowsAcross<Op, V>(call, op).run(begin, end); });
  const int64_t parts = tasks > 1 && call.rows < 2 * cpu::thread_count() ? task_count(call.width) : 1;
  split(call.rows, parts > 1 ? 1 : tasks, 1,
        [&](int64_t, int64_t begin, int64_t end) { RowsAlong<Op, V>(call, op, parts).run(begin, end); });
}

}  // namespace pkc::PKC_TARGET
