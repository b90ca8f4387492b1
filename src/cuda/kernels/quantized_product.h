// A product with quantised weights. One kernel rounds x into the workspace, and a second multiplies, with dp4a.
#pragma once
#include "cuda/kernels/tiling.h"
#include "shapes/quantized_product.h"

namespace pkc::PKC_TARGET {

template <class Op>
__global__ void __launch_bounds__(kMapThreads) rounding_kernel(const __grid_constant__ CallFor<Op> call, int block) {
  const Matrix x = rows_of(call.operand[0]);
  const int64_t groups = call.operand[0].length / kGroup;
  const int64_t row = row_of_thread();
  const int64_t g = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (row >= call.rows || g >= groups) return;
  const auto value = [&](int64_t k) { return read<float>(x.at(row, k), x.type); };
  reinterpret_cast<RoundedGroup*>(call.workspace)[row * groups + g] = rounded_group(block, g, value);
}

constexpr int kBlocksAtOnce = 16;  // of a panel, each with a thread for every output
constexpr int kRowsAtOnce = 8;

// A thread block takes a panel and a few rows. Its threads make the terms of several blocks side by side, and then one
// thread for each result takes them through its chain. So even a single row gives a GPU many threads.
template <class Op, Quantized Format>
__global__ void __launch_bounds__(kPanelRows* kBlocksAtOnce)
    quantized_product_kernel(const __grid_constant__ CallFor<Op> call) {
  constexpr Scheme kScheme = scheme_of(Format);
  auto* shared = reinterpret_cast<float (*)[kBlocksAtOnce][kPanelRows]>(pkc_shared_memory);
  const int64_t bands = ceil_div(call.rows, kRowsAtOnce);
  const int64_t first = blockIdx.x % bands * kRowsAtOnce;
  const int64_t output = blockIdx.x / bands * kPanelRows + threadIdx.x;
  const int rows = int(min<int64_t>(kRowsAtOnce, call.rows - first));
  const int64_t groups = call.operand[0].length / kGroup;
  const int64_t blocks = groups / kScheme.groups();
  const RoundedGroup* x = reinterpret_cast<const RoundedGroup*>(call.workspace) + first * groups;
  const int own = int(threadIdx.y);  // its block among those at hand, and then its row

  float total = 0;
  for (int64_t start = 0; start < blocks; start += kBlocksAtOnce) {
    if (const int64_t number = start + own; number < blocks) {
      float terms[kRowsAtOnce];
      block_terms(lane_of(kScheme, call.operand[1], output, number), x + number * kScheme.groups(), groups, rows,
                  terms);
      PKC_UNROLL
      for (int r = 0; r < kRowsAtOnce; ++r) shared[r][own][threadIdx.x] = terms[r];
    }
    __syncthreads();
    for (int i = 0; own < rows && i < min<int64_t>(kBlocksAtOnce, blocks - start); ++i)
      total = fma(shared[own][i][threadIdx.x], x[own * groups + (start + i) * kScheme.groups()].step, total);
    __syncthreads();
  }
  if (own >= rows || output >= call.width) return;
  const Matrix bias = rows_of(call.operand[2]), y = rows_of(call.operand[3]);
  if (bias.present()) total += read<float>(bias.at(0, output), bias.type);
  write(y.at(first + own, output), y.type, total);
}

template <class Op, int Number = 0>
void run_for_format(const Launch& launch, const CallFor<Op>& call, Quantized format) {
  constexpr Quantized kFormat = Quantized(Number);
  if (format == kFormat) return launch.run(quantized_product_kernel<Op, kFormat>, call);
  if constexpr (Number + 1 < kQuantizedFormats) run_for_format<Op, Number + 1>(launch, call, format);
}

template <class Op>
void launch_quantized_product(const CallFor<Op>& call, const Op& op, Queue queue) {
  if (const int64_t groups = call.operand[0].length / kGroup) {
    const Tiling tiling(call.rows, groups);
    Launch(queue, tiling.grid, tiling.threads).run(rounding_kernel<Op>, call, scheme_of(op.format).block);
  }
  const Launch launch(queue, grid_of(ceil_div(call.rows, kRowsAtOnce) * ceil_div(call.width, kPanelRows)),
                      dim3(kPanelRows, kBlocksAtOnce), kRowsAtOnce * kBlocksAtOnce * kPanelRows * sizeof(float));
  run_for_format<Op>(launch, call, op.format);
}

}  // namespace pkc::PKC_TARGET
