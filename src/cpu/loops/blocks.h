// The blocks loop shape. A task takes whole panels, so that no two threads write to one cache line.
#pragma once
#include "cpu/loops/schedule.h"
#include "shapes/blocks.h"

namespace pkc::PKC_TARGET {

template <class Op>
void run_blocks(const Call& call, const Op op) {
  const int block = scheme_of(op.format).block;
  const int64_t blocks = call.width / block;
  split(call.rows, task_count(4 * call.rows * call.width), kPanelRows, [&](int64_t, int64_t first, int64_t end) {
    cpu::Progress progress;
    for (; first < end; first += kPanelRows)
      for (int64_t number = 0; number < blocks; ++number) {
        for (int64_t row = first; row < min(first + kPanelRows, end); ++row) op.run(call, row, number);
        progress.add(kPanelRows * block);
      }
  });
}

}  // namespace pkc::PKC_TARGET
