// Takes one band of a recurrence through its tokens, a chunk at a time. The backward pass keeps the state only at the
// start of each chunk, and computes a chunk's other states again when it gets there.
//
// A backend's `Worker` moves the band between its arrays and dense buffers, and lays its lanes or threads across it:
//
//   read_columns, write_columns    rows of the band's columns, which lie kPitch apart in a buffer. Absent ones are 0.
//   read_rows                      for each token, a value for each of the state's rows
//   each_pass                      calls back with each `pass` over some columns, which gives `rows` and `terms`
//   write_row_sums                 adds up each row of terms
#pragma once
#include "shapes/recurrence.h"

namespace pkc::PKC_TARGET {

// Where each buffer starts in a worker's memory, in elements.
struct RecurrenceBuffers {
  int64_t chunk;  // tokens
  int64_t key_pitch, state_length, terms_length;
  int64_t x, gain, decay, key, query, result, state;
  int64_t dy, dgain, ddecay, terms, history, checkpoints;
  int64_t length = 0;

  RecurrenceBuffers(const RecurrenceSizes& sizes, DecayAxes kind, int64_t tokens_in_chunk, int pitch, int terms_pitch) {
    chunk = max<int64_t>(1, min(tokens_in_chunk, sizes.tokens));
    key_pitch = aligned(sizes.size);
    state_length = key_pitch * pitch;
    terms_length = key_pitch * terms_pitch;
    const int64_t decay_length = kind == DecayAxes::ByColumn    ? pitch
                                 : kind == DecayAxes::ByElement ? state_length
                                 : kind == DecayAxes::ByToken   ? chunk * pitch
                                                                : chunk * key_pitch;
    x = take(chunk * pitch);
    gain = take(chunk * pitch);
    decay = take(decay_length);
    key = take(chunk * key_pitch);
    query = take(chunk * key_pitch);
    result = take(chunk * pitch);
    state = take(state_length);
    if (!sizes.is_backward) return;
    dy = take(chunk * pitch);
    dgain = take(chunk * pitch);
    ddecay = take(decay_length);
    terms = take(3 * terms_length);
    history = take((chunk - 1) * state_length);
    checkpoints = take(max<int64_t>(1, ceil_div(sizes.tokens, chunk)) * state_length);
  }

 private:
  // To whole vectors of any lane type, and to the rows that any worker reads at once.
  static int64_t aligned(int64_t count) { return ceil_div(count, 16) * 16; }

  int64_t take(int64_t count) {
    const int64_t start = length;
    length += aligned(count);
    return start;
  }
};

template <class Op, DecayAxes D, class Worker, class AnyCall>
class RecurrenceWalk : RecurrenceSlot {
  using C = typename Worker::Real;
  static constexpr int kPitch = Worker::kPitch;
  static constexpr bool kOneDecayForAllTokens = D == DecayAxes::ByColumn || D == DecayAxes::ByElement;

 public:
  PKC_IN_KERNEL RecurrenceWalk(const AnyCall& call, int64_t band, const RecurrenceBuffers& at, C* memory)
      : sizes_(call), band_(call, band), worker_(band_.columns()), at_(at), memory_(memory) {}

  PKC_IN_KERNEL void run() {
    if (kOneDecayForAllTokens) worker_.read_columns(band_.rows_by_columns(kDecay), decay_rows(), memory_ + at_.decay);
    if constexpr (Op::kIsBackward)
      run_backward();
    else
      run_forward();
    worker_.write_columns(memory_ + at_.state, sizes_.size, band_.rows_by_columns(kNewState));
  }

 private:
  PKC_IN_KERNEL void run_forward() {
    C* state = memory_ + at_.state;
    worker_.read_columns(band_.rows_by_columns(kState), sizes_.size, state);
    for (int64_t first = 0; first < sizes_.tokens; first += at_.chunk) {
      const int64_t count = read_chunk(first);
      advance(count, state, state, 0);
      worker_.write_columns(memory_ + at_.result, count, band_.tokens_by_columns(kResult, first));
    }
  }

  PKC_IN_KERNEL void run_backward() {
    const int64_t chunks = ceil_div(sizes_.tokens, at_.chunk);
    worker_.read_columns(band_.rows_by_columns(kState), sizes_.size, checkpoint(0));
    for (int64_t chunk = 0; chunk + 1 < chunks; ++chunk)
      advance(read_chunk(chunk * at_.chunk), checkpoint(chunk), checkpoint(chunk + 1), 0);

    worker_.read_columns(band_.rows_by_columns(kDstate), sizes_.size, memory_ + at_.state);
    if (kOneDecayForAllTokens) worker_.read_columns(Matrix{}, decay_rows(), memory_ + at_.ddecay);
    for (int64_t chunk = chunks - 1; chunk >= 0; --chunk) go_back_through(chunk);
    if (kOneDecayForAllTokens)
      worker_.write_columns(memory_ + at_.ddecay, decay_rows(), band_.rows_by_columns(kDdecay));
  }

