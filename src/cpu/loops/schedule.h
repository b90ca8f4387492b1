// What the loop shapes share: where rows are, how work is split over threads, and when results bypass the cache.
#pragma once
#include "cpu/io/stream.h"
#include "cpu/runtime/interrupt.h"
#include "cpu/runtime/off_stack.h"
#include "cpu/runtime/pool.h"

namespace pkc::PKC_TARGET {

// Consecutive rows along the last axis that counts rows, which lie a fixed stride apart in every operand.
class RowRun {
 public:
  PKC_INLINE RowRun(const Call& call, int64_t first, int64_t end, int slots = kSlotCount) {
    const int last = call.rank - 1;
    rows = last == 0 ? end - first : min(end - first, call.shape[last] - first % call.shape[last]);
    for (int slot = 0; slot < slots; ++slot) {
      const bool present = call.operand[slot].data != nullptr;
      start_[slot] = present ? call.row_start(slot, first) : nullptr;
      stride_[slot] = present ? call.operand[slot].stride[last] : 0;
    }
  }

  struct Row {
    const RowRun& run;
    int64_t index;

    PKC_INLINE char* operator()(int slot) const { return run.start_[slot] + index * run.stride_[slot]; }
  };
  PKC_INLINE Row operator[](int64_t index) const { return {*this, index}; }
  PKC_INLINE int64_t stride(int slot) const { return stride_[slot]; }

  int64_t rows;

 private:
  char* start_[kSlotCount];
  int64_t stride_[kSlotCount];
};

// What a row op spends on a row, in elements. Its finish takes as long as 16.
PKC_INLINE int64_t row_cost(const Call& call) { return call.width + call.options.picks + 16; }

// Waking a thread costs some microseconds, which this many of the cheapest elements repay.
constexpr int64_t kElementsPerTask = 1 << 17;

// Several tasks a thread, so that one that starts late or is interrupted holds nobody up.
PKC_INLINE int64_t task_count(int64_t elements) {
  if (elements < 2 * kElementsPerTask) return 1;
  const int64_t threads = cpu::thread_count();
  return threads == 1 ? 1 : min(elements / kElementsPerTask, 8 * threads);
}

// Calls work(task, begin, end) on at most `tasks` parts of [0, count), cut at multiples of `grain`.
template <class Work>
PKC_INLINE void split(int64_t count, int64_t tasks, int64_t grain, Work work) {
  if (tasks <= 1) return work(0, 0, count);
  const int64_t share = ceil_div(ceil_div(count, tasks), grain) * grain;
  const auto task = [&](int64_t i) { work(i, i * share, min(count, (i + 1) * share)); };
  cpu::parallel_for(ceil_div(count, share), &task,
                    [](const void* task_at, int64_t i) { (*static_cast<decltype(&task)>(task_at))(i); });
}

// A result this large would only push itself out of the cache, and writing past the cache saves reading each line
// first. That saving is lost where the lines were just read (in place) or just zeroed (fresh pages).
PKC_INLINE bool bypasses_cache(const Call& call) {
  constexpr int64_t kLargeResult = 16 << 20;
  const Operand& out = call.operand[kOut];
  return call.rows * call.width * size_of(out.type) >= kLargeResult && !call.options.fresh_out &&
         out.data != call.operand[kData].data;
}

}  // namespace pkc::PKC_TARGET
