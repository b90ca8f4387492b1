// What a row op is. Every one reads its row in up to four passes:
//   1. leaders: the two largest logits, and the largest `magnitude` if the op has one;
//   2. peaks: the extremes of its `sized_term`, if it has one;
//   3. sums: the integer sums of its `terms`, scaled by what passes 1 and 2 found;
//   4. after `finish` has run once for the row, `map` writes the row's elements.
// No pass depends on the order of the columns, so a backend may split each as it likes.
#pragma once
#include "math/integer_sum.h"
#include "math/log.h"
#include "ops/softcap.h"

namespace pkc::PKC_TARGET {

template <class V>
struct Leaders {
  V first = -Format<V>::kInfinity;   // NaN if the row holds one
  V second = -Format<V>::kInfinity;  // the largest once one copy of `first` is set aside
  V peak = 0;
};

template <class C>
PKC_INLINE Leaders<C> join(Leaders<C> a, Leaders<C> b) {
  return {max_or_nan(a.first, b.first), max(min(a.first, b.first), max(a.second, b.second)),
          max_magnitude(a.peak, b.peak)};
}

// Both signs are kept, so that infinite terms can give the sum's sign.
template <class V>
struct Peaks {
  V above = 0, below = 0;

  PKC_INLINE void take(V term) { above = max(above, term), below = max(below, -term); }
  PKC_INLINE V size() const { return max(above, below); }
};

template <class V>
PKC_INLINE Peaks<V> join(Peaks<V> a, Peaks<V> b) {
  return {max(a.above, b.above), max(a.below, b.below)};
}

// Probabilities are carried times 2^kLift, which keeps subnormal ones normal and makes the one at kRange exactly 0.
template <class V>
constexpr int kRange = kIsFloat<V> ? 128 : 1024;
template <class V>
constexpr int kLift = kIsFloat<V> ? 58 : 454;
constexpr int kSumRange = 64;  // a term this far below the runner-up rounds to 0

// exp(x - first) * 2^kLift, where `anchor` is first / kRange.
template <class V, class U>
PKC_INLINE V lifted_exp(V x, U anchor) {
  const auto e = exp_at_depth<kRange<V>, kLift<V>>(depth<kRange<V>>(x, V(anchor)));
  return e.mantissa * e.power;
}

// Lets a lifted probability multiply numbers up to `size` without overflow: they are scaled by `shrink` first, and
// the product by `drop` last.
template <class V>
struct Headroom {
  V shrink, drop;

  static PKC_INLINE Headroom for_size(V size) {
    const auto small = abs(size) < kPowerOfTwo<V, kLift<V>>;
    const V unlift = kPowerOfTwo<V, -kLift<V>>;
    return {select(small, V(1), unlift), select(small, unlift, V(1))};
  }
};

// lifted * factor * 2^-kLift + addend
template <class V>
PKC_INLINE V unlift(V lifted, V factor, V addend) {
  const auto room = Headroom<V>::for_size(factor);
  return fma(lifted * (factor * room.shrink), room.drop, addend);
}

// What passes 2 and 3 need from the passes before them.
template <class V>
struct Anchors {
  V first, first_in_units, runner_up_in_units, shrink;
  TermScale<V> by_peak, by_terms;

  PKC_INLINE Anchors(Leaders<V> leaders, Peaks<V> peaks)
      : first(leaders.first),
        first_in_units(leaders.first * (Scalar<V>(1) / kRange<V>)),
        runner_up_in_units(select(leaders.second == -Format<V>::kInfinity, leaders.first, leaders.second) *
                           (Scalar<V>(1) / kSumRange)),
        shrink(Headroom<V>::for_size(leaders.peak).shrink),
        by_peak(TermScale<V>::for_peak(leaders.peak)),
        by_terms(TermScale<V>::for_peak(peaks.size())) {}

  // Anchoring on the runner-up keeps full relative accuracy in a confident row. The leader counts as 2^kTermBits.
  template <class W>
  PKC_INLINE W depth_of(W x) const {
    return depth<kSumRange>(x, W(runner_up_in_units));
  }
  template <class W>
  PKC_INLINE Term<W> exp_term(W x) const {
    return exp_at_depth<kSumRange, kTermBits<W>>(depth_of(x));
  }
};

constexpr int kMaxSums = 3;

// All that the passes found.
template <class V>
struct Found {
  Leaders<V> leaders;
  Peaks<V> peaks;
  Limbs<V> sum[kMaxSums];

  PKC_INLINE Anchors<V> anchors() const { return {leaders, peaks}; }
};

// With rest = the sum of exp(x - first) over all but the leader. All are NaN for a row with no finite leader.
template <class V>
struct Normaliser {
  V lifted_rest, sum, log_sum;  // rest * 2^kLift, 1 + rest, and its logarithm
  V gap, others;                // first - second, and the integer sum without the leader

  PKC_INLINE explicit Normaliser(const Found<V>& found) {
    const Leaders<V>& leaders = found.leaders;
    Limbs<V> limbs = found.sum[0];
    limbs.middle = limbs.middle - kPowerOfTwo<V, kTermBits<V> - kLimbBits<V>>;
    const auto total = value_of(limbs);

    const auto difference = two_sum(leaders.second, -leaders.first);
    gap = min(-difference.high, V(kFar<V>));
    const auto e = exp_of_pair<V>({-gap, select(gap < kFar<V>, difference.low, V(0))});
    const auto product = fast_two_sum(total.high, total.high * e.excess.high);
    const V product_low = product.low + fma(total.high, e.excess.low, fma(total.low, e.excess.high, total.low));
    const auto unscaled = fast_two_sum(product.high, product_low);

    const auto power = split_power(e.rounded);
    const V valid = select(is_finite(leaders.first), V(kPowerOfTwo<V, kLift<V> - kTermBits<V>>), V(Format<V>::kNan));
    const V near = power.near * valid, drop = kPowerOfTwo<V, -kLift<V>>;
    lifted_rest = unscaled.high * near * power.far;
    const Compensated<V> rest{lifted_rest * drop, unscaled.low * near * power.far * drop};
    const auto one_more = two_sum(V(1), rest.high);
    sum = one_more.high;
    log_sum = log1p(rest, one_more);
    others = total.high;
  }

