// The blocks loop shape. Neighbouring threads take a panel's rows, whose words lie side by side.
#pragma once
#include "cuda/kernels/tiling.h"
#include "shapes/blocks.h"

namespace pkc::PKC_TARGET {

template <class Op>
__global__ void __launch_bounds__(kMapThreads) blocks_kernel(const __grid_constant__ CallFor<Op> call, const Op op) {
  const int64_t place = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  const int64_t row = row_of_thread() * kPanelRows + place % kPanelRows;
  const int64_t number = place / kPanelRows;
  if (row < call.rows && number * scheme_of(op.format).block < call.width) op.run(call, row, number);
}

template <class Op>
void launch_blocks(const CallFor<Op>& call, const Op& op, Queue queue) {
  const Tiling tiling(ceil_div(call.rows, kPanelRows), call.width / scheme_of(op.format).block * kPanelRows);
  Launch(queue, tiling.grid, tiling.threads).run(blocks_kernel<Op>, call, op);
}

}  // namespace pkc::PKC_TARGET
