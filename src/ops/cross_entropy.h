// A row's loss is  weight * -log p[target]  +  sum(q * -log p)  +  z_loss * logsumexp^2.
// The three ops differ in how they find the middle part, the mass q that is spread over the classes.
#pragma once
#include "math/divisor.h"
#include "ops/labels.h"

namespace pkc::PKC_TARGET {

template <class C>
struct Loss : LabelledOp<C> {
  static constexpr bool kHasHead = true, kRecords = true, kRecordsValue = true, kMaps = true;

  // Every term of a row's loss has one of these four as a factor, so they carry the divisor's scale.
  C kept, share, smoothing, z_loss;  // 1 - smoothing, and each class's share of the smoothing
  C divisor = 1, upstream = 1;
  bool wants_gradient, has_divisor = true, is_scaled = false;
  bool may_be_heavy;  // whether a row's weight and mass can add up to more than 1

  explicit Loss(const Call& call)
      : LabelledOp<C>(call),
        kept(C(1 - call.options.smoothing)),
        share(C(call.options.smoothing / double(call.options.classes))),
        smoothing(C(call.options.smoothing)),
        z_loss(C(call.options.z_loss)),
        wants_gradient(call.has(kOut)),
        may_be_heavy(call.options.weights || call.has(kSecond)) {}

  PKC_INLINE void prepare(const Call& call) {
    const Divisor<C> given(call.options);
    divisor = C(given.value);
    has_divisor = given.value != 0;
    is_scaled = given.scale != 1;
    kept *= given.scale;
    share *= given.scale;
    smoothing *= given.scale;
    z_loss *= given.scale;
    if (wants_gradient) upstream = read<C>(call.options.upstream);
  }

  template <class Row>
  PKC_INLINE Head<C> head(const Call& call, const Row& row) const {
    Head<C> head;
    head.given.upstream = call.has(kUpstream) ? read_at<C>(call, row, kUpstream) : upstream;
    if (!call.has(kLabels)) return head;
    const int64_t label = this->label(call, row, 0);
    head.skip = label == call.options.ignore_index;
    if (head.skip) return head;
    head.target = this->column_of(call, label);
    head.raw_picked = this->raw_logit(call, row, head.target);
    head.given.picked = this->picked(call, row, 0, label, head.raw_picked);
    head.given.weight = is_class(call.options, label) ? kept * class_weight<C>(call.options, label) : Format<C>::kNan;
    return head;
  }

  // `mass` is sum(q), and `distance` is sum(q * (first - x)).
  template <class V>
  PKC_INLINE Finish<V> combine(const Found<V>& found, Given<V> given, V mass, V distance) const {
    const Normaliser<V> norm(found);
    const V first = found.leaders.first, logsumexp = first + norm.log_sum;
    // A class of weight 0 adds nothing, even where its logit is -inf.
    const V lead = select(given.weight == 0, V(0), given.picked - first);
    Finish<V> row;
    row.value = fma(given.weight, norm.log_sum - lead, fma(norm.log_sum, mass, distance));
    if (may_be_heavy) {
      // A subnormal log_sum has few digits, and a weight above 16 would magnify their rounding past the bound. There
      // log_sum equals `rest`, whose lifted form has them all.
      const V heft = given.weight + mass;
      const V exact = unlift(norm.lifted_rest, heft, fma(given.weight, -lead, distance));
      const V if_heavy = select(V(16) < abs(heft), exact, row.value);
      row.value = select(norm.log_sum < kPowerOfTwo<V, 1 - Format<V>::kBias>, if_heavy, row.value);
    }
    if (z_loss != 0)
      row.value = fma(logsumexp * z_loss, logsumexp, row.value), mass = fma(logsumexp, V(2 * z_loss), mass);
    row.value = row.value + 0;
    if (!wants_gradient) return row;

    const V g = has_divisor ? given.upstream / divisor : V(0);
    row.set_surplus(found, norm, g, given.weight + mass);
    const V lifted = lifted_exp(given.picked, row.anchor), pull = -(g * given.weight);
    const V miss = fma(lifted / norm.sum, V(-kPowerOfTwo<V, -kLift<V>>), V(1));
    const V own = select(given.picked == first, norm.times_miss(pull), pull * miss);
    row.at_target = unlift(lifted, g * mass / norm.sum, own);
    return row;
  }

  template <class Row>
  PKC_INLINE void record(const Call& call, const Row& row, const Head<C>& head, const Finish<C>& done) const {
    if (call.has(kSecondOut)) write_at<C>(call, row, kSecondOut, 0, head.skip ? 0 : done.value);
  }

