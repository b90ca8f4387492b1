// One frame of CTC's sum over paths, on logarithms of probabilities.
#pragma once
#include "math/normaliser.h"
#include "shapes/map.h"

namespace pkc::PKC_TARGET {

// A path comes to a state from the same one, from the one before, or from the one before that.
template <class C>
struct CtcStep : MapOp {
  struct Operands {
    Input stayed, stepped, skipped, barrier, emitted;
    Output reached, after_emitting;
  };
  static constexpr bool kIsHeavy = true, kIsAlwaysDouble = true;

  template <class V>
  PKC_INLINE auto operator()(V stayed, V stepped, V skipped, V barrier, V emitted) const {
    const V reached = log_of_sum(stayed, stepped, V(skipped + barrier));
    return tuple(reached, reached + emitted);
  }

  // log(exp(a) + exp(b) + exp(c)). The largest needs no exponential.
  template <class V>
  static PKC_INLINE V log_of_sum(V a, V b, V c) {
    const V larger = max_or_nan(a, b);
    const V largest = max_or_nan(larger, c);
    const V anchor = anchor_of(largest);
    const V lifted = lifted_exp(min(a, b), anchor) + lifted_exp(min(larger, c), anchor);
    const V rest = lifted * kPowerOfTwo<V, -kLift<V>>;
    return select(is_finite(largest), largest + log1p(Compensated<V>{rest, 0}, two_sum(V(1), rest)), largest);
  }
};

}  // namespace pkc::PKC_TARGET