  PKC_IN_KERNEL void go_back_through(int64_t chunk) {
    const int64_t first = chunk * at_.chunk;
    const int64_t count = read_chunk(first);
    C* history = memory_ + at_.history;  // the state after each token
    advance(count - 1, checkpoint(chunk), history, at_.state_length);
    worker_.read_columns(band_.tokens_by_columns(kDy, first), count, memory_ + at_.dy);
    for (int64_t t = count - 1; t >= 0; --t) {
      step_back(t, t == 0 ? checkpoint(chunk) : history + (t - 1) * at_.state_length);
      worker_.write_row_sums(terms(0), sizes_.size, band_.tokens_by_rows(kDkey, first + t));
      worker_.write_row_sums(terms(1), sizes_.size, band_.tokens_by_rows(kDquery, first + t));
      if (D == DecayAxes::ByTokenAndRow)
        worker_.write_row_sums(terms(2), sizes_.size, band_.tokens_by_rows(kDdecay, first + t));
    }
    worker_.write_columns(memory_ + at_.result, count, band_.tokens_by_columns(kResult, first));
    worker_.write_columns(memory_ + at_.dgain, count, band_.tokens_by_columns(kDgain, first));
    if (D == DecayAxes::ByToken)
      worker_.write_columns(memory_ + at_.ddecay, count, band_.tokens_by_columns(kDdecay, first));
  }

  // Gives the number of its tokens.
  PKC_IN_KERNEL int64_t read_chunk(int64_t first) {
    const int64_t count = min(at_.chunk, sizes_.tokens - first);
    const auto read_rows = [&](int slot, int64_t to, bool takes_exp) PKC_LAMBDA {
      worker_.read_rows(band_.tokens_by_rows(slot, first), count, sizes_.size, memory_ + to, at_.key_pitch, takes_exp);
    };
    worker_.read_columns(band_.tokens_by_columns(kX, first), count, memory_ + at_.x);
    worker_.read_columns(band_.tokens_by_columns(kGain, first), count, memory_ + at_.gain);
    if (D == DecayAxes::ByToken)
      worker_.read_columns(band_.tokens_by_columns(kDecay, first), count, memory_ + at_.decay);
    if (D == DecayAxes::ByTokenAndRow) read_rows(kDecay, at_.decay, true);
    read_rows(kKey, at_.key, false);
    read_rows(kQuery, at_.query, false);
    return count;
  }

  // Steps through the chunk's first tokens. The state after token t goes to `to + t * stride`.
  PKC_OUTLINE_ON_CPU void advance(int64_t count, C* from, C* to, int64_t stride) {
    worker_.each_pass([&](const auto pass) PKC_LAMBDA {
      C* before = from;
      PKC_NO_UNROLL
      for (int64_t t = 0; t < count; ++t) {
        C* after = to + t * stride;
        const auto y = Op::step(token(pass, t), pass.rows(before), pass.rows(after));
        if constexpr (!Op::kIsBackward) pass.rows(memory_ + at_.result).set(t, y);
        before = after;
      }
    });
  }

  PKC_OUTLINE_ON_CPU void step_back(int64_t t, C* before) {
    worker_.each_pass([&](const auto pass) PKC_LAMBDA {
      const TokenGradients<decltype(pass.rows(before)), decltype(pass.terms(before))> gradients{
          .state = pass.rows(memory_ + at_.state),
          .x = pass.rows(memory_ + at_.result + t * kPitch),
          .gain = pass.rows(memory_ + at_.dgain + t * kPitch),
          .decay = pass.rows(memory_ + at_.ddecay + decay_offset(t)),
          .key = pass.terms(terms(0)),
          .query = pass.terms(terms(1)),
          .row_decay = pass.terms(terms(2)),
      };
      Op::step_back(token(pass, t), pass.rows(before), pass.rows(memory_ + at_.dy)[t], gradients);
    });
  }

  PKC_IN_KERNEL auto token(const auto pass, int64_t t) const {
    const auto x = pass.rows(memory_ + at_.x);
    return Token<D, decltype(x[t]), decltype(pass.rows(memory_))>{
        .size = sizes_.size,
        .x = x[t],
        .gain = pass.rows(memory_ + at_.gain)[t],
        .key = memory_ + at_.key + t * at_.key_pitch,
        .query = memory_ + at_.query + t * at_.key_pitch,
        .decay = pass.rows(memory_ + at_.decay + decay_offset(t)),
        .row_factor = D == DecayAxes::ByTokenAndRow ? memory_ + at_.decay + t * at_.key_pitch : nullptr,
        .dstate = pass.rows(memory_ + at_.state),
    };
  }

  PKC_IN_KERNEL int64_t decay_rows() const { return D == DecayAxes::ByElement ? sizes_.size : 1; }
  PKC_IN_KERNEL int64_t decay_offset(int64_t t) const { return D == DecayAxes::ByToken ? t * kPitch : 0; }
  PKC_IN_KERNEL C* checkpoint(int64_t chunk) const { return memory_ + at_.checkpoints + chunk * at_.state_length; }
  PKC_IN_KERNEL C* terms(int number) const { return memory_ + at_.terms + number * at_.terms_length; }

  const RecurrenceSizes sizes_;
  const Band<AnyCall> band_;
  Worker worker_;
  const RecurrenceBuffers& at_;
  C* const memory_;
};

}  // namespace pkc::PKC_TARGET
