// A recurrence takes one step for each token, on a state of `size` rows. The state's columns never meet in a step, so
// lanes and threads lie across them, and a sequence may be cut anywhere. An op provides:
//
//   step<D>(token, before, after)                  writes the next state, and gives the token's result
//   step_back<D>(token, before, dy, gradients)     moves the state's gradient back by one token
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

// Where a recurrence's decay varies.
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
template <class V, class Rows>
struct Token {
  int64_t size;
  V x, gain;
  const Scalar<V>*key, *query;
  Rows decay;                   // with a row for each of the state's if it is ByElement, and else with one
  const Scalar<V>* row_factor;  // exp(decay), in its place, if it is ByTokenAndRow
};

// What a step back writes. A row of `Terms` is summed along the band.
template <class Rows, class Terms>
struct TokenGradients {
  Rows state;  // of the state after the token, which becomes that of the state before it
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

// Calls use(row) for each in order. It adds to these ColumnSums.
PKC_INLINE void each_state_row(int64_t size, auto use, auto&... sums) {
  constexpr int kRowsInRun = 32;
  for (int64_t first = 0; first < size; first += kRowsInRun) {
    const int64_t end = min(first + kRowsInRun, size);
    for (int64_t row = first; row < end; ++row) use(row);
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
