#pragma once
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
    return norm.times_miss(norm.gap + value_of(found.sum[1]).high / at_least(norm.others, V(1)));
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

  // The sum of g over the unignored labels for which `wanted` holds, in their order.
  template <class Row, class Wanted>
  PKC_INLINE C upstream_sum(const Call& call, const Row& row, Wanted wanted) const {
    Compensated<C> sum{0, 0};
    for (int64_t k = 0; k < call.options.picks; ++k) {
      const int64_t label = this->label(call, row, k);
      if (label == call.options.ignore_index || !wanted(label)) continue;
      sum = sum +
            Compensated<C>{is_class(call.options, label) ? read_at<C>(call, row, kUpstream, k) : Format<C>::kNan, 0};
    }
    return sum.high;
  }

  template <class Row>
  PKC_INLINE Head<C> head(const Call& call, const Row& row) const {
    Head<C> head;
    head.skip = !call.has(kEntropyUpstream) && this->all_ignored(call, row);
    head.given.upstream = upstream_sum(call, row, [](int64_t) { return true; });
    if (call.has(kEntropyUpstream)) head.given.entropy_upstream = read_at<C>(call, row, kEntropyUpstream);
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
    for (int64_t k = 0; k < call.options.picks; ++k) {
      const int64_t label = this->label(call, row, k), column = this->column_of(call, label);
      if (column < begin || column >= end) continue;
      const C raw = this->raw_logit(call, row, column), x = this->logit(raw);
      // At a leader with p above a half, g - p sum(g) is found as (1 - p) sum(g) less the other labels' g.
      const bool leads = x == done.leader;
      const C sum = upstream_sum(call, row, [=](int64_t other) { return (other == label) != leads; });
      const C gradient = leads ? done.at_leader - sum : map(done, Inputs<C>{x}) + sum;
      write_at(call, row, kOut, column, this->raw_gradient(gradient, raw));
    }
  }
};

}  // namespace pkc::PKC_TARGET
