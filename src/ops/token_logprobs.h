// The log-probabilities of chosen tokens, and a row's entropy.
#pragma once
#include "math/sort.h"
#include "ops/common/labelled.h"

namespace pkc::PKC_TARGET {

struct LogprobParams {
  Classes classes;
  double softcap;      // 0 for none
  double temperature;  // 0 for none, and 1 where each row has its own
  double dentropy;     // where that operand is absent
};

// The entropy is log_sum + sum(p * (first - x)). That sum's terms e^-d * d are at most 1 / e, where d is the depth
// below the runner-up, so they share the exponentials' scale.
template <class V>
struct EntropySums : RowPass<1, IntegerSum<V>, IntegerSum<V>> {
  Exponentials<V> exponential;

  PKC_INLINE explicit EntropySums(Leaders<V> top) : exponential(top) {}

  template <class W>
  PKC_INLINE auto operator()(W x) const {
    const Term<W> e = exponential(x);
    return tuple(e, Term<W>{e.mantissa * (exponential.depth_of(x) * kSumRange), e.power});
  }
  static PKC_INLINE int meaningful(Leaders<V> top) { return is_finite(top.first) ? 2 : 0; }
};

// The mean of first - x under the row's distribution.
template <class V>
PKC_INLINE V mean_distance(const Normaliser<V>& norm, Limbs<V> depths) {
  return norm.times_miss(norm.gap + value_of(depths).high / max(norm.others, V(1)));
}

template <class C>
struct LogprobOp : LabelledOp<C> {
  using Params = LogprobParams;
  struct Arrays {
    Input logits;
    RowInput labels;
    RowOutput logprobs;
    RowInput own_transform;  // a temperature
  };

  explicit LogprobOp(Params params) : LabelledOp<C>(params.classes, params.softcap, params.temperature) {}

  // One that went unchecked makes its row NaN.
  PKC_INLINE void take_transform(const Values& temperature) {
    const C divisor = read<C>(temperature);
    this->transform.set_temperature(divisor > 0 && is_finite(divisor) ? divisor : Format<C>::kNan);
  }

  PKC_INLINE bool all_ignored(const Values& labels) const {
    for (int64_t k = 0; k < labels.length; ++k)
      if (read_integer(labels, k) != this->classes.ignored) return false;
    return true;
  }

  PKC_INLINE void write_logprobs(const auto& row, LogProbability<C> log_p) const {
    for (int64_t k = 0; k < row.labels.length; ++k) {
      const int64_t label = read_integer(row.labels, k);
      const C picked = this->picked(row, k, label, this->raw_logit(row.logits, label));
      write<C>(row.logprobs, k, label == this->classes.ignored ? 0 : log_p(picked) + 0);
    }
  }
};

template <class C>
struct TokenLogprobs : LogprobOp<C> {
  using LogprobOp<C>::LogprobOp;
  struct Operands : LogprobOp<C>::Arrays, ShardOperands {};
  template <class V>
  using Passes = SoftmaxPasses<V>;

  PKC_INLINE bool skips(const Operands& row) const { return this->all_ignored(row.labels); }

  template <class V>
  PKC_INLINE LogProbability<V> finish(Leaders<V> top, Limbs<V> exponentials) const {
    return {top.first, Normaliser<V>(top, exponentials).log_sum};
  }

  PKC_INLINE void amend(const Operands& row, const LogProbability<C>& log_p, int64_t, int64_t) const {
    this->write_logprobs(row, log_p);
  }

  PKC_INLINE bool is_plain(const Operands& row) const { return this->picks_plainly(row); }
  PKC_INLINE auto plain_amendment(const auto& log_p, auto picked) const { return log_p(picked) + 0; }
};

template <class C>
struct TokenLogprobsEntropy : LogprobOp<C> {
  using LogprobOp<C>::LogprobOp;
  struct Operands : LogprobOp<C>::Arrays, ShardOperands {
    RowResult entropy;
  };
  template <class V>
  using Passes = Tuple<TwoLargest<V>, EntropySums<V>>;
  template <class V>
  struct PerRow {
    LogProbability<V> log_p;
    V entropy;
  };

  template <class V>
  PKC_INLINE PerRow<V> finish(Leaders<V> top, Limbs<V> exponentials, Limbs<V> depths) const {
    const Normaliser<V> norm(top, exponentials);
    return {{top.first, norm.log_sum}, norm.log_sum + mean_distance(norm, depths)};
  }

  PKC_INLINE auto results(const auto& row) const { return row.entropy; }

  PKC_INLINE void amend(const Operands& row, const PerRow<C>& done, int64_t, int64_t) const {
    this->write_logprobs(row, done.log_p);
  }
};

// With g the gradients of a row's log-probabilities and h that of its entropy, a logit's gradient is
// p * (h * (first - x - mean_distance) - sum(g)), plus the g of each label that names it.
template <class C>
struct TokenLogprobsBackward : LogprobOp<C> {
  using LogprobOp<C>::classes;
  struct Operands {
    Input logits;
    Output dlogits;
    RowInput labels, dlogprobs, dentropy, own_transform;
    RowOutput keys;  // scratch memory, with a word for each label where a row has several
  };
  template <class V>
  using Passes = Tuple<TwoLargest<V>, EntropySums<V>>;
  template <class V>
  struct Given {
    V g, h;
  };
  template <class V>
  struct PerRow {
    V anchor, slope, intercept, drop;  // the factor of a lifted exponential is a line in the logit's depth
    V leader, at_leader;
  };

