#pragma once
#include "shapes/row.h"

namespace pkc::PKC_TARGET {

template <class C>
struct Logsumexp : RowOp<C> {
  using RowOp<C>::RowOp;
  static constexpr bool kRecords = true, kRecordsValue = true;

  template <class V>
  PKC_INLINE Finish<V> finish(const Found<V>& found, Given<V>) const {
    const V first = found.leaders.first;
    Finish<V> row;
    row.value = select(is_finite(first), first + Normaliser<V>(found).log_sum, first);
    return row;
  }

  template <class Row>
  PKC_INLINE void record(const Call& call, const Row& row, const Head<C>&, const Finish<C>& done) const {
    write_at(call, row, kSecondOut, 0, done.value);
  }
};

// dy * softmax(x), with one dy a row.
template <class C>
struct LogsumexpBackward : RowOp<C> {
  using RowOp<C>::RowOp;
  static constexpr bool kHasHead = true, kMaps = true;

  template <class Row>
  PKC_INLINE Head<C> head(const Call& call, const Row& row) const {
    Head<C> head;
    head.given.upstream = call.has(kUpstream) ? read_at<C>(call, row, kUpstream) : C(call.options.upstream.value);
    return head;
  }

  template <class V>
  PKC_INLINE Finish<V> finish(const Found<V>& found, Given<V> given) const {
    Finish<V> row;
    row.set_factor(found, Normaliser<V>(found), given.upstream);
    return row;
  }

  template <class V, class W>
  PKC_INLINE W map(const Finish<V>& row, Inputs<W> in) const {
    return row.probability_times(in.x, W(0));
  }
};

}  // namespace pkc::PKC_TARGET
