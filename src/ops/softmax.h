#pragma once
#include "shapes/row.h"

namespace pkc::PKC_TARGET {

template <class C>
struct Softmax : RowOp<C> {
  using RowOp<C>::RowOp;
  static constexpr bool kMaps = true;

  template <class V>
  PKC_INLINE Finish<V> finish(const Found<V>& found, Given<V>) const {
    Finish<V> row;
    row.anchor = found.anchors().first_in_units, row.factor = kPowerOfTwo<V, -kLift<V>> / Normaliser<V>(found).sum;
    return row;
  }

  template <class V, class W>
  PKC_INLINE W map(const Finish<V>& row, Inputs<W> in) const {
    return lifted_exp(in.x, row.anchor) * row.factor;
  }
};

// p (dy - sum(p dy)), where p is softmax(x). `second` is dy.
template <class C>
struct SoftmaxBackward : RowOp<C> {
  using RowOp<C>::RowOp;
  using Reduction = SoftmaxBackward;
  static constexpr int kInputs = 2, kSums = 2;
  static constexpr bool kHasMagnitude = true, kHasPeaks = true, kMaps = true;

  template <class W>
  PKC_INLINE W magnitude(Inputs<W> in) const {
    return abs(in.second);
  }

  // The exponential's power of two is near enough to size the term.
  template <class V, class W>
  PKC_INLINE W sized_term(const Anchors<V>& anchors, Inputs<W> in) const {
    const W below = depth<kRange<W>>(in.x, W(anchors.first_in_units));
    return exp_at_depth<kRange<W>, kLift<W>>(below).power * (in.second * anchors.shrink);
  }

  template <class V, class W>
  PKC_INLINE void terms(const Anchors<V>& anchors, Inputs<W> in, Term<W>* out) const {
    out[0] = anchors.exp_term(in.x);
    out[1] = anchors.by_terms.term(lifted_exp(in.x, anchors.first_in_units) * (in.second * anchors.shrink));
  }

  template <class V>
  PKC_INLINE Finish<V> finish(const Found<V>& found, Given<V>) const {
    const Anchors<V> anchors = found.anchors();
    const V sum = Normaliser<V>(found).sum;
    const V mean = anchors.by_terms.undo(value_of(found.sum[1]).high / sum) * kPowerOfTwo<V, -kLift<V>>;
    const auto room = Headroom<V>::for_size(found.leaders.peak);
    Finish<V> row;
    row.anchor = anchors.first_in_units, row.factor = 1 / sum, row.shrink = room.shrink, row.drop = room.drop;
    row.centre = select(is_finite(found.leaders.peak), mean, V(Format<V>::kNan));
    return row;
  }

  template <class V, class W>
  PKC_INLINE W map(const Finish<V>& row, Inputs<W> in) const {
    const W deviation = fma(in.second, W(row.shrink), W(-row.centre));
    return fma(lifted_exp(in.x, row.anchor) * deviation * row.factor, W(row.drop), W(0));
  }
};

}  // namespace pkc::PKC_TARGET
