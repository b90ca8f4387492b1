// The elementwise loop shape.
#pragma once
#include "cuda/io/lines.h"
#include "shapes/map.h"

namespace pkc::PKC_TARGET {

// Applies an op to the packs or the single elements of one row. Both steps give the terms of a column sum.
template <class Op, Type T>
class MappedRow {
 public:
  using C = Computed<T>;
  static constexpr int N = kPackCount<T>;

  const Lines<Op, T> lines;

  PKC_IN_KERNEL MappedRow(const CallFor<Op>& call, const Op& op, int64_t row) : lines(call, row), op_(op) {
    prepare(op_, call);
    op_.type = T;  // known here, so that rounding to it takes no branch
    if constexpr (kIsRandom<Op>) {
      counter_ = op_.coins.counter_at(call.row_offset(kSlotOf<Op, Role::Index>, row));
      step_ = uint64_t(call.operand[kSlotOf<Op, Role::Index>].step) * kGolden;
    }
  }

  PKC_IN_KERNEL void map_pack(int64_t column, const Pack<T>& pack, float (&terms)[N]) const {
    float data[N];
    pack.unpack(data);
    float results[kResults<Op>][N];
    uint64_t counter = counter_ + uint64_t(column - 1) * step_;
    lines.map_pack(column, data, results, [&](int, auto... inputs) {
      counter += step_;
      return apply(counter, inputs...);
    });
    lines.store_pack(column, results);
    PKC_UNROLL
    for (int k = 0; k < N; ++k) terms[k] = term(results[0][k]);
  }

  PKC_IN_KERNEL C map_element(int64_t column) const {
    const auto results = lines.template with_element<kInputs<Op>>(
        column, lines.element(0, column),
        [&](auto... inputs) { return tuple(apply(counter_ + uint64_t(column) * step_, inputs...)); });
    lines.store_element(column, results);
    return term(get<0>(results));
  }

 private:
  static PKC_IN_KERNEL C term(C result) { return kOutputs<Op> > 0 ? round_to(T, result) : result; }

  PKC_IN_KERNEL auto apply(uint64_t counter, auto... inputs) const {
    if constexpr (kIsRandom<Op>)
      return op_(inputs..., op_.coins.toss(counter));
    else
      return op_(inputs...);
  }

  Op op_;
  uint64_t counter_ = 0, step_ = 0;
};

// Kernels also name a small least number of blocks a processor. Left to guess, ptxas spills to fit more.
constexpr int kMapThreads = 256;

// A thread loads several packs before it computes, to keep enough bytes in flight and to repay its setup.
template <class Op, Type T>
constexpr int kPacksPerThread = size_of(T) == 2 && kInputs<Op> == 1 ? 4 : 2;

// A block takes one tile of columns from each of blockDim.y rows.
struct Tiling {
  unsigned tiles;
  dim3 threads;
  int64_t blocks;

  Tiling(int64_t rows, int64_t threads_a_row) {
    threads.x = unsigned(power_of_two_from(threads_a_row, 1, kMapThreads));
    threads.y = kMapThreads / threads.x;
    tiles = unsigned(ceil_div(threads_a_row, threads.x));
    blocks = ceil_div(threads_a_row, threads.x) * ceil_div(rows, threads.y);
  }
};

struct TilePlace {
  int64_t row, tile;

  PKC_IN_KERNEL explicit TilePlace(unsigned tiles) {
    const unsigned band = blockIdx.x < tiles ? 0 : blockIdx.x / tiles;
    row = int64_t(band) * blockDim.y + threadIdx.y;
    tile = blockIdx.x - band * tiles;
  }
};

template <class Op, Type T>
__global__ void __launch_bounds__(kMapThreads, 2)
    map_kernel(const __grid_constant__ CallFor<Op> call, const Op op, unsigned tiles, bool packed) {
  constexpr int kEach = kPacksPerThread<Op, T>;
  const TilePlace place(tiles);
  if (place.row >= call.rows) return;
  const MappedRow<Op, T> row(call, op, place.row);
  const Cut<T> cut(row.lines.at(0, 0), call.width, packed);
  if constexpr (kPacks<T>) {
    const int64_t first = place.tile * kEach * blockDim.x + threadIdx.x;
    const auto* source = reinterpret_cast<const Pack<T>*>(row.lines.at(0, cut.head));
    Pack<T> packs[kEach];
    PKC_UNROLL
    for (int j = 0; j < kEach; ++j)
      if (first + j * blockDim.x < cut.packs) packs[j] = source[first + j * blockDim.x];
    PKC_UNROLL
    for (int j = 0; j < kEach; ++j) {
      float unused[kPackCount<T>];
      if (first + j * blockDim.x < cut.packs)
        row.map_pack(cut.column_of_pack(first + j * blockDim.x), packs[j], unused);
    }
  }
  const int64_t threads = int64_t(tiles) * blockDim.x;
  PKC_NO_UNROLL
  for (int64_t i = place.tile * blockDim.x + threadIdx.x; i < cut.loose; i += threads)
    row.map_element(cut.column_of_loose(i));
}

template <class Op, Type T>
void launch_map(const CallFor<Op>& call, const Op& op, Queue queue) {
  const bool packed = moves_in_packs<T>(call);
  const Tiling tiling(call.rows, ceil_div(call.width, packed ? kPackCount<T> * kPacksPerThread<Op, T> : 2));
  Launch(queue, tiling.blocks, tiling.threads).run(map_kernel<Op, T>, call, op, tiling.tiles, packed);
}

}  // namespace pkc::PKC_TARGET
