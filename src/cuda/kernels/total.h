// The sum of one number a row, in the order that shapes/total.h fixes.
#pragma once
#include "cuda/runtime/launch.h"
#include "shapes/total.h"

namespace pkc::PKC_TARGET {

// A block sums one chunk of the data or, with `chunks` set, that many chunks' totals. A lone block writes the result.
template <class Op>
__global__ void __launch_bounds__(kTotalLanes) total_kernel(const __grid_constant__ Call call, int64_t chunks) {
  using Wide = typename Op::Wide;
  Wide* totals = reinterpret_cast<Wide*>(call.options.workspace);
  Wide* lanes = reinterpret_cast<Wide*>(pkc_shared_memory);
  Wide sum{};
  if (chunks) {
    for (int64_t i = threadIdx.x; i < chunks; i += kTotalLanes) sum = sum + totals[i];
  } else {
    const int64_t begin = blockIdx.x * kTotalChunk, end = min(begin + kTotalChunk, call.rows * call.width);
    for (int64_t i = begin + threadIdx.x; i < end; i += kTotalLanes) {
      const int64_t row = call.rows == 1 ? 0 : i / call.width;
      sum = sum +
            Op::widen(Op::term(call, call.row_start(kData, row) + (i - row * call.width) * call.operand[kData].step));
    }
  }
  for (unsigned half = kTotalLanes / 2; half; half /= 2) {
    if (threadIdx.x >= half && threadIdx.x < 2 * half) lanes[threadIdx.x] = sum;
    __syncthreads();
    if (threadIdx.x < half) sum = sum + lanes[threadIdx.x + half];
  }
  if (threadIdx.x != 0) return;
  if (gridDim.x == 1)
    Op::record(call, sum);
  else
    totals[blockIdx.x] = sum;
}

template <class Op>
void launch_total(const Call& call, Queue queue) {
  const int64_t chunks = max<int64_t>(1, ceil_div(call.rows * call.width, kTotalChunk));
  const size_t shared_bytes = kTotalLanes * sizeof(typename Op::Wide);
  Launch(queue, chunks, dim3(kTotalLanes), shared_bytes).run(total_kernel<Op>, call, int64_t(0));
  if (chunks > 1) Launch(queue, 1, dim3(kTotalLanes), shared_bytes).run(total_kernel<Op>, call, chunks);
}

}  // namespace pkc::PKC_TARGET
