// A row's loss is  weight * -log p[target]  +  sum(q * -log p)  +  z_loss * logsumexp^2.
// Three ops differ in how they find the middle part, the mass q that is spread over the classes.
// Two more add up the rows' losses, and the weights that a mean divides by.
#pragma once
#include "ops/common/labelled.h"
#include "shapes/total.h"

namespace pkc::PKC_TARGET {

struct LossParams {
  Classes classes;
  double smoothing, z_loss, softcap;  // each 0 where unused
  double dloss, divisor;              // where those operands are absent
};

struct LossOperands {
  Output dlogits;
  RowResult losses;
  RowInput labels, dloss;
  Constant weights, divisor;  // the weights are the whole row's
};

struct StatisticsOperands {
  RowOutput saved;
  RowInput recalled;
};

template <class C>
PKC_INLINE C class_weight(const Values& weights, int64_t label) {
  return weights.present() ? read<C>(weights, label) : 1;
}

template <class C>
struct Loss : LabelledOp<C> {
  struct Logits {
    Input logits;
  };
  struct Operands : Logits, LossOperands, ShardOperands, StatisticsOperands {};
  using Params = LossParams;
  template <class V>
  struct Given {
    V picked, raw_picked, weight, dloss;
  };
  template <class V>
  struct PerRow {
    V loss, at_target, raw_picked;
    Surplus<V> surplus;
  };
  using LabelledOp<C>::classes;

  // Every term of a row's loss has one of these four as a factor, so they carry the divisor's scale.
  C kept, share_of_class, smoothing, z_loss;  // 1 - smoothing, and each class's share of the smoothing
  C every_dloss;
  double whole_divisor;
  C divisor;
  bool wants_gradient, has_divisor, is_scaled;
  bool may_be_heavy;  // whether a row's weight and mass can add up to more than 1

  explicit Loss(Params params)
      : LabelledOp<C>(params.classes, params.softcap, 0),
        kept(C(1 - params.smoothing)),
        share_of_class(C(params.smoothing / double(classes.count))),
        smoothing(C(params.smoothing)),
        z_loss(C(params.z_loss)),
        every_dloss(C(params.dloss)),
        whole_divisor(params.divisor) {}

  PKC_INLINE void prepare(const LossOperands& all) {
    const Divisor<C> scaled(whole_divisor, all.divisor);
    divisor = C(scaled.value);
    has_divisor = scaled.value != 0;
    is_scaled = scaled.scale != 1;
    kept *= scaled.scale;
    share_of_class *= scaled.scale;
    smoothing *= scaled.scale;
    z_loss *= scaled.scale;
    wants_gradient = all.dlogits.present();
    may_be_heavy = all.weights.present() || !all.labels.present();
  }

  PKC_INLINE bool is_plain(const auto& row) const {
    return this->picks_plainly(row) && !row.dloss.present() && !row.weights.present();
  }
  template <class V>
  PKC_INLINE Given<V> plain_given(V picked) const {
    return {picked, picked, kept, every_dloss};
  }
  template <class V>
  PKC_INLINE V plain_amendment(const PerRow<V>& done) const {
    return smoothing != 0 ? done.at_target - done.surplus.g * share_of_class : done.at_target;
  }

  PKC_INLINE bool skips(const LossOperands& row) const {
    return row.labels.present() && read_integer(row.labels) == classes.ignored;
  }

  PKC_INLINE Given<C> given(const auto& row) const {
    const C dloss = row.dloss.present() ? read<C>(row.dloss) : every_dloss;
    if (!row.labels.present()) return {0, 0, 0, dloss};
    const int64_t label = read_integer(row.labels);
    const C raw = this->raw_logit(row.logits, label);
    const C weight = classes.has(label) ? kept * class_weight<C>(row.weights, label) : Format<C>::kNan;
    return {this->picked(row, 0, label, raw), raw, weight, dloss};
  }

