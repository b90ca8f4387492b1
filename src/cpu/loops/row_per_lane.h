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
    piece_ = min(call.width, ports_.unbuffered && call.width > kWidestInOnePiece ? kColumnsInPlace : columns_in_buffer);
    most_rows_ = min<int64_t>(this->kMostGroups, ports_.capacity / (piece_ * kLanes)) * kLanes;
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
    using Pass = PassOf<Op, P, Vector>;
    const Op op = this->op_;
    // The last pass is bound by arithmetic, so the next rows' trip from memory hides behind it.
    constexpr bool kPrefetches = P == kPasses<Op> - 1;
    each_piece([&](RowRun::Row row, int64_t column, Window window) PKC_LAMBDA {
      const auto tile = ports_.open<Pass::kInputs>(row, column, window, kPrefetches ? most_rows_ : 0);
      for (int g = 0; g < this->count_; ++g) {
        auto& found = this->groups_[g].found;
        const Pass pass = make_pass<P, Vector>(op, found);
        typename Pass::Reducers reducers{};
        if (column > 0) reducers = get<P>(found);
        auto in = tile.group(g);
        sweep_vectors(window.columns, [&](auto w, Full live) PKC_LAMBDA {
          if (kPrefetches && in.of[0].ahead) prefetch_columns<decltype(w)>(in);
          take_terms<decltype(w)>(pass, in, live, reducers);
        });
        settle(reducers, int(window.columns));
        get<P>(found) = reducers;
      }
    });
  }

  __attribute__((noinline)) void map() {
    const Op op = this->op_;
    each_piece([&](RowRun::Row row, int64_t column, Window window) PKC_LAMBDA {
      const auto tile = ports_.open<kInputs<Op>, kOutputs<Op>>(row, column, window);
      for (int g = 0; g < this->count_; ++g) {
        const auto per_row = this->groups_[g].per_row;
        auto streams = tile.group(g);
        sweep_vectors(window.columns, [&](auto w, Full live) PKC_LAMBDA {
          streams.template map<Op, decltype(w)>(live, false,
                                                [&](auto... in) PKC_LAMBDA { return op.map(per_row, in...); });
        });
      }
      ports_.close(row, column, window);
    });
  }

 private:
  // In place, each column is in a cache line of its own. Where two groups share it, it must last until the second.
  static constexpr bool kSharesLines = kLanes > 1 && sizeof(Vector) < kCacheLine;
  static constexpr int64_t kWidestInOnePiece = kSharesLines ? 24 : kWidestShortRow;
  static constexpr int64_t kColumnsInPlace = kSharesLines ? 8 : 16;

  PKC_INLINE void each_piece(auto use) {
    const RowRun::Row row = (*this->rows_)[this->groups_[0].first];
    for (int64_t column = 0; column < call.width; column += piece_)
      use(row, column, Window{tile_rows_, min(piece_, call.width - column)});
  }

  template <class W, int Count>
  static PKC_INLINE void prefetch_columns(Streams<Count> in) {
    each_index<kVectors<W>>([&](int) PKC_LAMBDA {
      in.template prefetch<Count, Vector, 2>();
      each_index<Count>([&](auto i) PKC_LAMBDA { in.of[i].ahead += in.of[i].stride; });
    });
  }

  int64_t piece_, most_rows_, tile_rows_;
  Ports ports_;
};

}  // namespace pkc::PKC_TARGET
