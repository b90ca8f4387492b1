// A recurrence takes one step for each token, on a state of `size` rows. The state's columns never meet in a step, so
// lanes and threads lie across them, and a sequence may be cut anywhere. An op provides:
//
//   step(token, before, after)                  writes the next state, and gives the token's result
//   step_back(token, before, dy, gradients)     moves the state's gradient back by one token
//
// Two kinds of sum have their order here:
//
//   down a column    Each run of 32 rows is a chain of fused multiply-adds from +0. The runs are added in order.
//   along a row      Each band of 64 columns is a `halving_sum`, in which a missing column is +0.
//
// Only gradients are summed along a row. They leave the kernel as one part for each band, and a head's gradients as one
// part for each column. The caller adds the parts with `sum`, which has no order.
//
// In its Call, the axes that count rows are the batch, the groups, a group's heads, the tokens, the state's rows and
// the bands. An operand's own values are the columns.
#pragma once
#include "core/matrix.h"

namespace pkc {

// The axes along which a recurrence's decay varies. An element is a row and a column of the state.
enum class DecayAxes : int { ByColumn, ByElement, ByToken, ByTokenAndRow };

constexpr int kBandColumns = 64;

}  // namespace pkc

namespace pkc::PKC_TARGET {

// Its decay is one of these two kinds.
template <DecayAxes Coarse, DecayAxes Fine>
struct RecurrenceOp {
  static constexpr Shape kShape = Shape::Recurrence;
  using Params = DecayAxes;

  // The keys and queries have a value for each token and row. The state and the gradients may be absent.
  struct Operands {
    Input x, gain, decay, key, query, state, dy, dstate;
    Output y_or_dx, new_state_or_gradient, dgain, ddecay, dkey, dquery;
  };

  DecayAxes decay;

  explicit RecurrenceOp(DecayAxes decay) : decay(decay) {}

  // Calls use(tag), whose value is the kind of decay.
  void with_decay(auto use) const {
    if (decay == Coarse)
      use(std::integral_constant<DecayAxes, Coarse>());
    else
      use(std::integral_constant<DecayAxes, Fine>());
  }
};

// What a step reads. `Rows` gives some columns of a buffer's row i as `rows[i]`, and replaces them with `set`.
template <DecayAxes D, class V, class Rows>
struct Token {
  int64_t size;
  V x, gain;
  const Scalar<V>* key;
  const Scalar<V>* query;
  Rows decay;                   // with a row for each of the state's if it is ByElement, and else with one
  const Scalar<V>* row_factor;  // exp(decay), in its place, if it is ByTokenAndRow
  Rows dstate;                  // going back, the gradient of the state after the token
};

// The part of that, and of a state, that belongs to one row. The compiler drops what a step does not use.
template <class V>
struct StateRow {
  int64_t index;
  V key, query, state, dstate;
  V decay;  // if it is ByElement, or its factor if it is ByTokenAndRow
};

// What a step back writes. A row of `Terms` is summed along the band.
template <class Rows, class Terms>
struct TokenGradients {
  Rows state;  // of the state before the token. It takes the place of the token's `dstate`.
  Rows x, gain;
  Rows decay;  // laid out as the decay is. One that serves every token is added to.
  Terms key, query, row_decay;
};

template <class V>
struct ColumnSum {
  V total = 0, chain = 0;

  PKC_INLINE void add(V a, V b) { chain = fma(a, b, chain); }
  PKC_INLINE void end_run() {
    total = total + chain;
    chain = 0;
  }
};

// Calls use(row) with each StateRow in order. It adds to these ColumnSums, and may write only to its own row.
// A GPU would not start a load before an earlier store, so there several rows are read at once, even past the last.
template <DecayAxes D, class V, class Rows>
PKC_INLINE void each_state_row(const Token<D, V, Rows> token, const Rows state, auto use, auto&... sums) {
  constexpr int kRowsInRun = 32;
  const auto read_row = [&](int64_t i) PKC_LAMBDA {
    StateRow<V> row{i, token.key[i], token.query[i], state[i], token.dstate[i], 0};
    if constexpr (D == DecayAxes::ByElement) row.decay = token.decay[i];
    if constexpr (D == DecayAxes::ByTokenAndRow) row.decay = token.row_factor[i];
    return row;
  };
  PKC_NO_UNROLL
  for (int64_t start = 0; start < token.size; start += kRowsInRun) {
    const int64_t end = min(start + kRowsInRun, token.size);
    PKC_NO_UNROLL
    for (int64_t first = start; first < end; first += Rows::kAtOnce) {
      StateRow<V> rows[Rows::kAtOnce];
      each_index<Rows::kAtOnce>([&](int i) PKC_LAMBDA { rows[i] = read_row(first + i); });
      each_index<Rows::kAtOnce>([&](int i) PKC_LAMBDA {
        if (first + i < end) use(rows[i]);
      });
    }
    (sums.end_run(), ...);
  }
}

// Adds the second half of the terms to the first, and again, until one is left.
template <int Count, int First = 0, int Step = 1>
PKC_INLINE auto halving_sum(auto term) {
  if constexpr (Step == Count)
    return term(First);
  else
    return halving_sum<Count, First, 2 * Step>(term) + halving_sum<Count, First + Step, 2 * Step>(term);
}

// The places of the operands.
struct RecurrenceSlot {
  enum { kX, kGain, kDecay, kKey, kQuery, kState, kDy, kDstate, kResult, kNewState, kDgain, kDdecay, kDkey, kDquery };
};

struct RecurrenceSizes {
  int64_t bands, tokens, size;
  bool is_backward;

  PKC_INLINE explicit RecurrenceSizes(const auto& call)
      : bands(call.shape[0] * call.shape[1] * call.shape[2] * call.shape[5]),
        tokens(call.shape[3]),
        size(call.shape[4]),
        is_backward(call.has(RecurrenceSlot::kDgain)) {}
};

// The columns that one worker takes through all the tokens, and their part of each operand.
template <class AnyCall>
class Band {
 public:
  PKC_INLINE Band(const AnyCall& call, int64_t number) : call_(call) {
    place_ = number % call.shape[5];
    number /= call.shape[5];
    member_ = number % call.shape[2];
    number /= call.shape[2];
    group_ = number % call.shape[1];
    batch_ = number / call.shape[1];
  }

  PKC_INLINE int columns() const { return int(min<int64_t>(kBandColumns, call_.width - place_ * kBandColumns)); }

  // From this token on.
  PKC_INLINE Matrix tokens_by_columns(int slot, int64_t token) const {
    return matrix(slot, 3, call_.operand[slot].step).from(token, 0);
  }
  PKC_INLINE Matrix tokens_by_rows(int slot, int64_t token) const {
    return matrix(slot, 3, call_.operand[slot].stride[4]).from(token, 0);
  }
  PKC_INLINE Matrix rows_by_columns(int slot) const { return matrix(slot, 4, call_.operand[slot].step); }

 private:
  PKC_INLINE Matrix matrix(int slot, int axis, int64_t step) const {
    const Operand& each = call_.operand[slot];
    const int64_t of_head = batch_ * each.stride[0] + group_ * each.stride[1] + member_ * each.stride[2];
    const int64_t of_band = place_ * (each.stride[5] + kBandColumns * each.step);
    return {each.data + of_head + of_band, each.type, each.stride[axis], step};
  }

  const AnyCall& call_;
  int64_t batch_, group_, member_, place_;
};

}  // namespace pkc::PKC_TARGET
