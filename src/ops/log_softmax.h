#pragma once
#include "shapes/row.h"

namespace pkc::PKC_TARGET {

template <class C>
struct LogSoftmax : RowOp<C> {
  using RowOp<C>::RowOp;
  static constexpr bool kMaps = true;

  template <class V>
  PKC_INLINE Finish<V> finish(const Found<V>& found, Given<V>) const {
    Finish<V> row;
    row.first = found.leaders.first, row.log_sum = Normaliser<V>(found).log_sum;
    return row;
  }

  template <class V, class W>
  PKC_INLINE W map(const Finish<V>& row, Inputs<W> in) const {
    return (in.x - row.first) - row.log_sum;
  }
};

// dy - softmax(x) * sum(dy). `second` is dy.
template <class C>
struct LogSoftmaxBackward : RowOp<C> {
  using RowOp<C>::RowOp;
  using Reduction = LogSoftmaxBackward;
  static constexpr int kInputs = 2, kSums = 2;
  static constexpr bool kHasMagnitude = true, kMaps = true;

  template <class W>
  PKC_INLINE W magnitude(Inputs<W> in) const {
    return abs(in.second);
  }

  template <class V, class W>
  PKC_INLINE void terms(const Anchors<V>& anchors, Inputs<W> in, Term<W>* out) const {
    out[0] = anchors.exp_term(in.x), out[1] = anchors.by_peak.term(in.second);
  }

  template <class V>
  PKC_INLINE Finish<V> finish(const Found<V>& found, Given<V>) const {
    const V total = found.anchors().by_peak.undo(value_of(found.sum[1]).high);
    Finish<V> row;
    row.set_surplus(found, Normaliser<V>(found), V(-1),
                    select(is_finite(found.leaders.peak), total, V(Format<V>::kNan)));
    return row;
  }

  template <class V, class W>
  PKC_INLINE W map(const Finish<V>& row, Inputs<W> in) const {
    return row.surplus(in.x, in.second);
  }
};

}  // namespace pkc::PKC_TARGET
