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
      if (ports_.unbuffered && tile_rows_ > kLanes) tile_rows_ -= tile_rows_ % kLanes;  // a short group needs a buffer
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
      get<P>(this->groups_[g].found) = {};
    }
    each_piece([&](RowRun::Row row, int64_t column, Window window) PKC_LAMBDA {
      const auto tile = ports_.open<Pass::kInputs>(row, column, window, kPrefetches ? most_rows_ : 0);
      each_vector(tile, window.columns, [&](int g, auto in, auto live) PKC_LAMBDA {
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
      each_vector(tile, window.columns, [&](int g, auto streams, auto live) PKC_LAMBDA {
        streams.template map<Op, Vector>(
            live, false, [&](auto... in) PKC_LAMBDA { return op.map(this->groups_[g].per_row, in...); });
      });
      ports_.close(row, column, window);
    });
  }

 private:
  // Every group takes a column before any takes the next. In place, that is the order of memory.
  template <int Count>
  PKC_INLINE void each_vector(Streams<Count> tile, int64_t columns, auto use) {
    const auto run = [&, count = this->count_](auto live) PKC_LAMBDA {
      for (; columns > 0; --columns) {
        for (int g = 0; g < count; ++g) use(g, tile.group(g), live);
        each_index<Count>([&](auto i) PKC_LAMBDA { tile.of[i].at += tile.of[i].stride; });
      }
    };
    // To a step that takes one vector, any stream of Reals is dense.
    bool dense = true;
    each_index<Count>([&](auto i) PKC_LAMBDA { dense &= tile.of[i].type == kTypeOf<Real>; });
    if constexpr (kIsFloat<Real>)
      if (!dense) return run(Full{});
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