  C every_dentropy;

  explicit TokenLogprobsBackward(LogprobParams params) : LogprobOp<C>(params), every_dentropy(C(params.dentropy)) {}

  // Autograd passes zeros for an entropy that was not used, or was masked in this row.
  PKC_INLINE bool skips(const Operands& row) const { return h_of(row) == 0 && this->all_ignored(row.labels); }

  PKC_INLINE Given<C> given(const Operands& row) const { return {sum_of_g(row, classes.ignored), h_of(row)}; }

  template <class V>
  PKC_INLINE PerRow<V> finish(Given<V> given, Leaders<V> top, Limbs<V> exponentials, Limbs<V> depths) const {
    const Normaliser<V> norm(top, exponentials);
    const V shift = -(given.h * mean_distance(norm, depths));
    const Headroom<V> room(abs(given.g) + abs(given.h));
    const V slope = given.h * room.shrink / norm.sum * kRange<V>;
    const V intercept = (shift - given.g) * room.shrink / norm.sum;
    const V at_leader = norm.times_miss(given.g) + shift / norm.sum;
    return {anchor_of(top.first), slope, intercept, room.drop, norm.clear_leader(), at_leader};
  }

  template <class V, class W>
  PKC_INLINE W map(const PerRow<V>& row, W x) const {
    const W factor = fma(depth<kRange<W>>(x, W(row.anchor)), W(row.slope), W(row.intercept));
    return fma(lifted_exp(x, row.anchor) * factor, W(row.drop), W(0));
  }

  // Reads the logits after `map` has run, so they must not be the output.
  PKC_INLINE void amend(const Operands& row, const PerRow<C>& done, int64_t begin, int64_t end) const {
    const auto column_of = [&](int64_t k) { return this->column_of(row.logits, read_integer(row.labels, k)); };
    const uint64_t picks = uint64_t(row.labels.length);
    if (picks == 1) {
      const int64_t column = column_of(0);
      if (begin <= column && column < end) amend_column(row, done, column, g_of(row, 0).high + 0);
      return;
    }
    // Sorting by column and then by k brings each column's labels together, in their order. Threads that amend other
    // columns of the row use other parts of the scratch memory.
    uint64_t* keys = reinterpret_cast<uint64_t*>(row.keys.start);
    for (uint64_t k = 0; begin > 0 && k < picks; ++k) keys += uint64_t(column_of(k)) < uint64_t(begin);
    int64_t count = 0;
    for (uint64_t k = 0; k < picks; ++k) {
      const int64_t column = column_of(k);
      if (begin <= column && column < end) keys[count++] = column * picks + k;
    }
    sort_keys(keys, count);
    for (int64_t i = 0; i < count;) {
      const uint64_t column = keys[i] / picks;
      const uint64_t first_key = column * picks;
      Compensated<C> sum{0, 0};
      for (; i < count && keys[i] - first_key < picks; ++i) sum = sum + g_of(row, keys[i] - first_key);
      amend_column(row, done, column, sum.high);
    }
  }

 private:
  PKC_INLINE C h_of(const Operands& row) const {
    return (row.dentropy.present() ? read<C>(row.dentropy) : every_dentropy) * this->transform.lift;
  }

  // The k-th label's g, as a term of a sum.
  PKC_INLINE Compensated<C> g_of(const Operands& row, int64_t k) const {
    return {read<C>(row.dlogprobs, k) * this->transform.lift, 0};
  }

  // Over the labels that are neither ignored nor `left_out`, in their order.
  PKC_INLINE C sum_of_g(const Operands& row, int64_t left_out) const {
    Compensated<C> sum{0, 0};
    for (int64_t k = 0; k < row.labels.length; ++k) {
      const int64_t label = read_integer(row.labels, k);
      if (label == classes.ignored || label == left_out) continue;
      sum = sum + (classes.has(label) ? g_of(row, k) : Compensated<C>{Format<C>::kNan, 0});
    }
    return sum.high;
  }

  // `own` is the sum of g over the labels that name this column.
  PKC_INLINE void amend_column(const Operands& row, const PerRow<C>& done, int64_t column, C own) const {
    const C raw = read<C>(row.logits, column);
    const C x = this->logit(raw);
    // At a clear leader, g - p sum(g) is found as (1 - p) sum(g) less the other labels' g.
    const C gradient = x == done.leader ? done.at_leader - sum_of_g(row, column) : map(done, x) + own;
    write(row.dlogits, column, this->raw_gradient(gradient, raw));
  }
};

}  // namespace pkc::PKC_TARGET
