#pragma once
#include "math/sort.h"
#include "ops/labels.h"

namespace pkc::PKC_TARGET {

template <class C>
struct TokenLogprobs : LabelledOp<C> {
  using LabelledOp<C>::LabelledOp;
  static constexpr bool kHasHead = true, kRecords = true;

  template <class Row>
  static PKC_INLINE bool all_ignored(const Call& call, const Row& row) {
    for (int64_t k = 0; k < call.options.picks; ++k)
      if (LabelledOp<C>::label(call, row, k) != call.options.ignore_index) return false;
    return true;
  }

  template <class Row>
  PKC_INLINE Head<C> head(const Call& call, const Row& row) const {
    Head<C> head;
    head.skip = all_ignored(call, row);
    return head;
  }

  template <class V>
  PKC_INLINE Finish<V> finish(const Found<V>& found, Given<V>) const {
    Finish<V> row;
    row.first = found.leaders.first, row.log_sum = Normaliser<V>(found).log_sum;
    return row;
  }

  template <class Row>
  PKC_INLINE void record(const Call& call, const Row& row, const Head<C>&, const Finish<C>& done) const {
    for (int64_t k = 0; k < call.options.picks; ++k) {
      const int64_t label = this->label(call, row, k);
      const C picked = this->picked(call, row, k, label, this->raw_logit(call, row, this->column_of(call, label)));
      write_at<C>(call, row, kSecondOut, k,
                  label == call.options.ignore_index ? 0 : (picked - done.first) - done.log_sum + 0);
    }
  }
};

// The entropy is log_sum + sum(p * (first - x)). That sum's terms e^-d * d are at most 1 / e, where d is the depth
// below the runner-up, so they share the exponentials' scale.
template <class C>
struct TokenLogprobsEntropy : TokenLogprobs<C> {
  using TokenLogprobs<C>::TokenLogprobs;
  using Reduction = TokenLogprobsEntropy;
  static constexpr int kSums = 2;

  template <class Row>
  PKC_INLINE Head<C> head(const Call&, const Row&) const {
    return {};
  }

  template <class V, class W>
  PKC_INLINE void terms(const Anchors<V>& anchors, Inputs<W> in, Term<W>* out) const {
    out[0] = anchors.exp_term(in.x);
    out[1] = {out[0].mantissa * (anchors.depth_of(in.x) * kSumRange), out[0].power};
  }

  // The mean of first - x under the row's distribution.
  template <class V>
  static PKC_INLINE V mean_distance(const Found<V>& found, const Normaliser<V>& norm) {
    return norm.times_miss(norm.gap + value_of(found.sum[1]).high / max(norm.others, V(1)));
  }

  template <class V>
  PKC_INLINE Finish<V> finish(const Found<V>& found, Given<V>) const {
    const Normaliser<V> norm(found);
    Finish<V> row;
    row.first = found.leaders.first, row.log_sum = norm.log_sum, row.value = norm.log_sum + mean_distance(found, norm);
    return row;
  }

  template <class Row>
  PKC_INLINE void record(const Call& call, const Row& row, const Head<C>& head, const Finish<C>& done) const {
    TokenLogprobs<C>::record(call, row, head, done);
    write_at(call, row, kEntropy, 0, done.value);
  }
};

// With g the gradients of a row's log-probabilities and h that of its entropy, a logit's gradient is
// p * (h * (first - x - mean_distance) - sum(g)), plus the g of each label that names it.
template <class C>
struct TokenLogprobsBackward : TokenLogprobsEntropy<C> {
  using TokenLogprobsEntropy<C>::TokenLogprobsEntropy;
  static constexpr bool kRecords = false, kMaps = true;

  // The k-th label's g, as a term of a sum.
  template <class Row>
  PKC_INLINE Compensated<C> upstream_of(const Call& call, const Row& row, int64_t k) const {
    return {read_at<C>(call, row, kUpstream, k) * this->transform.lift, 0};
  }