  // factor * (1 - the leader's probability), which must not be found by subtracting.
  PKC_INLINE V times_miss(V factor) const { return unlift(lifted_rest, factor / sum, V(0)); }
};

// What an op reads for a row before its passes.
template <class V>
struct Given {
  V picked = 0, weight = 0, upstream = 0, entropy_upstream = 0;
};
template <class C>
struct Head {
  bool skip = false;    // the row is ignored: it is not read, and its results are 0
  int64_t target = -1;  // the column that `amend` corrects
  C raw_picked = 0;
  Given<C> given;
};

// What `finish` leaves for `map`, `record` and `amend`. Each op fills in what it uses.
template <class V>
struct Finish {
  V value = 0, first = 0, log_sum = 0;
  V anchor = 0, factor = 0, shrink = 0, drop = 0;
  V upstream = 0, centre = 0, leader = 0, at_leader = 0, at_target = 0;

  // Makes `probability_times` multiply by `coefficient`.
  PKC_INLINE void set_factor(const Found<V>& found, const Normaliser<V>& norm, V coefficient) {
    const auto room = Headroom<V>::for_size(coefficient);
    anchor = found.anchors().first_in_units, factor = coefficient * room.shrink / norm.sum, drop = room.drop;
  }
  template <class W>
  PKC_INLINE W probability_times(W x, W addend) const {
    return fma(lifted_exp(x, anchor) * factor, W(drop), addend);
  }

  // Prepares `surplus`, the gradient g (k p - q). For a leader with p above a half it is g (k - q) - g k (1 - p).
  PKC_INLINE void set_surplus(const Found<V>& found, const Normaliser<V>& norm, V g, V k) {
    set_factor(found, norm, g * k);
    upstream = g, centre = k, at_leader = norm.times_miss(-(g * k));
    leader = select(norm.sum < 2, found.leaders.first, V(Format<V>::kNan));
  }
  template <class W>
  PKC_INLINE W surplus(W x, W q) const {
    return select(x == leader, fma(centre - q, W(upstream), W(at_leader)), probability_times(x, q * -upstream));
  }
};

// The plainest reduction, and the defaults of every row op. `Row` gives the address of a row in any slot.
template <class C>
struct RowOp {
  using Reduction = RowOp;  // ops that name the same one share the code of their passes
  static constexpr int kInputs = 1, kSums = 1;
  static constexpr bool kHasMagnitude = false, kHasPeaks = false, kTransforms = false;
  static constexpr bool kHasHead = false, kRecords = false, kMaps = false;  // which of the steps below it has
  static constexpr bool kRecordsValue = false;  // `record` does no more than write `value`, or 0 for a skipped row

  explicit RowOp(const Call&) {}

  template <class V, class W>
  PKC_INLINE void terms(const Anchors<V>& anchors, Inputs<W> in, Term<W>* out) const {
    out[0] = anchors.exp_term(in.x);
  }

  // Reads the options that live on the device, once for many rows.
  PKC_INLINE void prepare(const Call&) {}

  template <class Row>
  PKC_INLINE Head<C> head(const Call&, const Row&) const {
    return {};
  }

  // Writes the row's own few results.
  template <class Row>
  PKC_INLINE void record(const Call&, const Row&, const Head<C>&, const Finish<C>&) const {}

  // Corrects single elements that `map` wrote to the columns from `begin` to `end`.
  template <class Row>
  PKC_INLINE void amend(const Call&, const Row&, const Head<C>&, const Finish<C>&, int64_t, int64_t) const {}

  // The logit of the row's k-th label, for the other shards.
  template <class Row>
  PKC_INLINE C shared_pick(const Call&, const Row&, int64_t) const {
    return 0;
  }
};

// Adds one element's terms. `settle` must follow within kTermsBetweenCarries elements.
template <class Op, class V>
PKC_INLINE void add_terms(const Op& op, const Anchors<V>& anchors, Inputs<V> in, Limbs<Bits<V>>* sums) {
  Term<V> terms[Op::kSums];
  op.terms(anchors, in, terms);
  PKC_UNROLL
  for (int k = 0; k < Op::kSums; ++k) {
    const Digits<V> digits(terms[k]);
    sums[k].middle = sums[k].middle + digits.middle, sums[k].low = sums[k].low + digits.low;
  }
}

// How many of its inputs an op needs in the first pass.
template <class Op>
constexpr int kLeaderInputs = Op::kHasMagnitude ? Op::kInputs : 1;

template <class C, class Row>
PKC_INLINE C read_at(const Call& call, const Row& row, int slot, int64_t column = 0) {
  return read<C>(row(slot) + column * call.operand[slot].step, call.operand[slot].type);
}
template <class C, class Row>
PKC_INLINE void write_at(const Call& call, const Row& row, int slot, int64_t column, C value) {
  write(row(slot) + column * call.operand[slot].step, call.operand[slot].type, value);
}

}  // namespace pkc::PKC_TARGET
