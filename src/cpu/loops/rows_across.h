// The row loop shape for wide rows on a class axis that is not the last. Neighbouring rows lie side by side, so each
// lane takes one.
#pragma once
#include "cpu/loops/row_group.h"

namespace pkc::PKC_TARGET {

template <class Op, class V>
class RowsAcross {
 public:
  PKC_INLINE RowsAcross(const Call& call, const Op& op) : call_(call), op_(op) {
    ports_[0] = {call, transform_of(op), true, buffers_};
    // Groups that are read in place share their ports. The others each keep their rows in a part of the buffers.
    in_place_ = ports_[0].unbuffered();
    piece_ = min<int64_t>(call.width, in_place_ ? kColumnsInPlace : min<int64_t>(kVectorsPerPiece, kCapacity / kWidth));
    const int64_t room = piece_ * kWidth;
    most_groups_ = in_place_ ? kMostGroups : int(min<int64_t>(kMostBuffered, kCapacity / room));
    for (int g = 1; !in_place_ && g < most_groups_; ++g) ports_[g] = {call, transform_of(op), true, buffers_, g * room};
  }

  void run(const RowRun& rows) {
    for (int64_t first = 0; first < rows.rows; first += most_groups_ * kWidth) run_tile(rows, first);
  }

 private:
  using Reduction = typename Op::Reduction;
  using Group = RowGroup<Op, V>;
  static constexpr int kWidth = kLanes<V>, kMostGroups = 16, kMostBuffered = 8;
  static constexpr int64_t kColumnsInPlace = 16, kCapacity = Buffer<V>::kCapacity;

  // Groups take turns at each piece of columns, so that memory is read in runs of many cache lines.
  template <class Use>
  PKC_INLINE void each_piece(const RowRun& rows, int count, Use use) {
    for (int64_t column = 0; column < call_.width; column += piece_)
      for (int g = 0; g < count; ++g) {
        const Window window{min(piece_, call_.width - column), groups_[g].count, true};
        progress_.add(window.runs * kWidth);
        use(groups_[g], ports_[in_place_ ? 0 : g], rows[groups_[g].first], column, window);
      }
  }

  PKC_INLINE void run_tile(const RowRun& rows, int64_t first) {
    const int count = int(min<int64_t>(most_groups_, ceil_div(rows.rows - first, kWidth)));
    for (int g = 0; g < count; ++g) {
      groups_[g].start(op_, call_, rows, first + g * kWidth);
      progress_.add(kWidth * call_.options.picks);
      groups_[g].found.leaders = {};
      if constexpr (Op::kHasPeaks) groups_[g].found.peaks = {};
      clear<V>(groups_[g].sums);
    }
    each_piece(rows, count, [&](Group& group, auto& ports, auto row, int64_t column, Window window) PKC_LAMBDA {
      leaders_pass<Reduction>(op_, ports.template read<kLeaderInputs<Op>>(row, column, window), group.found.leaders);
    });
    if constexpr (Op::kHasPeaks)
      each_piece(rows, count, [&](Group& group, auto& ports, auto row, int64_t column, Window window) PKC_LAMBDA {
        peaks_pass<Reduction>(op_, ports.read(row, column, window), group.found.leaders, group.found.peaks);
      });
    const auto next_tile = [&](int slot) { return in_place_ ? most_groups_ * kWidth * rows.stride(slot) : 0; };
    each_piece(rows, count, [&](Group& group, auto& ports, auto row, int64_t column, Window window) PKC_LAMBDA {
      sums_pass<Reduction>(op_, ports.read(row, column, window, next_tile), group.found.leaders, group.found.peaks,
                           group.sums);
    });
    for (int g = 0; g < count; ++g) groups_[g].finish(op_);
    if constexpr (Op::kRecords)
      for (int g = 0; g < count; ++g) groups_[g].record(op_, call_, rows);
    if constexpr (Op::kMaps) {
      if (!call_.has(kOut)) return;
      each_piece(rows, count, [&](Group& group, auto& ports, auto row, int64_t column, Window window) PKC_LAMBDA {
        ports.map(op_, group.finished, row, column, window, false);
      });
      if constexpr (Op::kHasHead)
        for (int g = 0; g < count; ++g) groups_[g].amend(op_, call_, rows);
    }
  }

  const Call& call_;
  const Op& op_;
  bool in_place_;
  int most_groups_;
  int64_t piece_;
  cpu::Progress progress_;
  RowBuffers<V> buffers_;
  RowPorts<V, Op::kInputs> ports_[kMostBuffered];
  Group groups_[kMostGroups];
};

}  // namespace pkc::PKC_TARGET