  // The sum of g over the labels that are neither ignored nor `left_out`, in their order.
  template <class Row>
  PKC_INLINE C upstream_sum(const Call& call, const Row& row, int64_t left_out) const {
    Compensated<C> sum{0, 0};
    for (int64_t k = 0; k < call.options.picks; ++k) {
      const int64_t label = this->label(call, row, k);
      if (label == call.options.ignore_index || label == left_out) continue;
      sum = sum + (is_class(call.options, label) ? upstream_of(call, row, k) : Compensated<C>{Format<C>::kNan, 0});
    }
    return sum.high;
  }

  template <class Row>
  PKC_INLINE Head<C> head(const Call& call, const Row& row) const {
    Head<C> head;
    head.given.upstream = upstream_sum(call, row, call.options.ignore_index);
    if (call.has(kEntropyUpstream))
      head.given.entropy_upstream = read_at<C>(call, row, kEntropyUpstream) * this->transform.lift;
    // Autograd passes zeros for an entropy that was not used, or was masked in this row.
    head.skip = head.given.entropy_upstream == 0 && this->all_ignored(call, row);
    return head;
  }

  template <class V>
  PKC_INLINE Finish<V> finish(const Found<V>& found, Given<V> given) const {
    const Normaliser<V> norm(found);
    const V h = given.entropy_upstream, shift = -(h * this->mean_distance(found, norm));
    const auto room = Headroom<V>::for_size(abs(given.upstream) + abs(h));
    Finish<V> row;
    row.first = found.leaders.first, row.anchor = found.anchors().first_in_units, row.drop = room.drop;
    row.factor = h * room.shrink / norm.sum * kRange<V>, row.centre = (shift - given.upstream) * room.shrink / norm.sum;
    row.leader = select(norm.sum < 2, row.first, V(Format<V>::kNan));
    row.at_leader = norm.times_miss(given.upstream) + shift / norm.sum;
    return row;
  }

  template <class V, class W>
  PKC_INLINE W map(const Finish<V>& row, Inputs<W> in) const {
    const W slope = fma(depth<kRange<W>>(in.x, W(row.anchor)), W(row.factor), W(row.centre));
    return fma(lifted_exp(in.x, row.anchor) * slope, W(row.drop), W(0));
  }

  // Reads the logits after `map` has run, so they must not be the output.
  template <class Row>
  PKC_INLINE void amend(const Call& call, const Row& row, const Head<C>&, const Finish<C>& done, int64_t begin,
                        int64_t end) const {
    if (call.options.picks == 1) {
      const int64_t column = this->column_of(call, this->label(call, row, 0));
      if (begin <= column && column < end) amend_column(call, row, done, column, upstream_of(call, row, 0).high + 0);
      return;
    }
    // Sorting by column and then by k brings each column's labels together, in their order. Threads that amend other
    // columns of the row use other parts of the scratch memory.
    const uint64_t picks = uint64_t(call.options.picks);
    uint64_t* keys = reinterpret_cast<uint64_t*>(row(kSortedPicks));
    for (uint64_t k = 0; begin > 0 && k < picks; ++k)
      keys += uint64_t(this->column_of(call, this->label(call, row, k))) < uint64_t(begin);
    int64_t count = 0;
    for (uint64_t k = 0; k < picks; ++k) {
      const int64_t column = this->column_of(call, this->label(call, row, k));
      if (begin <= column && column < end) keys[count++] = column * picks + k;
    }
    sort_keys(keys, count);
    for (int64_t i = 0; i < count;) {
      const uint64_t column = keys[i] / picks, first_key = column * picks;
      Compensated<C> sum{0, 0};
      for (; i < count && keys[i] - first_key < picks; ++i) sum = sum + upstream_of(call, row, keys[i] - first_key);
      amend_column(call, row, done, column, sum.high);
    }
  }

 private:
  // `own` is the sum of g over the labels that name this column.
  template <class Row>
  PKC_INLINE void amend_column(const Call& call, const Row& row, const Finish<C>& done, int64_t column, C own) const {
    const C raw = this->raw_logit(call, row, column), x = this->logit(raw);
    // At a leader with p above a half, g - p sum(g) is found as (1 - p) sum(g) less the other labels' g.
    const C gradient =
        x == done.leader ? done.at_leader - upstream_sum(call, row, column) : map(done, Inputs<C>{x}) + own;
    write_at(call, row, kOut, column, this->raw_gradient(gradient, raw));
  }
};

}  // namespace pkc::PKC_TARGET
