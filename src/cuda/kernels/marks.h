// Finds the lines of a product's factors that hold probabilities, whose results are each one chain.
#pragma once
#include "cuda/io/staged_tile.h"
#include "cuda/kernels/team.h"
#include "math/probabilities.h"
#include "shapes/product.h"

namespace pkc::PKC_TARGET {

// Whether one of a block's lines does. Its rows of a come first, and from `most_rows` on, its columns of b.
// A line has one thread or one warp, in which this thread is `member`.
template <class C, Type T, int Threads>
PKC_IN_KERNEL bool holds_probabilities(const Factors& block, int most_rows, int number, int member) {
  constexpr int kLoadsAtOnce = 8;
  const bool is_row = number < most_rows;
  if (is_row ? number >= block.rows : number - most_rows >= block.columns) return false;
  const Matrix line = is_row ? block.a.from(number, 0) : block.b.from(0, number - most_rows).transposed();
  C total = 0;
  PKC_NO_UNROLL
  for (int64_t first = 0; first < block.depth && total < kMassLimit; first += kLoadsAtOnce * Threads) {
    C mass = 0;
    PKC_UNROLL
    for (int i = 0; i < kLoadsAtOnce; ++i) {
      const int64_t k = first + i * Threads + member;
      mass += mass_of(k < block.depth ? read_element<C, T>(line.at(0, k), line.type) : C(0));
    }
    PKC_UNROLL
    for (int distance = 1; distance < Threads; distance *= 2) mass += from_lane_across(mass, distance);
    total += mass;
  }
  return total < kMassLimit;
}

// Leaves that answer for each of the block's lines at the start of shared memory. Every thread must call it.
template <class C, Type T, int Threads>
PKC_IN_KERNEL const bool* mark_probabilities(const Factors& block, int most_rows, int most_columns) {
  bool* marks = reinterpret_cast<bool*>(pkc_shared_memory);
  const int member = threadIdx.x % Threads;
  PKC_NO_UNROLL
  for (int number = threadIdx.x / Threads; number < most_rows + most_columns; number += blockDim.x / Threads) {
    const bool mark = holds_probabilities<C, T, Threads>(block, most_rows, number, member);
    if (member == 0) marks[number] = mark;
  }
  __syncthreads();
  return marks;
}

}  // namespace pkc::PKC_TARGET
