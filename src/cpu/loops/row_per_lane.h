// The schedule for short rows, and for rows that lie side by side because the class axis is not the last. Each lane
// takes a row, and each vector is one column of a group. Several groups take each step in turn, so that one's latency
// hides behind the next and memory is read in runs of many cache lines.
#pragma once
#include "cpu/loops/row_group.h"

namespace pkc::PKC_TARGET {

constexpr int64_t kWidestShortRow = 64;

template <class Op>
class RowPerLane : public RowGroups<Op> {
 public:
  using RowGroups<Op>::call;

  PKC_INLINE RowPerLane(const Call& call, const Op& op, const Transform* transform)
      : RowGroups<Op>(call, op), ports_(call, Lay::RowPerLane, transform) {
    // A buffer that holds the whole of its rows is filled once for all the passes.
    const int64_t columns_in_buffer = min<int64_t>(kVectorsPerPiece, ports_.capacity / kLanes);
    piece_ = min(call.width, columns_in_buffer);
    const int64_t groups = ports_.unbuffered ? this->kMostGroups : ports_.capacity / (piece_ * kLanes);
    most_rows_ = min<int64_t>(this->kMostGroups, groups) * kLanes;
  }

  void run(const RowRun& rows) {
    for (int64_t first = 0; first < rows.rows; first += tile_rows_) {
      tile_rows_ = min(most_rows_, rows.rows - first);
      // A short group needs a buffer. So it goes by itself, or is filled with rows that are then done twice.
      if (ports_.unbuffered && tile_rows_ > kLanes) tile_rows_ -= tile_rows_ % kLanes;
      if (ports_.unbuffered && tile_rows_ < kLanes && first > 0 && keeps_inputs()) {
        first = rows.rows - kLanes;
        tile_rows_ = kLanes;
      }
      this->select_rows(rows, first, tile_rows_);
      run_rows<Op>(*this);
    }
  }

  template <int P>
  __attribute__((noinline)) void reduce() {
    if (this->template recalls<P>()) return;
    using Pass = PassOf<Op, P, Vector>;
    const Op op = this->op_;
    // The last pass is bound by arithmetic, so the next rows' trip from memory hides behind it.
    constexpr bool kPrefetches = P == kPasses<Op> - 1;
    Uninitialised<Pass, RowGroups<Op>::kMostGroups> passes;
    for (int g = 0; g < this->count_; ++g) {
      passes[g] = make_pass<P, Vector>(op, this->groups_[g].found);
      reset(get<P>(this->groups_[g].found));
    }
    each_piece([&](RowRun::Row row, int64_t column, Window window) PKC_LAMBDA {
      // Long rows would leave the cache before they were needed, so a lone pass asks for its own later columns.
      const bool looks_along = kPasses<Op> == 1 && call.width > kWidestShortRow;
      auto tile = ports_.open<Pass::kInputs>(row, column, window, kPrefetches && !looks_along ? most_rows_ : 0,
                                             looks_along ? kColumnsAhead * call.operand[0].step : 0);
      int64_t columns = window.columns;
      if constexpr (kPasses<Op> == 1) reduce_unrolled<P>(passes.of, tile, columns);
      if (this->count_ == 1 && hold_reals(tile))
        reduce_alone(passes[0], tile, columns, get<P>(this->groups_[0].found));
      else
        each_step(tile, columns, [&](int g, auto in, auto live) PKC_LAMBDA {
          if (kPrefetches) in.template prefetch<Pass::kInputs, Vector, 2>();
          take_terms<Vector>(passes[g], in, live, get<P>(this->groups_[g].found));
        });
      for (int g = 0; g < this->count_; ++g) settle(get<P>(this->groups_[g].found), int(window.columns));
    });
  }

  __attribute__((noinline)) void map() {
    const Op op = this->op_;
    each_piece([&](RowRun::Row row, int64_t column, Window window) PKC_LAMBDA {
      const auto tile = ports_.open<kInputs<Op>, kOutputs<Op>>(row, column, window);
      each_step(tile, window.columns, [&](int g, auto streams, auto live) PKC_LAMBDA {
        streams.template map<Op, Vector>(
            live, false, [&](auto... in) PKC_LAMBDA { return op.map(this->groups_[g].per_row, in...); });
      });
      ports_.close(row, column, window);
    });
  }

 private:
  static constexpr int kColumnsAhead = 8;

  // An output either is an input or lies apart from it.
  PKC_INLINE bool keeps_inputs() const {
    bool keeps = true;
    for (int out = kInputs<Op>; out < kInputs<Op> + kOutputs<Op>; ++out)
      for (int in = 0; in < kInputs<Op>; ++in) keeps &= call.operand[out].data != call.operand[in].data;
    return keeps;
  }

  template <int Count>
  static PKC_INLINE bool hold_reals(const Streams<Count>& tile) {
    bool all = true;
    each_index<Count>([&](auto i) PKC_LAMBDA { all &= tile.of[i].type == kTypeOf<Real>; });
    return all;
  }

  template <int Count>
  static PKC_INLINE void next_column(Streams<Count>& tile) {
    each_index<Count>([&](auto i) PKC_LAMBDA { tile.of[i].at += tile.of[i].stride; });
  }

  // An op of one pass is so short that its reducers' trips through memory would be most of it. So each group takes
  // several columns at once, until too few are left.
  template <int P, class Pass>
  PKC_INLINE void reduce_unrolled(const Pass* passes, Streams<Pass::kInputs>& tile, int64_t& columns) {
    using Unrolled = typename Repeat<Vector, Io::kUnroll>::Type;
    for (const int count = this->count_; columns >= Io::kUnroll; columns -= Io::kUnroll) {
      for (int g = 0; g < count; ++g) {
        auto in = tile.group(g);
        auto asked = in;
        each_index<Io::kUnroll>([&](int) PKC_LAMBDA {
          asked.template prefetch<Pass::kInputs, Vector, 2>();
          next_column(asked);
        });
        take_terms<Unrolled>(passes[g], in, Full{}, get<P>(this->groups_[g].found));
      }
      each_index<Io::kUnroll>([&](int) PKC_LAMBDA { next_column(tile); });
    }
  }

  // A lone group would wait for its reducers' trips through memory, so they stay in registers.
  template <class Pass>
  static PKC_INLINE void reduce_alone(Pass pass, Streams<Pass::kInputs> tile, int64_t columns,
                                      typename Pass::Reducers& found) {
    auto reducers = found;
    for (; columns > 0; --columns) {
      auto in = tile;
      take_terms<Vector>(pass, in, Dense{}, reducers);
      next_column(tile);
    }
    found = reducers;
  }

  // Every group takes a column before any takes the next. In place, that is the order of memory.
  template <int Count>
  PKC_INLINE void each_step(Streams<Count> tile, int64_t columns, auto use) {
    const auto run = [&, count = this->count_](auto live) PKC_LAMBDA {
      for (; columns > 0; --columns) {
        for (int g = 0; g < count; ++g) use(g, tile.group(g), live);
        next_column(tile);
      }
    };
    // To a step that takes one vector, any stream of Reals is dense.
    if constexpr (kIsFloat<Real>)
      if (!hold_reals(tile)) return run(Full{});
    run(Dense{});
  }

  PKC_INLINE void each_piece(auto use) {
    const RowRun::Row row = (*this->rows_)[this->groups_[0].first];
    for (int64_t column = 0; column < call.width; column += piece_)
      use(row, column, Window{tile_rows_, min(piece_, call.width - column)});
  }

  int64_t piece_, most_rows_, tile_rows_;
  Ports ports_;
};

}  // namespace pkc::PKC_TARGET
