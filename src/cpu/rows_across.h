// The row loop shape with one row in each lane: for short rows, which are transposed into a buffer, and for a class
// axis that is not the last, where neighbouring rows already lie side by side.
#pragma once
#include "cpu/rows_along.h"

namespace pkc::PKC_TARGET {

template <class Op, class V>
class RowsAcross {
 public:
  using C = Scalar<V>;
  using Reduction = typename Op::Reduction;
  static constexpr int kMostGroups = 16;

  PKC_INLINE RowsAcross(const Call& call, const Op& op) : call_(call), op_(op) {
    constexpr int64_t kCapacity = Buffer<V>::kCapacity;
    ports_[0] = {call, transform_of(op), true, buffers_};
    // Groups that are read in place share their ports. The others each keep their rows in a part of the buffers.
    share_ports_ = ports_[0].unbuffered();
    piece_ = smaller<int64_t>(call.width, 64);
    const int64_t room = piece_ * kLanes<V>;
    groups_ = share_ports_ ? kMostGroups : int(smaller<int64_t>(kMostGroups / 2, kCapacity / room));
    for (int g = 1; !share_ports_ && g < groups_; ++g) ports_[g] = {call, transform_of(op), true, buffers_, g * room};
  }

  void run(int64_t first, int64_t end) {
    const int64_t together = groups_ * kLanes<V>;
    while (first < end) {
      const RowRun rows(call_, first, end);
      for (int64_t i = 0; i < rows.rows; i += together) run_tile(rows, i, int(smaller(together, rows.rows - i)));
      first += rows.rows;
    }
  }

 private:
  struct Group {
    Leaders<V> leaders;
    Peaks<V> peaks;
    Limbs<Bits<V>> sums[Op::kSums];
    Given<V> given;
    Finish<V> finish;
  };

  // Groups take turns at each piece of columns, so that memory is read in runs of many cache lines.
  template <class Use>
  PKC_INLINE void each_piece(const RowRun& rows, int64_t first, int count, Use use) {
    for (int64_t column = 0; column < call_.width; column += piece_)
      for (int g = 0; g * kLanes<V> < count; ++g) {
        const Window window{smaller(piece_, call_.width - column), smaller(kLanes<V>, count - g * kLanes<V>), true};
        use(state_[g], ports_[share_ports_ ? 0 : g], rows[first + g * kLanes<V>], column, window);
      }
  }

  PKC_INLINE void run_tile(const RowRun& rows, int64_t first, int count) {
    const int groups = int(divide_up(count, kLanes<V>));
    for (int g = 0; g < groups; ++g) {
      state_[g].leaders = {}, state_[g].peaks = {}, state_[g].given = {};
      for (auto& sum : state_[g].sums) sum = {};
    }
    for (int i = 0; i < count; ++i) {
      heads_[i] = op_.head(call_, rows[first + i]);
      if constexpr (Op::kTakesGiven) set_lane(state_[i / kLanes<V>].given, i % kLanes<V>, heads_[i].given);
    }

    const auto next_lines = [](int) { return 2 * kCacheLine; };
    each_piece(rows, first, count, [&](Group& group, auto& ports, auto row, int64_t column, Window window) PKC_LAMBDA {
      leaders_pass<Reduction>(op_,
                              ports.template read<Op::kHasMagnitude ? Op::kInputs : 1>(row, column, window, next_lines),
                              group.leaders);
    });
    if constexpr (Op::kHasPeaks)
      each_piece(rows, first, count,
                 [&](Group& group, auto& ports, auto row, int64_t column, Window window) PKC_LAMBDA {
                   peaks_pass<Reduction>(op_, ports.read(row, column, window, next_lines),
                                         Anchors<V>(group.leaders, {}), group.peaks);
                 });
    each_piece(rows, first, count, [&](Group& group, auto& ports, auto row, int64_t column, Window window) PKC_LAMBDA {
      sums_pass<Reduction>(op_, ports.read(row, column, window, next_lines), Anchors<V>(group.leaders, group.peaks),
                           group.sums);
    });
    for (int g = 0; g < groups; ++g) {
      Found<V> found;
      found.leaders = state_[g].leaders, found.peaks = state_[g].peaks;
      PKC_UNROLL
      for (int k = 0; k < Op::kSums; ++k) found.sum[k] = as_floats<V>(state_[g].sums[k]);
      state_[g].finish = finish_rows(op_, found, state_[g].given);
    }

    const auto finish = [&](int i) PKC_LAMBDA { return lane_of(state_[i / kLanes<V>].finish, i % kLanes<V>); };
    for (int i = 0; i < count; ++i) op_.record(call_, rows[first + i], heads_[i], finish(i));
    if constexpr (Op::kMaps) {
      if (!call_.has(kOut)) return;
      each_piece(rows, first, count,
                 [&](Group& group, auto& ports, auto row, int64_t column, Window window)
                     PKC_LAMBDA { ports.map(op_, group.finish, row, column, window, false); });
      for (int i = 0; i < count; ++i)
        heads_[i].skip ? write_zeros(call_, rows[first + i])
                       : op_.amend(call_, rows[first + i], heads_[i], finish(i), 0, call_.width);
    }
  }

  const Call& call_;
  const Op& op_;
  bool share_ports_;
  int groups_;
  int64_t piece_;
  RowBuffers<V> buffers_;
  RowPorts<V, Op::kInputs> ports_[kMostGroups / 2];
  Group state_[kMostGroups];
  Head<C> heads_[kMostGroups * kLanes<V>];
};

}  // namespace pkc::PKC_TARGET