  template <class Row>
  PKC_INLINE void amend(const Call& call, const Row& row, const Head<C>& head, const Finish<C>& done, int64_t begin,
                        int64_t end) const {
    if (head.target < begin || head.target >= end) return;
    C gradient = done.at_target;
    if (smoothing != 0)
      gradient -= done.upstream * (share * class_weight<C>(call.options, head.target + call.options.first_class));
    write_at(call, row, kOut, head.target, this->raw_gradient(gradient, head.raw_picked));
  }
};

// Class indices with no smoothing: q is 0.
template <class C>
struct IndexLoss : Loss<C> {
  using Loss<C>::Loss;

  template <class V>
  PKC_INLINE Finish<V> finish(const Found<V>& found, Given<V> given) const {
    return this->combine(found, given, V(0), V(0));
  }

  template <class V, class W>
  PKC_INLINE W map(const Finish<V>& row, Inputs<W> in) const {
    return row.probability_times(in.x, W(0));
  }
};

// Class indices with smoothing and no weights: q is the same for every class.
template <class C>
struct SmoothedLoss : Loss<C> {
  using Loss<C>::Loss;
  using Reduction = SmoothedLoss;
  static constexpr int kSums = 2;
  static constexpr bool kHasMagnitude = true;

  // The largest logit sizes the terms first - x, which saves a pass. Where it is far larger than they are, they are
  // whole multiples of its last place, and so are summed exactly.
  template <class W>
  PKC_INLINE W magnitude(Inputs<W> in) const {
    return abs(in.x);
  }

  template <class V, class W>
  PKC_INLINE void terms(const Anchors<V>& anchors, Inputs<W> in, Term<W>* out) const {
    const TermScale<V>& scale = anchors.by_peak;
    out[0] = anchors.exp_term(in.x),
    out[1] = {fma(in.x, W(-scale.first), W(anchors.first * scale.first)), scale.second};
  }

  template <class V>
  PKC_INLINE Finish<V> finish(const Found<V>& found, Given<V> given) const {
    const V peak = found.leaders.peak,
            distance = found.anchors().by_peak.undo(value_of(found.sum[1]).high * this->share);
    return this->combine(found, given, V(this->smoothing), select(is_finite(peak), distance, peak));
  }

  template <class V, class W>
  PKC_INLINE W map(const Finish<V>& row, Inputs<W> in) const {
    return row.probability_times(in.x, W(row.upstream * -this->share));
  }
};

// A distribution in `second`, class weights in `third`, or both. A `second` that is absent reads as 0.
template <class C>
struct SoftLoss : Loss<C> {
  using Reduction = SoftLoss;
  static constexpr int kInputs = 3, kSums = 3;
  static constexpr bool kHasMagnitude = true, kHasPeaks = true;

  bool weighted;

  explicit SoftLoss(const Call& call) : Loss<C>(call), weighted(call.has(kThird)) {}

  template <class W>
  PKC_INLINE W mass(Inputs<W> in) const {
    const W q = this->smoothing != 0 || this->is_scaled ? fma(in.second, W(this->kept), W(this->share)) : in.second;
    return weighted ? q * in.third : q;
  }

  template <class W>
  PKC_INLINE W magnitude(Inputs<W> in) const {
    return abs(mass(in));
  }

  template <class V, class W>
  PKC_INLINE W sized_term(const Anchors<V>& anchors, Inputs<W> in) const {
    const W q = mass(in);
    return select(q == 0, W(0), q * (anchors.first - in.x));
  }

  template <class V, class W>
  PKC_INLINE void terms(const Anchors<V>& anchors, Inputs<W> in, Term<W>* out) const {
    out[0] = anchors.exp_term(in.x);
    out[1] = anchors.by_peak.term(mass(in));
    out[2] = anchors.by_terms.term(sized_term(anchors, in));
  }

  template <class V>
  PKC_INLINE Finish<V> finish(const Found<V>& found, Given<V> given) const {
    const Anchors<V> anchors = found.anchors();
    const V total = anchors.by_peak.undo(value_of(found.sum[1]).high);
    const V distance = anchors.by_terms.undo(value_of(found.sum[2]).high);
    return this->combine(found, given, select(is_finite(found.leaders.peak), total, V(Format<V>::kNan)),
                         select(is_finite(found.peaks.size()), distance, found.peaks.above - found.peaks.below));
  }

  template <class V, class W>
  PKC_INLINE W map(const Finish<V>& row, Inputs<W> in) const {
    return row.surplus(in.x, mass(in));
  }
};

}  // namespace pkc::PKC_TARGET
