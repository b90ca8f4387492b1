// A block's tile of queries by keys, of which each thread has one square: the steps that attention's kernels share.
// Every thread of the block must take each step.
#pragma once
#include "cuda/io/staged_tile.h"
#include "cuda/kernels/team.h"
#include "shapes/attention.h"

namespace pkc::PKC_TARGET {

template <class C>
struct AttentionTiling {
  static constexpr int kThreads = 256, kAcross = 16, kDepth = 16;
  static constexpr int kSquare = 16 / sizeof(C), kSide = kAcross * kSquare, kPitch = kSide + kSquare;
  static constexpr int kSquares = 2;  // of a result's columns, that a thread keeps
  static constexpr int kColumns = kSquares * kSide;
  static constexpr int kSharedBytes = 2 * (kDepth + kSide) * kPitch * sizeof(C);
};

template <class C, Type T>
class AttentionTile : public AttentionTiling<C> {
  using Tiling = AttentionTiling<C>;

 public:
  using Tiling::kAcross, Tiling::kDepth, Tiling::kPitch, Tiling::kSide, Tiling::kSquare, Tiling::kSquares;
  using Staged = StagedTile<C, T, Tiling::kThreads, kDepth, kSide, kPitch>;
  using Side = Neighbours<C, kSquare>;
  using Square = C[kSquare][kSquare];

  // Of this thread's square.
  const int row = threadIdx.x / kAcross * kSquare, column = threadIdx.x % kAcross * kSquare;

  // Calls use(i, j) for each place in a square.
  static PKC_IN_KERNEL void each(auto use) {
    PKC_UNROLL
    for (int i = 0; i < kSquare * kSquare; ++i) use(i / kSquare, i % kSquare);
  }

  // What is added to each score. False if the whole tile is masked.
  PKC_IN_KERNEL bool read_masks(const AttentionSizes& sizes, const Matrix& mask, int64_t ahead, int64_t first_query,
                                int64_t first_key, Square& added) const {
    bool sees = false;
    each([&](int i, int j) {
      const int64_t query = first_query + row + i;
      const int64_t key = first_key + column + j;
      C value = query < sizes.queries && key < sizes.keys && key <= query + ahead ? 0 : -Format<C>::kInfinity;
      if (value == 0 && mask.type == Type::Bool)
        value = *mask.at(query, key) ? 0 : -Format<C>::kInfinity;
      else if (value == 0 && mask.present())
        value = read<C>(mask.at(query, key), mask.type);
      added[i][j] = value;
      sees |= value != -Format<C>::kInfinity;
    });
    return __syncthreads_or(sees);
  }

  // The products of the first rows of two matrices, which have so many rows.
  PKC_IN_KERNEL void multiply(const Matrix& down, int64_t rows, const Matrix& across, int64_t columns, int64_t width,
                              Square& totals) const {
    Staged a(down.transposed(), rows, threadIdx.x);
    Staged b(across.transposed(), columns, threadIdx.x);
    Square sums = {};
    each([&](int i, int j) { totals[i][j] = 0; });
    a.fetch(0, width);
    b.fetch(0, width);
    PKC_NO_UNROLL
    for (int64_t k = 0; k < width; k += kDepth) {
      __syncthreads();
      a.store(staged(0));
      b.store(staged(1));
      __syncthreads();
      a.fetch(k + kDepth, width);
      b.fetch(k + kDepth, width);
      PKC_UNROLL
      for (int d = 0; d < kDepth; ++d) {
        const Side of_a = side_at(staged(0) + d * kPitch + row);
        const Side of_b = side_at(staged(1) + d * kPitch + column);
        each([&](int i, int j) { sums[i][j] = fma(of_a.of[i], of_b.of[j], sums[i][j]); });
      }
      if ((k + kDepth) % kRun == 0 || k + kDepth >= width)
        each([&](int i, int j) {
          totals[i][j] += sums[i][j];
          sums[i][j] = 0;
        });
    }
  }

  // Puts the tile in one of two buffers, with a row for each link of the chains: for each key, or each query.
  PKC_IN_KERNEL void share(int buffer, const Square& values, bool by_keys) const {
    __syncthreads();
    each([&](int i, int j) {
      shared(buffer)[by_keys ? (column + j) * kPitch + row + i : (row + i) * kPitch + column + j] = values[i][j];
    });
    __syncthreads();
  }

  // Continues the chains with the weights in the first buffer, times the first `links` rows of `values`.
  PKC_IN_KERNEL void chain(const Matrix& values, int64_t links, int64_t width, Square (&sums)[kSquares]) const {
    PKC_UNROLL
    for (int square = 0; square < kSquares; ++square) {
      if (square * kSide >= width) return;
      Staged b(values.from(0, square * kSide), width - square * kSide, threadIdx.x);
      PKC_NO_UNROLL
      for (int k = 0; k < min<int64_t>(links, kSide); k += kDepth) {
        b.fetch(k, links);
        __syncthreads();
        b.store(staged(0));
        __syncthreads();
        PKC_UNROLL
        for (int d = 0; d < kDepth; ++d) {
          const Side weights = side_at(shared(0) + (k + d) * kPitch + row);
          const Side of_b = side_at(staged(0) + d * kPitch + column);
          each([&](int i, int j) {
            if (weights.of[i] != 0) sums[square][i][j] = fma(weights.of[i], of_b.of[j], sums[square][i][j]);
          });
        }
      }
    }
  }

  // Continues, for each of this thread's rows, the chain of the first buffer times the second.
  PKC_IN_KERNEL void chain_buffers(C (&sums)[kSquare]) const {
    PKC_NO_UNROLL
    for (int k = 0; k < kSide; ++k) {
      const Side first = side_at(shared(0) + k * kPitch + row);
      const Side second = side_at(shared(1) + k * kPitch + row);
      PKC_UNROLL
      for (int i = 0; i < kSquare; ++i) sums[i] = fma(first.of[i], second.of[i], sums[i]);
    }
  }

  // Gives each thread the merge over all that share its rows.
  template <class Reducer>
  static PKC_IN_KERNEL void merge_row(Reducer& own) {
    PKC_UNROLL
    for (int distance = 1; distance < kAcross; distance *= 2) own.merge(from_lane_across(own, distance));
    own.settle(0);
  }

  // Writes change(sum, i) for each sum, where a zero is +0.
  PKC_IN_KERNEL void write_sums(const Square (&sums)[kSquares], const Matrix& to, int64_t rows, int64_t width,
                                auto change) const {
    PKC_UNROLL
    for (int square = 0; square < kSquares; ++square)
      each([&](int i, int j) {
        const int at = square * kSide + column + j;
        if (row + i < rows && at < width) write<C>(to.at(row + i, at), to.type, change(sums[square][i][j], i) + 0);
      });
  }

 private:
  static PKC_IN_KERNEL C* staged(int which) {
    return reinterpret_cast<C*>(pkc_shared_memory) + which * kDepth * kPitch;
  }
  static PKC_IN_KERNEL C* shared(int which) { return staged(2) + which * kSide * kPitch; }
  static PKC_IN_KERNEL Side side_at(const C* at) { return *reinterpret_cast<const Side*>(at); }
};

}  // namespace pkc::PKC_TARGET
