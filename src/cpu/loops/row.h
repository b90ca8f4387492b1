// The row loop shape: chooses how rows meet lanes and threads. The choice never changes a bit.
#pragma once
#include "cpu/loops/column_per_lane.h"
#include "cpu/loops/row_per_lane.h"

namespace pkc::PKC_TARGET {

template <class T, bool Backward>
void run_transform(const void* state, Stream data, Stream buffer, int64_t count) {
  const T transform = *static_cast<const T*>(state);
  Stream gradients = buffer;
  sweep(count, 0, false, [&](auto w, auto live) PKC_LAMBDA {
    using W = decltype(w);
    data.prefetch<W, 2>();
    W x = data.load<W>(live);
    buffer.store(Backward ? transform.backward(gradients.load<W>(live), x) : transform.apply(x), live);
  });
}

template <class Op>
PKC_INLINE Transform transform_of(const Op& op) {
  using T = decltype(op.transform);
  Transform erased{&op.transform, run_transform<T, false>, nullptr};
  if constexpr (kOutputs<Op> > 0) erased.backward = run_transform<T, true>;
  return erased;
}

// Rows with transforms of their own cannot share a group, or a port's buffer.
template <class Op>
void run_each_row_alone(const Call& call, const Op& shared_op, int64_t tasks) {
  split(call.rows, tasks, 1, [&](int64_t, int64_t first, int64_t end) {
    cpu::Progress progress;
    for (int64_t row = first; row < end; ++row) {
      const RowRun rows(call, row, row + 1);
      Op op = shared_op;
      op.take_transform(operands_at<Op>(call, rows[0]).own_transform);
      const Transform transform = transform_of(op);
      cpu::OffStack<ColumnPerLane<Op>>(call, op, &transform, 1, call, 1)->run(rows);
      progress.add(row_cost(call));
    }
  });
}

template <class Schedule>
void run_schedule(const Call& call, int64_t tasks, int64_t grain, const auto&... arguments) {
  split(
      call.rows, tasks, grain,
      [&](int64_t, int64_t first, int64_t end) {
        const cpu::OffStack<Schedule> schedule(call, arguments...);
        while (first < end) {
          const RowRun rows(call, first, end);
          schedule->run(rows);
          first += rows.rows;
        }
      },
      new_pages(call));
}

// Whether the elements of too few rows to fill the lanes alternate, with no gaps, in every input and output.
inline bool has_woven_rows(const Call& call) {
  const int64_t rows = call.shape[call.rank - 1];
  bool woven = 1 < rows && rows < kLanes && kLanes % rows == 0 && call.width > kWidestShortRow;
  for (int slot = 0; woven && slot < call.declared->inputs + call.declared->outputs; ++slot) {
    const Operand& operand = call.operand[slot];
    woven = operand.stride[call.rank - 1] == size_of(operand.type) && operand.step == rows * size_of(operand.type);
  }
  return woven;
}

// The call as ports see it, with each run of woven rows as one.
inline Call with_rows_joined(Call call) {
  call.width *= call.shape[call.rank - 1];
  for (int slot = 0; slot < call.declared->inputs + call.declared->outputs; ++slot)
    call.operand[slot].step = size_of(call.operand[slot].type);
  return call;
}

template <class Op>
void run_row_op(const Call& call, const Op& op) {
  if constexpr (kDelegatesRecall<Op>)
    if (first_operands<Op>(call).recalled.present()) return run_row_op(call, typename Op::Recalling());
  Transform erased;
  const Transform* transform = nullptr;
  if constexpr (kTransforms<Op>) {
    erased = transform_of(op);
    if (op.transform.active()) transform = &erased;
  }
  // A row op spends twice as long on an element as the cheapest maps.
  const int64_t tasks = task_count(call.rows * row_cost(call) * 2);
  if constexpr (kTransformsEachRow<Op>)
    if (first_operands<Op>(call).own_transform.present()) return run_each_row_alone(call, op, tasks);
  const Operand& data = call.operand[0];
  const int last = call.rank - 1;
  const auto along_rows = [&](const Call& walked, int woven, int64_t grain) {
    const int64_t parts = tasks > 1 && call.rows / woven < 2 * cpu::thread_count() ? task_count(walked.width) : 1;
    if constexpr (Io::kStoresPastCache && kOutputs<Op> > 0) map_pages_ahead(call, tasks);
    run_schedule<ColumnPerLane<Op>>(call, parts > 1 ? 1 : tasks, grain, op, transform, parts, walked, woven);
  };
  if (has_woven_rows(call)) return along_rows(with_rows_joined(call), int(call.shape[last]), call.shape[last]);
  const bool side_by_side = data.stride[last] == size_of(data.type) && data.step != size_of(data.type);
  // One lane would gain too little from this schedule to repay its time to build.
  if constexpr (kLanes > 1)
    if (call.shape[last] >= 4 && call.width > 0 && (call.width <= kWidestShortRow || side_by_side))
      return run_schedule<RowPerLane<Op>>(call, tasks, kCacheLine, op, transform);
  along_rows(call, 1, call.rows >= tasks * kLanes ? kLanes : 1);
}

}  // namespace pkc::PKC_TARGET
