// The elementwise loop shape.
#pragma once
#include "cpu/io/port.h"
#include "cpu/loops/schedule.h"
#include "ops/dropout.h"

namespace pkc::PKC_TARGET {

struct Draw {
  uint64_t seed, counter, step;
};

template <class Op, class V>
void map_piece(const void* erased_op, const Piece<V>& given, Draw draw) {
  const Op op = *static_cast<const Op*>(erased_op);
  Piece<V> piece = given;
  typename Memory<V>::Counters counters(draw.counter, draw.step);
  const int head = piece.head_for(piece.out[0]);
  const bool past_cache = piece.past_cache && head >= 0;
  sweep<V>(piece.count, head, [&](auto w, auto live) PKC_LAMBDA {
    using W = decltype(w);
    if constexpr (kVectors<W> > 1) piece.template prefetch<Op::kInputs, W, 3>();
    Inputs<W> in = piece.template load<Op::kInputs, W>(live);
    if constexpr (Op::kRandom)
      in.keep = assemble<Mask<W>>([&](int) PKC_LAMBDA {
        const auto keep = counters.keep(draw.seed, op.threshold);
        if constexpr (std::is_same_v<decltype(live), Full>)
          counters.advance(kLanes<V> * draw.step);
        else
          counters.advance(uint64_t(live) * draw.step);
        return keep;
      });
    const Outputs<W> out = op(in);
    piece.out[0].template store<false>(out.first, live, past_cache);
    if constexpr (Op::kOutputs > 1)
      if (piece.out[1].at) piece.out[1].template store<true>(out.second, live);
  });
}

// An op with its type erased, so that the code which walks the arrays is compiled once.
template <class V>
struct MapKernel {
  void (*run)(const void* op, const Piece<V>&, Draw);
  const void* op;
  int inputs, outputs;
  bool random;

  template <class Op>
  explicit MapKernel(const Op& op)
      : run(map_piece<Op, V>), op(&op), inputs(Op::kInputs), outputs(Op::kOutputs), random(Op::kRandom) {}
};

template <class V>
class Mapper {
 public:
  Mapper(const Call& call, const MapKernel<V>& kernel, bool past_cache)
      : call_(call), kernel_(kernel), past_cache_(past_cache) {
    bool unbuffered = true;
    // The loop aligns itself to the output, so a buffer that is misaligned by as much is read without split lines.
    const Operand& out = call.operand[kOut];
    const int skew = int(uintptr_t(out.data) >> __builtin_ctz(size_of(out.type)) & (kLanes<V> - 1));
    for (int i = 0; i < kernel.inputs; ++i)
      in_[i] = {call, kData + i, false, buffers_[i].data + skew}, unbuffered &= in_[i].unbuffered();
    for (int i = 0; i < kernel.outputs; ++i)
      out_[i] = {call, kOut + i, false, buffers_[3 + i].data}, unbuffered &= out_[i].unbuffered();
    longest_ = unbuffered ? cpu::kElementsBetweenChecks : kBuffered;
    if (kernel.random) draw_ = {seed_of(call), 0, counter_step(call)};
  }
  ~Mapper() {
    if (past_cache_) Memory<V>::fence();
  }

  void run(int64_t first_row, int64_t end_row, int64_t begin, int64_t end) {
    const int64_t together = end_row - first_row > 1 ? rows_together(end - begin) : 1;
    while (first_row < end_row) {
      const RowRun rows(call_, first_row, end_row, kSecondOut + 1);
      for (int64_t i = 0; i < rows.rows; i += together)
        for (int64_t column = begin, length; column < end; column += length) {
          length = min(end - column, longest_);
          if (kernel_.random) draw_.counter = row_counter(call_, first_row + i) + uint64_t(column) * draw_.step;
          run_window(rows[i], column, {min(together, rows.rows - i), length, false});
        }
      first_row += rows.rows;
    }
  }

 private:
  static constexpr int64_t kBuffered = Buffer<V>::kCapacity, kShortRow = 128;

  // Rows are run as one, with a bias repeated in its buffer. That repays copying other operands only if they are short.
  int64_t rows_together(int64_t length) const {
    const Operand& counter = call_.operand[kCounter];
    const bool counts_on =
        !kernel_.random || uint64_t(counter.stride[call_.rank - 1]) == uint64_t(length) * uint64_t(counter.step);
    bool dense = length * 2 <= kBuffered;
    for (int slot = kData; slot <= kSecondOut; ++slot) {
      const int64_t stride = call_.operand[slot].stride[call_.rank - 1];
      dense &= stride == 0 || stride == length * call_.operand[slot].step;
    }
    return (length <= kShortRow || dense) && counts_on ? kBuffered / length : 1;
  }

  PKC_INLINE void run_window(RowRun::Row row, int64_t column, Window window) {
    const auto at = [&](int slot) { return row(slot) + column * call_.operand[slot].step; };
    Piece<V> piece;
    piece.count = Port<V>::elements(window), piece.past_cache = past_cache_ && out_[0].fits(window);
    piece.across = false;
    progress_.add(piece.count);
    for (int i = 0; i < kernel_.inputs; ++i) piece.in[i] = in_[i].read(at(kData + i), window, kPrefetchBytes);
    for (int i = 0; i < kernel_.outputs; ++i) piece.out[i] = out_[i].begin_write(at(kOut + i), window);
    kernel_.run(kernel_.op, piece, draw_);
    for (int i = 0; i < kernel_.outputs; ++i) out_[i].end_write(at(kOut + i), window);
  }

  const Call& call_;
  const MapKernel<V>& kernel_;
  const bool past_cache_;
  int64_t longest_;
  Draw draw_{};
  cpu::Progress progress_;
  Port<V> in_[3], out_[2];
  Buffer<V> buffers_[5];
};

// One short contiguous run of the computing type is most small calls, and needs no ports.
template <class V>
PKC_INLINE bool run_directly(const Call& call, const MapKernel<V>& kernel) {
  if (call.rows != 1 || call.width > kElementsPerTask || call.has(kSecondOut)) return false;
  Piece<V> piece;
  const auto open = [&](Stream<V>& stream, const Operand& operand) {
    stream = {operand.data, sizeof(V), kPrefetchBytes, kTypeOf<V>};
    return operand.type == kTypeOf<V> && operand.step == sizeof(Scalar<V>);
  };
  for (int i = 0; i < kernel.inputs; ++i)
    if (!open(piece.in[i], call.operand[kData + i])) return false;
  if (!open(piece.out[0], call.operand[kOut])) return false;
  piece.out[1] = {}, piece.count = call.width, piece.past_cache = piece.across = false;
  kernel.run(kernel.op, piece, kernel.random ? Draw{seed_of(call), row_counter(call, 0), counter_step(call)} : Draw{});
  return true;
}

template <class V>
void run_map(const Call& call, const MapKernel<V>& kernel) {
  if (run_directly(call, kernel)) return;
  const int64_t tasks = task_count(call.rows * call.width);
  const bool by_rows = call.rows >= tasks, past_cache = bypasses_cache(call);
  split(by_rows ? call.rows : call.width, tasks, by_rows ? 1 : 1024, [&](int64_t, int64_t begin, int64_t end) {
    const cpu::OffStack<Mapper<V>> mapper(call, kernel, past_cache);
    by_rows ? mapper->run(begin, end, 0, call.width) : mapper->run(0, call.rows, begin, end);
  });
}

}  // namespace pkc::PKC_TARGET