  // `mass` is sum(q), and `distance` is sum(q * (first - x)).
  template <class V>
  PKC_INLINE PerRow<V> combine(Given<V> given, const Normaliser<V>& norm, V mass, V distance) const {
    // A class of weight 0 adds nothing, even where its logit is -inf.
    const V lead = select(given.weight == 0, V(0), given.picked - norm.first);
    V loss = fma(given.weight, norm.log_sum - lead, fma(norm.log_sum, mass, distance));
    if (may_be_heavy) {
      // A subnormal log_sum has few digits, and a weight above 16 would magnify their rounding past the bound. There
      // log_sum equals `rest`, whose lifted form has them all.
      const V heft = given.weight + mass;
      const V exact = unlift(norm.lifted_rest, heft, fma(given.weight, -lead, distance));
      const V if_heavy = select(V(16) < abs(heft), exact, loss);
      loss = select(norm.log_sum < kPowerOfTwo<V, 1 - Format<V>::kBias>, if_heavy, loss);
    }
    if (z_loss != 0) {
      // Its gradient is 2 z_loss logsumexp p, as if from that much more mass.
      const V logsumexp = norm.first + norm.log_sum;
      loss = fma(logsumexp * z_loss, logsumexp, loss);
      mass = fma(logsumexp, V(2 * z_loss), mass);
    }
    if (!wants_gradient) return {loss + 0};

    // At the target the gradient is g mass p - g weight (1 - p).
    const V g = has_divisor ? given.dloss / divisor : V(0);
    const V lifted = lifted_exp(given.picked, anchor_of(norm.first));
    const V pull = -(g * given.weight);
    const V miss = fma(lifted / norm.sum, V(-kPowerOfTwo<V, -kLift<V>>), V(1));
    const V own = select(given.picked == norm.first, norm.times_miss(pull), pull * miss);
    return {loss + 0, unlift(lifted, g * mass / norm.sum, own), given.raw_picked, {norm, g, given.weight + mass}};
  }

  PKC_INLINE auto results(const auto& row) const { return row.loss; }

  PKC_INLINE void amend(const auto& row, const PerRow<C>& done, int64_t begin, int64_t end) const {
    if (!row.labels.present()) return;
    const int64_t label = read_integer(row.labels);
    const int64_t column = this->column_of(row.logits, label);
    if (column < begin || column >= end) return;
    C gradient = done.at_target;
    if (smoothing != 0) gradient -= done.surplus.g * (share_of_class * class_weight<C>(row.weights, label));
    write(row.dlogits, column, this->raw_gradient(gradient, done.raw_picked));
  }
};

// Class indices with no smoothing: q is 0.
template <class C>
struct IndexLoss : Loss<C> {
  using Loss<C>::Loss;
  template <class V>
  using Passes = SoftmaxPasses<V>;

  template <class Given, class V>
  PKC_INLINE auto finish(Given given, Leaders<V> top, Limbs<V> exponentials) const {
    return this->combine(given, Normaliser<V>(top, exponentials), V(0), V(0));
  }

  template <class PerRow, class W>
  PKC_INLINE W map(const PerRow& row, W x) const {
    return row.surplus.scaled(x, W(0));
  }
};

// Class indices with smoothing and no weights: q is the same for every class.
template <class C>
struct SmoothedLoss : Loss<C> {
  using Loss<C>::Loss;

  // The largest logit sizes the terms first - x, which saves a pass. Where it is far larger than they are, they are
  // whole multiples of its last place, and so are summed exactly.
  template <class V>
  struct Sizes : RowPass<1, TopTwo<V>, MaxAbs<V>> {
    PKC_INLINE auto operator()(auto x) const { return tuple(x, x); }
  };
  template <class V>
  struct Sums : RowPass<1, IntegerSum<V>, IntegerSum<V>> {
    Exponentials<V> exponential;
    TermScale<V> scale;
    V scaled_first;

    PKC_INLINE Sums(Leaders<V> top, V largest)
        : exponential(top), scale(largest), scaled_first(top.first * scale.first) {}

    template <class W>
    PKC_INLINE auto operator()(W x) const {
      return tuple(exponential(x), Term<W>{fma(x, W(-scale.first), W(scaled_first)), scale.second});
    }
    static PKC_INLINE int meaningful(Leaders<V> top, V largest) {
      return is_finite(top.first) ? 1 + is_finite(largest) : 0;
    }
  };
  template <class V>
  using Passes = Tuple<Sizes<V>, Sums<V>>;

  template <class Given, class V>
  PKC_INLINE auto finish(Given given, Leaders<V> top, V largest, Limbs<V> exponentials, Limbs<V> distances) const {
    const V distance = TermScale<V>(largest).undo(value_of(distances).high * this->share_of_class);
    const V or_infinite = select(is_finite(largest), distance, largest);
    return this->combine(given, Normaliser<V>(top, exponentials), V(this->smoothing), or_infinite);
  }

  template <class PerRow, class W>
  PKC_INLINE W map(const PerRow& row, W x) const {
    return row.surplus.scaled(x, W(row.surplus.g * -this->share_of_class));
  }
};

// A distribution, or class indices with both smoothing and weights: q = (target * kept + share) * weight.
template <class C>
struct SoftLoss : Loss<C> {
  using Loss<C>::Loss;
  struct Inputs {
    Input logits, targets;
    ColumnInput column_weights;
  };
  struct Operands : Inputs, LossOperands, ShardOperands, StatisticsOperands {};

  struct Mass {
    C kept, share;
    bool is_changed, is_weighted;

    template <class W>
    PKC_INLINE W operator()(W target, W weight) const {
      const W q = is_changed ? fma(target, W(kept), W(share)) : target;
      return is_weighted ? q * weight : q;
    }
  } mass;

