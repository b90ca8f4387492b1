// The elementwise loop shape.
#pragma once
#include "cuda/io/pack.h"
#include "ops/dropout.h"

namespace pkc::PKC_TARGET {

// Applies an op to the packs or the single elements of one row.
template <class Op, Type T>
class MappedRow {
 public:
  using C = Computed<T>;
  static constexpr int N = kPackCount<T>;

  const Line<T> data;

  __device__ __forceinline__ MappedRow(const Call& call, const Op& op, int64_t row)
      : data(call, kData, row),
        op_(op),
        second_(call, kSecond, row),
        third_(call, kThird, row),
        out_(call, kOut, row),
        second_out_(call, kSecondOut, row) {
    op_.type = T;  // known here, so that rounding to it takes no branch
    if constexpr (Op::kRandom) seed_ = seed_of(call), counter_ = row_counter(call, row), step_ = counter_step(call);
  }

  // Both return the first output, for a column sum.
  __device__ __forceinline__ void map_pack(int64_t column, const Pack<T>& pack, float (&first)[N]) const {
    float x[N], second[N] = {}, third[N] = {}, other[N];
    if constexpr (Op::kInputs > 1) second_.template load<true>(column, second);
    if constexpr (Op::kInputs > 2) third_.load(column, third);
    pack.unpack(x);
    uint64_t counter = counter_ + uint64_t(column) * step_;
    PKC_UNROLL
    for (int k = 0; k < N; ++k, counter += step_) {
      const Outputs<float> result = op_(Inputs<float>{x[k], second[k], third[k], keeps(counter)});
      first[k] = result.first, other[k] = result.second;
    }
    if constexpr (Op::kOutputs > 0) out_.store(column, first);
    if constexpr (Op::kOutputs > 1)
      if (second_out_.present()) second_out_.template store<true>(column, other);
  }

  __device__ __forceinline__ C map_element(int64_t column) const {
    const Outputs<C> result =
        op_(Inputs<C>{data.get(column), Op::kInputs > 1 ? second_.get(column) : 0,
                      Op::kInputs > 2 ? third_.get(column) : 0, keeps(counter_ + uint64_t(column) * step_)});
    if constexpr (Op::kOutputs > 0) out_.set(column, result.first);
    if constexpr (Op::kOutputs > 1)
      if (second_out_.present()) second_out_.set(column, result.second);
    return result.first;
  }

 private:
  __device__ __forceinline__ bool keeps(uint64_t counter) const {
    if constexpr (Op::kRandom)
      return dropout_keeps(counter, seed_, op_.threshold);
    else
      return true;
  }

  Op op_;
  const Line<T> second_, third_, out_, second_out_;
  uint64_t seed_ = 0, counter_ = 0, step_ = 0;
};

// Kernels also name a small least number of blocks a processor. Left to guess, ptxas spills to fit more.
constexpr int kMapThreads = 256;

// A thread loads several packs before it computes, to keep enough bytes in flight and to repay its setup.
template <class Op, Type T>
constexpr int kPacksPerThread = size_of(T) == 2 && Op::kInputs == 1 ? 4 : 2;

// A block takes one tile of columns from each of blockDim.y rows.
struct Tiling {
  unsigned tiles;
  dim3 threads;
  int64_t blocks;

  Tiling(int64_t rows, int64_t threads_a_row) {
    threads.x = unsigned(power_of_two_from(threads_a_row, 1, kMapThreads)), threads.y = kMapThreads / threads.x;
    tiles = unsigned(ceil_div(threads_a_row, threads.x));
    blocks = ceil_div(threads_a_row, threads.x) * ceil_div(rows, threads.y);
  }
};

struct TilePlace {
  int64_t row, tile;

  __device__ __forceinline__ explicit TilePlace(unsigned tiles) {
    const unsigned band = blockIdx.x < tiles ? 0 : blockIdx.x / tiles;
    row = int64_t(band) * blockDim.y + threadIdx.y, tile = blockIdx.x - band * tiles;
  }
};

template <class Op, Type T>
__global__ void __launch_bounds__(kMapThreads, 2)
    map_kernel(const __grid_constant__ Call call, const Op op, unsigned tiles, bool packed) {
  constexpr int kEach = kPacksPerThread<Op, T>;
  const TilePlace place(tiles);
  if (place.row >= call.rows) return;
  const MappedRow<Op, T> row(call, op, place.row);
  const Cut<T> cut(row.data.at(0), call.width, packed);
  if constexpr (kPacks<T>) {
    const int64_t first = place.tile * kEach * blockDim.x + threadIdx.x;
    const auto* source = reinterpret_cast<const Pack<T>*>(row.data.at(cut.head));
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

template <template <class> class Op>
void launch_map(const Call& call, Queue queue) {
  with_kernel_type(call, [&](auto tag) {
    constexpr Type T = decltype(tag)::value;
    using Typed = Op<Computed<T>>;
    const bool packed = moves_in_packs<T>(call, kSecondOut);
    const Tiling tiling(call.rows, ceil_div(call.width, packed ? kPackCount<T> * kPacksPerThread<Typed, T> : 2));
    Launch(queue, tiling.blocks, tiling.threads).run(map_kernel<Typed, T>, call, Typed(call), tiling.tiles, packed);
  });
}

}  // namespace pkc::PKC_TARGET
