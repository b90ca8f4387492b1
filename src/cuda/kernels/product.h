// The product loop shape, in the order that shapes/product.h fixes.
#pragma once
#include "cuda/io/staged_tile.h"
#include "cuda/kernels/marks.h"
#include "shapes/product.h"

namespace pkc::PKC_TARGET {

template <class C>
PKC_IN_KERNEL void write_result(const Product& product, int64_t row, int64_t column, C total) {
  if (row >= product.rows || column >= product.columns) return;
  if (product.bias.present()) total += read<C>(product.bias.at(row, column), product.bias.type);
  write(product.y.at(row, column), product.y.type, total);
}

// ---- Many rows: a block takes a tile of y, and each thread keeps squares of it in registers.

template <class C>
struct ProductTiling {
  static constexpr int kThreads = 128, kDepth = 16;
  static constexpr int kSquare = 16 / sizeof(C);  // a square's side. A thread has two by two, half a tile apart.
  static constexpr int kRows = 16 * 2 * kSquare, kColumns = 8 * 2 * kSquare;
  // The padding spreads a column over the banks.
  static constexpr int kPitchOfA = kRows + kSquare, kPitchOfB = kColumns + kSquare;
  static constexpr int kBuffer = kDepth * (kPitchOfA + kPitchOfB);
  static constexpr int kBand = 8;  // rows of tiles that are taken together, so that they share b in the cache
};

template <class Op, class C, Type T>
__global__ void __launch_bounds__(ProductTiling<C>::kThreads, 2)
    product_kernel(const __grid_constant__ CallFor<Op> call, bool by_values, unsigned row_tiles,
                   unsigned column_tiles) {
  using Tiling = ProductTiling<C>;
  constexpr int kSquare = Tiling::kSquare, kSide = 2 * kSquare, kDepth = Tiling::kDepth;
  const unsigned tile = blockIdx.x % (row_tiles * column_tiles);
  const unsigned band = tile / (Tiling::kBand * column_tiles);
  const unsigned in_band = tile % (Tiling::kBand * column_tiles);
  const unsigned band_rows = min<unsigned>(Tiling::kBand, row_tiles - band * Tiling::kBand);
  const int64_t first_row = int64_t(band * Tiling::kBand + in_band % band_rows) * Tiling::kRows;
  const int64_t first_column = int64_t(in_band / band_rows) * Tiling::kColumns;
  const Product whole(call, blockIdx.x / (row_tiles * column_tiles));
  const Product block = whole.block(first_row, first_column, Tiling::kRows, Tiling::kColumns);
  StagedTile<C, T, Tiling::kThreads, kDepth, Tiling::kRows, Tiling::kPitchOfA> a(block.a.transposed(), block.rows,
                                                                                 threadIdx.x);
  StagedTile<C, T, Tiling::kThreads, kDepth, Tiling::kColumns, Tiling::kPitchOfB> b(block.b, block.columns,
                                                                                    threadIdx.x);
  const int row = threadIdx.x / 8 * kSquare;
  const int column = threadIdx.x % 8 * kSquare;

  // A bit for each of this thread's rows and columns whose results are one chain.
  unsigned marked_rows = 0, marked_columns = 0;
  if (by_values) {
    const bool* marks = mark_probabilities<C, T, 1>(block, Tiling::kRows, Tiling::kColumns);
    PKC_UNROLL
    for (int i = 0; i < kSide; ++i) {
      marked_rows |= marks[row + i / kSquare * Tiling::kRows / 2 + i % kSquare] << i;
      marked_columns |= marks[Tiling::kRows + column + i / kSquare * Tiling::kColumns / 2 + i % kSquare] << i;
    }
    __syncthreads();
  }

  // Two buffers: the next tiles are on their way to one while the other is multiplied.
  C* buffers = reinterpret_cast<C*>(pkc_shared_memory);
  int turn = 0;
  const auto store_tiles = [&] {
    a.store(buffers + turn * Tiling::kBuffer);
    b.store(buffers + turn * Tiling::kBuffer + kDepth * Tiling::kPitchOfA);
    __syncthreads();
  };
  a.fetch(0, block.depth);
  b.fetch(0, block.depth);
  store_tiles();

  C totals[kSide][kSide] = {}, sums[kSide][kSide] = {};
  for (int64_t run = 0; run < block.depth; run += kRun) {
    PKC_NO_UNROLL
    for (int64_t k = run; k < min(run + kRun, block.depth); k += kDepth) {
      a.fetch(k + kDepth, block.depth);
      b.fetch(k + kDepth, block.depth);
      const C* of_a = buffers + turn * Tiling::kBuffer + row;
      const C* of_b = buffers + turn * Tiling::kBuffer + kDepth * Tiling::kPitchOfA + column;
      PKC_UNROLL
      for (int d = 0; d < kDepth; ++d) {
        using Side = Neighbours<C, kSquare>;
        Side down[2], across[2];
        PKC_UNROLL
        for (int half = 0; half < 2; ++half) {
          down[half] = *reinterpret_cast<const Side*>(of_a + d * Tiling::kPitchOfA + half * Tiling::kRows / 2);
          across[half] = *reinterpret_cast<const Side*>(of_b + d * Tiling::kPitchOfB + half * Tiling::kColumns / 2);
        }
        PKC_UNROLL
        for (int i = 0; i < kSide; ++i) {
          PKC_UNROLL
          for (int j = 0; j < kSide; ++j)
            sums[i][j] = fma(down[i / kSquare].of[i % kSquare], across[j / kSquare].of[j % kSquare], sums[i][j]);
        }
      }
      turn ^= 1;
      store_tiles();
    }
    const bool is_last = run + kRun >= block.depth;
    PKC_UNROLL
    for (int i = 0; i < kSide; ++i) {
      const unsigned continued = is_last ? 0 : marked_rows >> i & 1 ? ~0u : marked_columns;
      PKC_UNROLL
      for (int j = 0; j < kSide; ++j) {
        if (continued >> j & 1) continue;
        totals[i][j] += sums[i][j];
        sums[i][j] = 0;
      }
    }
  }

  // The results go through shared memory, half a tile at a time, so that a warp writes neighbours.
  constexpr int kHalf = Tiling::kRows / 2 * Tiling::kColumns;
  static_assert(kHalf <= 2 * Tiling::kBuffer);
  PKC_UNROLL
  for (int half = 0; half < 2; ++half) {
    PKC_UNROLL
    for (int i = 0; i < kSquare * kSide; ++i) {
      const int j = i % kSide;
      buffers[(row + i / kSide) * Tiling::kColumns + column + j / kSquare * Tiling::kColumns / 2 + j % kSquare] =
          totals[half * kSquare + i / kSide][j];
    }
    __syncthreads();
    PKC_NO_UNROLL
    for (int i = threadIdx.x; i < kHalf; i += Tiling::kThreads)
      write_result(block, half * Tiling::kRows / 2 + i / Tiling::kColumns, i % Tiling::kColumns, buffers[i]);
    __syncthreads();
  }
}

// ---- Few rows: a block takes a warp's width of columns, and its warps take the runs in turn. So b is read once.

constexpr int kFewRows = 8;

template <class C>
struct FewRowsTiling {
  static constexpr int kWarps = 32 / sizeof(C), kPitchOfB = kWarp + 1;
  static constexpr int kBuffer = kWarp * (kFewRows + kPitchOfB);  // each warp's own
  static constexpr int kOwnRows = kFewRows / kWarps;              // whose totals a thread keeps
};

// Sums the block in runs of this length. A thread writes those of its own rows whose bits are set in `wanted`.
template <class C, Type T>
PKC_IN_KERNEL void multiply_few_rows(const Product& block, int64_t run_length, unsigned wanted) {
  using Tiling = FewRowsTiling<C>;
  const int lane = threadIdx.x % kWarp;
  const int warp = threadIdx.x / kWarp;
  StagedTile<C, T, kWarp, kWarp, kFewRows, kFewRows> a(block.a.transposed(), block.rows, lane);
  StagedTile<C, T, kWarp, kWarp, kWarp, Tiling::kPitchOfB> b(block.b, block.columns, lane);
  C* buffers = reinterpret_cast<C*>(pkc_shared_memory);
  C* of_a = buffers + warp * Tiling::kBuffer;
  C* of_b = of_a + kWarp * kFewRows;

  constexpr int kOwnRows = Tiling::kOwnRows;
  C totals[kOwnRows] = {};
  for (int64_t first = 0; first < block.depth; first += Tiling::kWarps * run_length) {
    const int64_t run = first + warp * run_length;
    C sums[kFewRows] = {};
    PKC_NO_UNROLL
    for (int64_t k = run; k < min(run + run_length, block.depth); k += kWarp) {
      a.fetch(k, block.depth);
      b.fetch(k, block.depth);
      a.store(of_a);
      b.store(of_b);
      __syncwarp();
      const auto extend = [&](auto rows) {
        constexpr int kRows = rows;
        PKC_UNROLL
        for (int d = 0; d < kWarp; ++d) {
          const auto down = *reinterpret_cast<const Neighbours<C, kRows>*>(of_a + d * kFewRows);
          const C across = of_b[d * Tiling::kPitchOfB + lane];
          PKC_UNROLL
          for (int i = 0; i < kRows; ++i) sums[i] = fma(down.of[i], across, sums[i]);
        }
      };
      block.rows <= 2 ? extend(Int<2>()) : extend(Int<kFewRows>());
      __syncwarp();
    }
    PKC_UNROLL
    for (int i = 0; i < kFewRows; ++i) of_a[i * kWarp + lane] = sums[i];
    __syncthreads();
    // A warp that had no run gives +0, which changes no total.
    PKC_UNROLL
    for (int i = 0; i < kOwnRows * Tiling::kWarps; ++i)
      totals[i % kOwnRows] += buffers[i / kOwnRows * Tiling::kBuffer + (warp * kOwnRows + i % kOwnRows) * kWarp + lane];
    __syncthreads();
  }
  PKC_UNROLL
  for (int i = 0; i < kOwnRows; ++i)
    if (wanted >> i & 1) write_result(block, warp * kOwnRows + i, lane, totals[i]);
}

// Converting float16 takes a few more registers than two thread blocks at once would leave.
template <class Op, class C, Type T>
__global__ void __launch_bounds__(FewRowsTiling<C>::kWarps* kWarp, T == Type::Float16 ? 1 : 2)
    few_rows_kernel(const __grid_constant__ CallFor<Op> call, bool by_values, unsigned column_tiles, bool transposes) {
  constexpr int kOwnRows = FewRowsTiling<C>::kOwnRows;
  Product whole(call, blockIdx.x / column_tiles);
  if (transposes) whole.transpose();
  const Product block = whole.block(0, int64_t(blockIdx.x % column_tiles) * kWarp, kFewRows, kWarp);
  const bool* marks = by_values ? mark_probabilities<C, T, kWarp>(block, kFewRows, kWarp) : nullptr;

  // A bit for each of this thread's results, under its order.
  const int column = threadIdx.x % kWarp;
  unsigned in_runs = 0, in_one_chain = 0;
  PKC_UNROLL
  for (int i = 0; i < kOwnRows; ++i) {
    const int row = threadIdx.x / kWarp * kOwnRows + i;
    const unsigned bit = unsigned(row < block.rows && column < block.columns) << i;
    const bool is_marked = marks && (marks[row] || marks[kFewRows + column]);
    in_runs |= is_marked ? 0 : bit;
    in_one_chain |= is_marked ? bit : 0;
  }
  // A block that has results of both orders sums twice. Each vote also ends the reading of the marks.
  // A loop over the two would need more registers than the product leaves.
  if (__syncthreads_or(in_runs != 0)) multiply_few_rows<C, T>(block, kRun, in_runs);
  if (__syncthreads_or(in_one_chain != 0)) multiply_few_rows<C, T>(block, block.depth, in_one_chain);
}

template <class Op, class C, Type T>
void launch_product(const CallFor<Op>& call, const Op& op, Queue queue) {
  const Product first(call, 0);
  const bool by_values = op.order == Order::ByValues && first.depth > kRun;
  const auto grid = [&](int64_t tiles) { return grid_of(batches_of(call) * tiles); };
  if (min(first.rows, first.columns) <= kFewRows) {
    using Tiling = FewRowsTiling<C>;
    const bool transposes = first.rows > kFewRows;
    const int64_t tiles = ceil_div(transposes ? first.rows : first.columns, kWarp);
    Launch(queue, grid(tiles), dim3(Tiling::kWarps * kWarp), Tiling::kWarps * Tiling::kBuffer * sizeof(C))
        .run(few_rows_kernel<Op, C, T>, call, by_values, unsigned(tiles), transposes);
  } else {
    using Tiling = ProductTiling<C>;
    const int64_t row_tiles = ceil_div(first.rows, Tiling::kRows);
    const int64_t column_tiles = ceil_div(first.columns, Tiling::kColumns);
    Launch(queue, grid(row_tiles * column_tiles), dim3(Tiling::kThreads), 2 * Tiling::kBuffer * sizeof(C))
        .run(product_kernel<Op, C, T>, call, by_values, unsigned(row_tiles), unsigned(column_tiles));
  }
}

}  // namespace pkc::PKC_TARGET
