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
  static PKC_INLINE V step(const Token<D, V, Rows> token, const Rows before, const Rows after) {
    const auto factor_of = factors(token);
    const V written = token.gain * token.x;
    ColumnSum<V> y;
    const auto update = [&](const StateRow<V>& row) PKC_LAMBDA {
      const V state = fma(row.key, written, factor_of(row) * row.state);
      y.add(row.query, state);
      after.set(row.index, state);
    };
    each_state_row(token, before, update, y);
    return y.total;
  }

  // Gives a function from a row to its exp(dt a).
  template <DecayAxes D, class V, class Rows>
  static PKC_INLINE auto factors(const Token<D, V, Rows> token) {
    if constexpr (D == DecayAxes::ByElement)
      return [dt = token.gain](const StateRow<V>& row) PKC_LAMBDA { return exp(V(dt * row.decay)); };
    else
      return [shared = exp(V(token.gain * token.decay[0]))](const StateRow<V>&) PKC_LAMBDA { return shared; };
  }
};

template <class C>
struct SelectiveScanBackward : SelectiveScan<C> {
  using SelectiveScan<C>::SelectiveScan;
  static constexpr bool kIsBackward = true;

  template <DecayAxes D, class V, class Rows>
  static PKC_INLINE void step_back(const Token<D, V, Rows> token, const Rows before, const V dy, const auto gradients) {
    const auto factor_of = SelectiveScan<C>::factors(token);
    const V written = token.gain * token.x;
    ColumnSum<V> dwritten;
    ColumnSum<V> through_decay;  // the gradient of the exponent dt a, times `a` if that varies down the column
    const auto update = [&](const StateRow<V>& row) PKC_LAMBDA {
      const V factor = factor_of(row);
      const V decayed = factor * row.state;
      const V dstate = fma(row.query, dy, row.dstate);
      dwritten.add(row.key, dstate);
      if constexpr (D == DecayAxes::ByElement) {
        const V dexponent = dstate * decayed;
        through_decay.add(dexponent, row.decay);
        gradients.decay.set(row.index, fma(dexponent, token.gain, gradients.decay[row.index]));
      } else {
        through_decay.add(dstate, decayed);
      }
      gradients.query.set(row.index, fma(row.key, written, decayed) * dy);
      gradients.key.set(row.index, dstate * written);
      gradients.state.set(row.index, factor * dstate);
    };
    each_state_row(token, before, update, dwritten, through_decay);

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
  static PKC_INLINE V step(const Token<D, V, Rows> token, const Rows before, const Rows after) {
    const auto factor_of = factors(token);
    ColumnSum<V> recalled;
    const auto decay = [&](const StateRow<V>& row) PKC_LAMBDA {
      const V decayed = factor_of(row) * row.state;
      recalled.add(row.key, decayed);
      after.set(row.index, decayed);
    };
    each_state_row(token, before, decay, recalled);

    const V delta = token.gain * (token.x - recalled.total);
    ColumnSum<V> y;
    const auto update = [&](const StateRow<V>& row) PKC_LAMBDA {
      const V state = fma(row.key, delta, row.state);
      y.add(row.query, state);
      after.set(row.index, state);
    };
    each_state_row(token, after, update, y);
    return y.total;
  }

  // Gives a function from a row to its exp(g).
  template <DecayAxes D, class V, class Rows>
  static PKC_INLINE auto factors(const Token<D, V, Rows> token) {
    if constexpr (D == DecayAxes::ByTokenAndRow)
      return [](const StateRow<V>& row) PKC_LAMBDA { return row.decay; };
    else
      return [shared = exp(token.decay[0])](const StateRow<V>&) PKC_LAMBDA { return shared; };
  }
};

template <class C>
struct GatedDeltaRuleBackward : GatedDeltaRule<C> {
  using GatedDeltaRule<C>::GatedDeltaRule;
  static constexpr bool kIsBackward = true;

  template <DecayAxes D, class V, class Rows>
  static PKC_INLINE void step_back(const Token<D, V, Rows> token, const Rows before, const V dy, const auto gradients) {
    const auto factor_of = GatedDeltaRule<C>::factors(token);
    const auto dstate_of = [&](const StateRow<V>& row) PKC_LAMBDA { return fma(row.query, dy, row.dstate); };
    ColumnSum<V> recalled, ddelta;
    const auto recall = [&](const StateRow<V>& row) PKC_LAMBDA {
      recalled.add(row.key, factor_of(row) * row.state);
      ddelta.add(row.key, dstate_of(row));
    };
    each_state_row(token, before, recall, recalled, ddelta);

    const V missing = token.x - recalled.total;
    const V delta = token.gain * missing;
    const V dx = token.gain * ddelta.total;
    gradients.x.set(0, dx);
    gradients.gain.set(0, ddelta.total * missing);

    const V drecalled = -dx;
    ColumnSum<V> ddecay;
    const auto update = [&](const StateRow<V>& row) PKC_LAMBDA {
      const V factor = factor_of(row);
      const V decayed = factor * row.state;
      const V dstate = dstate_of(row);
      const V ddecayed = fma(row.key, drecalled, dstate);
      gradients.query.set(row.index, fma(row.key, delta, decayed) * dy);
      gradients.key.set(row.index, fma(dstate, delta, decayed * drecalled));
      if constexpr (D == DecayAxes::ByTokenAndRow)
        gradients.row_decay.set(row.index, ddecayed * decayed);
      else
        ddecay.add(ddecayed, decayed);
      gradients.state.set(row.index, factor * ddecayed);
    };
    each_state_row(token, before, update, ddecay);
    if constexpr (D == DecayAxes::ByToken) gradients.decay.set(0, ddecay.total);
  }
};

}  // namespace pkc::PKC_TARGET
