// Sums, means and norms along one axis. Several axes are taken in turn: each call leaves its rows' bins for the next to
// merge, which is exact.
#pragma once
#include "shapes/binned_sum.h"
#include "shapes/row.h"

namespace pkc::PKC_TARGET {

template <class C, bool Squares>
struct BinnedOp : RowOp {
  struct Operands {
    Input x;
    RowResult y;
    RowOutput bins;    // kBinnedWords for each row
    RowInput earlier;  // any number of such bins, to be merged with the row's own
  };

  template <class V>
  using Sum = BinnedSum<V, Squares>;
  template <class V>
  struct Terms : RowPass<1, Sum<V>> {
    PKC_INLINE auto operator()(auto x) const { return x; }
  };
  template <class V>
  using Passes = Tuple<Terms<V>>;
  template <class V>
  using Given = Sum<V>;
  template <class V>
  using PerRow = Sum<V>;

  PKC_INLINE bool is_bare(const Operands& all) const { return !all.bins.present() && !all.earlier.present(); }

  PKC_INLINE Sum<C> given(const Operands& row) const {
    Sum<C> sum;
    for (int64_t word = 0; word < row.earlier.length; word += kBinnedWords) {
      sum.merge(fetch<Sum<C>>(row.earlier.at(word)));
      sum.settle(0);
    }
    return sum;
  }

  template <class V>
  PKC_INLINE Sum<V> finish(Sum<V> earlier, Sum<V> own) const {
    if (!has_earlier) return own;
    own.merge(earlier);
    own.settle(0);
    return own;
  }

  PKC_INLINE void amend(const Operands& row, Sum<C> sum, int64_t, int64_t) const {
    if (row.bins.present()) put(row.bins.start, sum);
  }

  PKC_INLINE void prepare(const Operands& all) { has_earlier = all.earlier.present(); }

  bool has_earlier = false;
};

template <class C>
struct DividedSum : BinnedOp<C, false> {
  using Params = double;  // the divisor: 1, or the number of terms
  static constexpr bool kIsPlainSum = true;

  double count;
  Compensated<C> divisor;

  explicit DividedSum(double count) : count(count), divisor{C(count), C(count - double(C(count)))} {}

  template <class V>
  PKC_INLINE V results(const BinnedSum<V, false>& sum) const {
    const Compensated<V> total = sum.total();
    if (divisor.high == 1) return sum.unscaled(total.high);
    const V estimate = total.high / divisor.high;
    const V residual = fma(estimate, V(-divisor.high), total.high) + fma(estimate, V(-divisor.low), total.low);
    return sum.unscaled(estimate + residual / divisor.high);
  }
};

template <class C>
struct Norm : BinnedOp<C, true> {
  template <class V>
  PKC_INLINE V results(const BinnedSum<V, true>& squares) const {
    const Compensated<V> total = squares.total();
    const V root = sqrt(total.high);
    const V residual = fma(-root, root, total.high) + total.low;
    return squares.unscaled(select(root == 0, root, root + residual / (root + root)));
  }
};

}  // namespace pkc::PKC_TARGET
