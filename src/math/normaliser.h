// The arithmetic of a softmax: the terms of its sum, what the sum gives, and probabilities made from that.
#pragma once
#include "math/integer_sum.h"
#include "math/log.h"

namespace pkc::PKC_TARGET {

// A row's two largest values.
template <class V>
struct Leaders {
  V first = -Format<V>::kInfinity;   // NaN if the row holds one, and then `second` means nothing
  V second = -Format<V>::kInfinity;  // the largest once one copy of `first` is set aside
};

// Probabilities are carried times 2^kLift, which keeps subnormal ones normal and makes the one at kRange exactly 0.
template <class V>
constexpr int kRange = kIsFloat<V> ? 128 : 1024;
template <class V>
constexpr int kLift = kIsFloat<V> ? 58 : 454;
constexpr int kSumRange = 64;  // a term this far below the runner-up rounds to 0

template <class V>
PKC_INLINE V anchor_of(V first) {
  return first * (Scalar<V>(1) / kRange<V>);
}

// exp(x - first) * 2^kLift, in [0, 2^kLift].
template <class W>
PKC_INLINE Term<W> lifted_exp_term(W x, auto anchor) {
  return exp_at_depth<kRange<W>, kLift<W>>(depth<kRange<W>>(x, W(anchor)));
}
template <class W>
PKC_INLINE W lifted_exp(W x, auto anchor) {
  const Term<W> e = lifted_exp_term(x, anchor);
  return e.mantissa * e.power;
}

// Lets a lifted probability multiply numbers up to `size` without overflow: they are scaled by `shrink` first, and
// the product by `drop` last. One of the two is 1, and the other 2^-kLift.
template <class V>
struct Headroom {
  V shrink, drop;

  PKC_INLINE explicit Headroom(V size) {
    const auto small = abs(size) < kPowerOfTwo<V, kLift<V>>;
    const V unlift = kPowerOfTwo<V, -kLift<V>>;
    shrink = select(small, V(1), unlift);
    drop = select(small, unlift, V(1));
  }
};

// lifted * factor * 2^-kLift + addend
template <class V>
PKC_INLINE V unlift(V lifted, V factor, V addend) {
  const Headroom<V> room(factor);
  return fma(lifted * (factor * room.shrink), room.drop, addend);
}

// The sum's terms, min(1, exp(x - second)) * 2^kTermBits. Anchoring on the runner-up keeps full relative accuracy in a
// confident row. The leader counts as 2^kTermBits, which the Normaliser takes out again.
template <class V>
struct Exponentials {
  V anchor;

  PKC_INLINE explicit Exponentials(Leaders<V> top)
      : anchor(select(top.second == -Format<V>::kInfinity, top.first, top.second) * (Scalar<V>(1) / kSumRange)) {}

  template <class W>
  PKC_INLINE W depth_of(W x) const {
    return depth<kSumRange>(x, W(anchor));
  }
  template <class W>
  PKC_INLINE Term<W> operator()(W x) const {
    return exp_at_depth<kSumRange, kTermBits<W>>(depth_of(x));
  }
};

// With rest = the sum of exp(x - first) over all but the leader, in [0, width). The first three are NaN for a row
// with no finite leader.
template <class V>
struct Normaliser {
  V lifted_rest, sum, log_sum;  // rest * 2^kLift, 1 + rest, and its logarithm
  V first, gap, others;         // the leader, first - second, and the integer sum without the leader

  PKC_INLINE Normaliser(Leaders<V> top, Limbs<V> exponentials) : first(top.first) {
    exponentials.middle = exponentials.middle - kPowerOfTwo<V, kTermBits<V> - kLimbBits<V>>;
    const auto total = value_of(exponentials);
    others = total.high;

    // exp(second - first) = (1 + excess) * 2^n, from the exact difference, held to [-kFar, 0]
    const auto difference = two_sum(top.second, -first);
    gap = min(-difference.high, V(kFar<V>));
    const auto e = exp_of_pair<V>({-gap, select(gap < kFar<V>, difference.low, V(0))});
    // total * (1 + excess), with |excess| < 1/2
    const auto product = fast_two_sum(total.high, total.high * e.excess.high);
    const V product_low = product.low + fma(total.high, e.excess.low, fma(total.low, e.excess.high, total.low));
    const auto unscaled = fast_two_sum(product.high, product_low);

    // rest = unscaled * 2^(n - kTermBits), with the powers of two last
    const auto power = split_power(e.rounded);
    const V valid = nan_unless_finite(first, V(kPowerOfTwo<V, kLift<V> - kTermBits<V>>));
    const V near = power.near * valid;
    const V drop = kPowerOfTwo<V, -kLift<V>>;
    lifted_rest = unscaled.high * near * power.far;
    const Compensated<V> rest{lifted_rest * drop, unscaled.low * near * power.far * drop};
    const auto one_more = two_sum(V(1), rest.high);
    sum = one_more.high;
    log_sum = log1p(rest, one_more);
  }

  // factor * (1 - the leader's probability), which must not be found by subtracting.
  PKC_INLINE V times_miss(V factor) const { return unlift(lifted_rest, factor / sum, V(0)); }

  // The leader if its probability is above a half, and otherwise a NaN, which equals no logit.
  PKC_INLINE V clear_leader() const { return select(sum < 2, first, V(Format<V>::kNan)); }
};

// coefficient * p + addend, where p is a logit's probability.
template <class V>
struct ScaledProbability {
  V anchor, factor, drop;

  ScaledProbability() = default;
  PKC_INLINE ScaledProbability(const Normaliser<V>& norm, V coefficient) : anchor(anchor_of(norm.first)) {
    const Headroom<V> room(coefficient);
    factor = coefficient * room.shrink / norm.sum;
    drop = room.drop;
  }
  template <class W>
  PKC_INLINE W operator()(W x, W addend) const {
    return fma(lifted_exp(x, anchor) * factor, W(drop), addend);
  }
};

// The gradient g (k p - q). At a clear leader it is found as g (k - q) - g k (1 - p), which does not cancel.
template <class V>
struct Surplus {
  ScaledProbability<V> scaled;
  V g, k, leader, at_leader;

  Surplus() = default;
  PKC_INLINE Surplus(const Normaliser<V>& norm, V g, V k)
      : scaled(norm, g * k), g(g), k(k), leader(norm.clear_leader()), at_leader(norm.times_miss(-(g * k))) {}

  template <class W>
  PKC_INLINE W operator()(W x, W q) const {
    return select(x == leader, fma(k - q, W(g), W(at_leader)), scaled(x, q * -g));
  }
};

}  // namespace pkc::PKC_TARGET
