// A product of a few rows, whose time goes to reading b. It reads b once, where it lies.
#pragma once
#include "cpu/loops/tile.h"
#include "shapes/product.h"

namespace pkc::PKC_TARGET {

// float64 and `scalar` have no speed target here.
constexpr bool kHasFewRows = kIsFloat<Real> && kLanes > 1;
constexpr int kFewRowsGrain = 2 * kLanes;  // a block's columns are a multiple of this
// The most rows where b lies by columns, whose chains all stay in registers, and where it lies by rows.
constexpr int kFewRowsByColumns = kRegisters / 2, kFewRowsByRows = kRegisters;

struct FewRowsScratch {
  static constexpr int kDepth = 4096, kSums = 49152, kMostRows = kFewRowsByRows + 4;
  // Each row is a line longer than its values, so that rows fall in different sets of the cache.
  static constexpr int kGap = 16;

  Real sums[kSums + kGap * kMostRows], totals[kSums + kGap * kMostRows], a[kMostRows * (kDepth + kGap)];
};

bool suits_few_rows(const Factors& factors);
int64_t most_columns_of_few_rows(int64_t rows);

// Returns a b, which lies in `scratch.totals`. For one chain, b must lie by rows.
Matrix multiply_few_rows(const Factors& block, Order order, FewRowsScratch& scratch);

}  // namespace pkc::PKC_TARGET
