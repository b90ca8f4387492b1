// A few of a head's queries against all the keys that they see: the steps that both passes of attention share.
// A buffer of `pitch` has a row for each query, and a column for each key.
#pragma once
#include "cpu/io/key_panels.h"
#include "cpu/loops/few_rows.h"
#include "shapes/attention.h"

namespace pkc::PKC_TARGET {

constexpr int kBlockQueries = 8 * kTileRows;

// Packed keys are worth keeping if more than one block will use them. Otherwise they are read where they lie.
PKC_INLINE bool keeps_keys(const AttentionSizes& sizes) {
  return sizes.group_size > 1 || sizes.queries > kFewRowsByColumns;
}

// The keys from `begin` to `end`.
struct Span {
  int64_t begin = 0, end = 0;

  PKC_INLINE bool is_empty() const { return begin >= end; }
  PKC_INLINE Span within(int64_t first, int64_t count) const { return {max(begin, first), min(end, first + count)}; }
  PKC_INLINE void include(Span other) {
    if (!other.is_empty()) *this = is_empty() ? other : Span{min(begin, other.begin), max(end, other.end)};
  }
};

class QueryBlock {
 public:
  QueryBlock(Arena& arena, const AttentionSizes& sizes, const AttentionOp<Real>& op, bool has_mask);

  // Finds which keys each query sees.
  void start(const Head& head, int64_t first_query);

  // products = the block's rows of `matrix`, times keys that are transposed.
  void multiply(const Matrix& matrix, int64_t width, KeyPanels& keys, Real* products);

  // Turns a row's products into weights, which are 0 for the other keys in `zeros`. Returns their total.
  Real weigh(int row, Real* products, Span zeros) const;

  // Applies dropout to a row.
  void drop(int row, Real* values) const;

  // sums = the chains of weights times values, in rows of whole_panels(width).
  void chain_over_keys(const Real* weights, KeyPanels& values, int64_t width, Real* sums);

  const int64_t most_rows, pitch;
  int64_t first = 0;
  int rows = 0;
  Span of_row[kBlockQueries];  // each begins on a whole vector
  Span of_tile[kBlockQueries / kTileRows], of_block;

 private:
  Span read_mask(const Matrix& row, Real* added) const;
  bool multiplies_in_place(const Matrix& matrix, int64_t width, const Matrix& keys, Real* products);
  bool chains_in_place(const Real* weights, const Matrix& values, int64_t width, Real* sums);

  const AttentionSizes sizes_;
  const AttentionOp<Real> op_;
  uint64_t first_index_ = 0;
  Real *packed_, *masks_;
  FewRowsScratch* few_rows_;
  const Real* mask_of_row_[kBlockQueries];
  const char* shared_mask_ = nullptr;  // what `masks_` holds, where every query has the same
  Span of_shared_mask_;
  cpu::Progress progress_;
};

// Turns scores into weights, and returns their total. They fill whole vectors, and `largest` has met them all.
Real weigh_scores(Real* scores, Span seen, Largest<Vector> largest);

bool all_finite(const Real* values, int64_t rows, int64_t pitch, int64_t columns);

// Continues the chains of `sums` as a tile would, but leaves out the terms of weight 0. Only values that are not finite
// make that differ.
void chain_carefully(const Matrix& weights, int64_t rows, int64_t depth, const Real* panel, int64_t columns,
                     const Matrix& sums);

}  // namespace pkc::PKC_TARGET
