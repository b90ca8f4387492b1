// The selective scan and the gated delta rule. A state of +0 stays +0 while nothing is written to it, since adding
// either zero to +0 gives +0.
#pragma once
#include "math/exp.h"
#include "shapes/recurrence.h"

namespace pkc::PKC_TARGET {

// The gain is dt, the decay is a, the key is b and the query is c.
template <class C>
struct SelectiveScan : RecurrenceOp<DecayAxes::ByColumn, DecayAxes::ByElement> {
  using RecurrenceOp::RecurrenceOp;
  static constexpr bool kIsBackward = false;

  template <DecayAxes D, class V, class Rows>
  static PKC_INLINE V step(const Token<V, Rows> token, const Rows before, const Rows after) {
    const auto factor = factors<D>(token);
    const V written = token.gain * token.x;
    ColumnSum<V> y;
    const auto update = [&](int64_t i) PKC_LAMBDA {
      const V state = fma(V(token.key[i]), written, factor(i) * before[i]);
      y.add(token.query[i], state);
      after.set(i, state);
    };
    each_state_row(token.size, update, y);
    return y.total;
  }

  // Gives a function from a row to its exp(dt a).
  template <DecayAxes D, class V, class Rows>
  static PKC_INLINE auto factors(const Token<V, Rows> token) {
    if constexpr (D == DecayAxes::ByElement)
      return [token](int64_t i) PKC_LAMBDA { return exp(V(token.gain * token.decay[i])); };
    else
      return [shared = exp(V(token.gain * token.decay[0]))](int64_t) PKC_LAMBDA { return shared; };
  }
};

template <class C>
struct SelectiveScanBackward : SelectiveScan<C> {
  using SelectiveScan<C>::SelectiveScan;
  static constexpr bool kIsBackward = true;

  template <DecayAxes D, class V, class Rows>
  static PKC_INLINE void step_back(const Token<V, Rows> token, const Rows before, const V dy, const auto gradients) {
    const auto factor_of = SelectiveScan<C>::template factors<D>(token);
    const V written = token.gain * token.x;
    ColumnSum<V> dwritten;
    ColumnSum<V> through_decay;  // the gradient of the exponent dt a, times `a` if that varies down the column
    const auto update = [&](int64_t i) PKC_LAMBDA {
      const V factor = factor_of(i);
      const V decayed = factor * before[i];
      const V dstate = fma(V(token.query[i]), dy, gradients.state[i]);
      dwritten.add(token.key[i], dstate);
      if constexpr (D == DecayAxes::ByElement) {
        const V dexponent = dstate * decayed;
        through_decay.add(dexponent, token.decay[i]);
        gradients.decay.set(i, fma(dexponent, token.gain, gradients.decay[i]));
      } else {
        through_decay.add(dstate, decayed);
      }
      gradients.query.set(i, fma(V(token.key[i]), written, decayed) * dy);
      gradients.key.set(i, dstate * written);
      gradients.state.set(i, factor * dstate);
    };
    each_state_row(token.size, update, dwritten, through_decay);

    V dgain = through_decay.total;
    if constexpr (D == DecayAxes::ByColumn) {
      gradients.decay.set(0, fma(through_decay.total, token.gain, gradients.decay[0]));
      dgain = dgain * token.decay[0];
    }
    gradients.gain.set(0, fma(dwritten.total, token.x, dgain));
    gradients.x.set(0, dwritten.total * token.gain);
  }
};

// x is v, the gain is beta and the decay is g.
template <class C>
struct GatedDeltaRule : RecurrenceOp<DecayAxes::ByToken, DecayAxes::ByTokenAndRow> {
  using RecurrenceOp::RecurrenceOp;
  static constexpr bool kIsBackward = false;

  template <DecayAxes D, class V, class Rows>
  static PKC_INLINE V step(const Token<V, Rows> token, const Rows before, const Rows after) {
    const auto factor = factors<D>(token);
    ColumnSum<V> recalled;
    const auto decay = [&](int64_t i) PKC_LAMBDA {
      const V decayed = factor(i) * before[i];
      recalled.add(token.key[i], decayed);
      after.set(i, decayed);
    };
    each_state_row(token.size, decay, recalled);

    const V delta = token.gain * (token.x - recalled.total);
    ColumnSum<V> y;
    const auto update = [&](int64_t i) PKC_LAMBDA {
      const V state = fma(V(token.key[i]), delta, after[i]);
      y.add(token.query[i], state);
      after.set(i, state);
    };
    each_state_row(token.size, update, y);
    return y.total;
  }

  // Gives a function from a row to its exp(g).
  template <DecayAxes D, class V, class Rows>
  static PKC_INLINE auto factors(const Token<V, Rows> token) {
    if constexpr (D == DecayAxes::ByTokenAndRow)
      return [of_rows = token.row_factor](int64_t i) PKC_LAMBDA { return V(of_rows[i]); };
    else
      return [shared = exp(token.decay[0])](int64_t) PKC_LAMBDA { return shared; };
  }
};

template <class C>
struct GatedDeltaRuleBackward : GatedDeltaRule<C> {
  using GatedDeltaRule<C>::GatedDeltaRule;
  static constexpr bool kIsBackward = true;

  template <DecayAxes D, class V, class Rows>
  static PKC_INLINE void step_back(const Token<V, Rows> token, const Rows before, const V dy, const auto gradients) {
    const auto factor_of = GatedDeltaRule<C>::template factors<D>(token);
    const auto dstate_of = [&](int64_t i) PKC_LAMBDA { return fma(V(token.query[i]), dy, gradients.state[i]); };
    ColumnSum<V> recalled, ddelta;
    const auto recall = [&](int64_t i) PKC_LAMBDA {
      recalled.add(token.key[i], factor_of(i) * before[i]);
      ddelta.add(token.key[i], dstate_of(i));
    };
    each_state_row(token.size, recall, recalled, ddelta);

    const V missing = token.x - recalled.total;
    const V delta = token.gain * missing;
    const V dx = token.gain * ddelta.total;
    gradients.x.set(0, dx);
    gradients.gain.set(0, ddelta.total * missing);

    const V drecalled = -dx;
    ColumnSum<V> ddecay;
    const auto update = [&](int64_t i) PKC_LAMBDA {
      const V key = token.key[i];
      const V factor = factor_of(i);
      const V decayed = factor * before[i];
      const V dstate = dstate_of(i);
      const V ddecayed = fma(key, drecalled, dstate);
      gradients.query.set(i, fma(key, delta, decayed) * dy);
      gradients.key.set(i, fma(dstate, delta, decayed * drecalled));
      if constexpr (D == DecayAxes::ByTokenAndRow)
        gradients.row_decay.set(i, ddecayed * decayed);
      else
        ddecay.add(ddecayed, decayed);
      gradients.state.set(i, factor * ddecayed);
    };
    each_state_row(token.size, update, ddecay);
    if constexpr (D == DecayAxes::ByToken) gradients.decay.set(0, ddecay.total);
  }
};

}  // namespace pkc::PKC_TARGET