  PKC_INLINE void prepare(const LossOperands& all) {
    Loss<C>::prepare(all);
    mass = {this->kept, this->share_of_class, this->smoothing != 0 || this->is_scaled, all.weights.present()};
  }

  template <class V>
  struct Sizes : RowPass<3, TopTwo<V>, MaxAbs<V>> {
    Mass mass;

    PKC_INLINE explicit Sizes(const SoftLoss& op) : mass(op.mass) {}

    PKC_INLINE auto operator()(auto x, auto target, auto weight) const { return tuple(x, mass(target, weight)); }
  };
  // The terms q (first - x), where a class of no mass adds nothing even at -inf.
  template <class V>
  struct Distances : RowPass<3, Extremes<V>> {
    Mass mass;
    V first;

    PKC_INLINE Distances(const SoftLoss& op, Leaders<V> top, V) : mass(op.mass), first(top.first) {}

    template <class W>
    PKC_INLINE W operator()(W x, W target, W weight) const {
      const W q = mass(target, weight);
      return select(q == 0, W(0), q * (first - x));
    }
    static PKC_INLINE int meaningful(Leaders<V> top, V largest) { return is_finite(top.first) && is_finite(largest); }
  };
  template <class V>
  struct Sums : RowPass<3, IntegerSum<V>, IntegerSum<V>, IntegerSum<V>> {
    Exponentials<V> exponential;
    Distances<V> distance;
    TermScale<V> of_mass, of_distance;

    PKC_INLINE Sums(const SoftLoss& op, Leaders<V> top, V largest, Extremes<V> extremes)
        : exponential(top), distance(op, top, largest), of_mass(largest), of_distance(extremes.size()) {}

    template <class W>
    PKC_INLINE auto operator()(W x, W target, W weight) const {
      const W q = distance.mass(target, weight);
      return tuple(exponential(x), of_mass.term(q), of_distance.term(distance(x, target, weight)));
    }
    static PKC_INLINE int meaningful(Leaders<V> top, V largest, Extremes<V> extremes) {
      return !is_finite(top.first) ? 0 : !is_finite(largest) ? 1 : 2 + is_finite(extremes.size());
    }
  };
  template <class V>
  using Passes = Tuple<Sizes<V>, Distances<V>, Sums<V>>;

  template <class Given, class V>
  PKC_INLINE auto finish(Given given, Leaders<V> top, V largest, Extremes<V> extremes, Limbs<V> exponentials,
                         Limbs<V> masses, Limbs<V> distances) const {
    const V total = TermScale<V>(largest).undo(value_of(masses).high);
    const V distance = TermScale<V>(extremes.size()).undo(value_of(distances).high);
    const V or_infinite = select(is_finite(extremes.size()), distance, extremes.highest + extremes.lowest);
    return this->combine(given, Normaliser<V>(top, exponentials), nan_unless_finite(largest, total), or_infinite);
  }

  PKC_INLINE auto map(const auto& row, auto x, auto target, auto weight) const {
    return row.surplus(x, mass(target, weight));
  }
};

// total / divisor, or 0 for a divisor of 0. The rows' losses carry the divisor's scale.
template <class C>
struct LossTotal : TotalOp<C> {
  struct Operands {
    Input losses;
    Total loss;
    Constant divisor;
  };
  using Params = double;  // the divisor, where that operand is absent

  double whole_divisor;

  explicit LossTotal(double divisor) : whole_divisor(divisor) {}

  PKC_INLINE C term(const Operands&, const char* loss) const { return fetch<C>(loss); }

  PKC_INLINE void record(const Operands& all, typename TotalOp<C>::Wide total) const {
    const double divisor = Divisor<C>(whole_divisor, all.divisor).value;
    const double mean = is_finite(plain(total)) ? plain(total) / divisor : shrunk(total) / divisor / kShrink;
    write(all.loss, 0, divisor == 0 ? 0. : mean + 0);
  }
};

// A label out of range counts as 1, so that its NaN loss reaches the mean.
template <class C>
struct WeightTotal : TotalOp<C> {
  struct Operands {
    Input labels;
    Total divisor;  // the two doubles that math/divisor.h takes
    Constant weights;
  };
  using Params = Classes;

  Classes classes;

  explicit WeightTotal(Classes classes) : classes(classes) {}

  PKC_INLINE C term(const Operands& all, const char* at) const {
    const int64_t label = read_integer(at, all.labels.type);
    if (label == classes.ignored) return 0;
    return classes.has(label) ? class_weight<C>(all.weights, label) : 1;
  }

  PKC_INLINE void record(const Operands& all, typename TotalOp<C>::Wide total) const {
    write(all.divisor, 0, plain(total) + 0);
    write(all.divisor, 1, shrunk(total));
  }
};

}  // namespace pkc::PKC_TARGET
