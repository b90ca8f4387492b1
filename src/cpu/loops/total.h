// The total loop shape, in the order that shapes/total.h fixes.
#pragma once
#include "cpu/loops/schedule.h"
#include "shapes/total.h"

namespace pkc::PKC_TARGET {

template <class Wide>
class Chunk {
 public:
  int64_t count = 0;

  void add(int64_t terms, auto term) {
    for (int64_t done = 0; done < terms;) {
      Wide* lanes = partial_ + count % kTotalLanes;
      const int64_t run = min(terms - done, kTotalLanes - count % kTotalLanes);
      if (count < kTotalLanes)
        for (int64_t i = 0; i < run; ++i) lanes[i] = Wide{};
#pragma omp simd
      for (int64_t i = 0; i < run; ++i) lanes[i] = lanes[i] + term(done + i);
      done += run;
      count += run;
    }
  }

  // Adding the lanes that have no term would change nothing.
  Wide take() {
    int64_t live = min<int64_t>(count, kTotalLanes);
    for (int64_t half = kTotalLanes / 2; half; half /= 2) {
      for (int64_t i = 0; i + half < live; ++i) partial_[i] = partial_[i] + partial_[i + half];
      live = min(live, half);
    }
    count = 0;
    return live ? partial_[0] : Wide{};
  }

 private:
  Wide partial_[kTotalLanes];
};

template <class Op>
void run_total(const Call& call, const Op& op) {
  struct Levels {
    Chunk<typename Op::Wide> terms, chunks;
  };
  const cpu::OffStack<Levels> levels;
  auto& terms = levels->terms;
  auto& chunks = levels->chunks;
  const auto close_chunk = [&] { chunks.add(1, [sum = terms.take()](int64_t) { return sum; }); };
  const auto all = first_operands<Op>(call);
  const int64_t step = call.operand[0].step;
  each_piece(call, [&](const char* row, int64_t width) {
    for (int64_t column = 0; column < width;) {
      if (terms.count == kTotalChunk) close_chunk();
      const int64_t count = min(width - column, kTotalChunk - terms.count);
      const auto add = [&](auto stride) {
        terms.add(count, [&](int64_t i) { return widened(op.term(all, row + (column + i) * stride)); });
      };
      step == sizeof(float) ? add(Int<sizeof(float)>()) : add(step);  // the first uses vectors
      column += count;
    }
  });
  if (chunks.count) close_chunk();
  op.record(all, chunks.count ? chunks.take() : terms.take());
}

}  // namespace pkc::PKC_TARGET
