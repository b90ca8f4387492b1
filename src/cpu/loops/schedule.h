// What the loop shapes share: where rows are, how work is split over threads, and when results bypass the cache.
#pragma once
#include "core/lane.h"
#include "cpu/runtime/off_stack.h"
#include "cpu/runtime/pool.h"
#include "cpu/runtime/progress.h"

namespace pkc::PKC_TARGET {

// Consecutive rows along the last axis that counts rows, which lie a fixed stride apart in every operand.
class RowRun {
 public:
  PKC_OUTLINE RowRun(const Call& call, int64_t first, int64_t end) {
    const int last = call.rank - 1;
    rows = last == 0 ? end - first : min(end - first, call.shape[last] - first % call.shape[last]);
    for (int slot = 0; slot < call.declared->operands; ++slot) {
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
  char* start_[kMaxOperands];
  int64_t stride_[kMaxOperands];
};

// Calls use(start, count) for each row of the data in order, or for each piece of a long row.
PKC_INLINE void each_piece(const Call& call, auto use) {
  cpu::Progress progress;
  for (int64_t row = 0; row < call.rows; ++row)
    for (int64_t column = 0; column < call.width; column += cpu::kElementsBetweenChecks) {
      const int64_t count = min(cpu::kElementsBetweenChecks, call.width - column);
      progress.add(count);
      use(call.row_start(0, row) + column * call.operand[0].step, count);
    }
}

// Waking a thread costs some microseconds, which this many of the cheapest elements repay.
constexpr int64_t kElementsPerTask = 1 << 17;

// Several tasks a thread, so that one that starts late or is interrupted holds nobody up.
PKC_INLINE int64_t task_count(int64_t elements) {
  if (elements < 2 * kElementsPerTask) return 1;
  const int64_t threads = cpu::thread_count();
  return threads == 1 ? 1 : min(elements / kElementsPerTask, 8 * threads);
}

// Refers to a function with its type erased, so that the code around it is compiled once and not for each op.
template <class... Arguments>
class Callback {
 public:
  template <class Function>
  PKC_INLINE Callback(const Function& function)
      : function_(&function),
        call_([](const void* at, Arguments... arguments) { (*static_cast<const Function*>(at))(arguments...); }) {}

  PKC_INLINE void operator()(Arguments... arguments) const { call_(function_, arguments...); }

 private:
  const void* function_;
  void (*call_)(const void*, Arguments...);
};

// The call's result, if it is new and so large that malloc will have taken it from the system.
PKC_INLINE cpu::NewPages new_pages(const Call& call) {
  constexpr int64_t kLeastBytes = 32 << 20;
  if (!call.fresh_out) return {};
  const Operand& out = call.operand[call.declared->inputs];
  const int64_t bytes = call.rows * call.width * size_of(out.type);
  return bytes >= kLeastBytes && out.step == size_of(out.type) ? cpu::NewPages{out.data, bytes} : cpu::NewPages{};
}

// Calls work(task, begin, end) on at most `tasks` parts of [0, count), cut at multiples of `grain`.
inline void split(int64_t count, int64_t tasks, int64_t grain, Callback<int64_t, int64_t, int64_t> work,
                  cpu::NewPages pages = {}) {
  if (tasks <= 1) return work(0, 0, count);
  const int64_t share = ceil_div(ceil_div(count, tasks), grain) * grain;
  const auto task = [&](int64_t i) { work(i, i * share, min(count, (i + 1) * share)); };
  cpu::parallel_for(
      ceil_div(count, share), &task,
      [](const void* task_at, int64_t i) { (*static_cast<decltype(&task)>(task_at))(i); }, pages);
}

// Calls work(first row, end row, first column, end column) on parts of the call: by rows if there are enough.
inline void split_elements(const Call& call, int64_t tasks, Callback<int64_t, int64_t, int64_t, int64_t> work) {
  if (call.rows >= tasks)
    split(
        call.rows, tasks, 1, [&](int64_t, int64_t first, int64_t end) { work(first, end, 0, call.width); },
        new_pages(call));
  else
    split(
        call.width, tasks, 1024, [&](int64_t, int64_t begin, int64_t end) { work(0, call.rows, begin, end); },
        call.rows == 1 ? new_pages(call) : cpu::NewPages{});
}

// A result this large would only push itself out of the cache, and writing past the cache saves reading each line
// first. That saving is lost where the lines were just read (in place), and often where they were just zeroed
// (fresh pages).
PKC_INLINE bool bypasses_cache(const Call& call) {
  constexpr int64_t kLargeResult = 16 << 20;
  const Operand& out = call.operand[call.declared->inputs];
  if (call.declared->outputs == 0 || call.rows * call.width * size_of(out.type) < kLargeResult) return false;
  if (call.fresh_out) return new_pages(call).bytes && cpu::streams_to_new_pages();
  return out.data != call.operand[0].data;
}

// For a loop that can write past the cache. Where there are several tasks, the pool maps their pages as they go.
PKC_INLINE void map_pages_ahead(const Call& call, int64_t tasks) {
  if (tasks == 1 && call.fresh_out && bypasses_cache(call)) cpu::map_now(new_pages(call));
}

}  // namespace pkc::PKC_TARGET
