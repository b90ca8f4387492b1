// The row loop shape for many rows of middling width. A row's columns lie in the lanes, but a whole group of rows
// takes each pass before one transposition joins the lanes of them all. Joined row by row, the latency would dominate.
#pragma once
#include "cpu/loops/row_group.h"

namespace pkc::PKC_TARGET {

// Sets joined[j] to lane j of field(0), field(1) and so on.
template <class V, class Field>
PKC_INLINE void lanes_by_row(V (&joined)[kLanes<V>], Field field) {
  PKC_UNROLL
  for (int i = 0; i < kLanes<V>; ++i) joined[i] = field(i);
  Memory<V>::transpose(joined);
}

template <class V, class Field, class Join>
PKC_INLINE V join_each_row(Field field, Join join) {
  V lanes[kLanes<V>];
  lanes_by_row(lanes, field);
  return fold(assemble<typename Repeat<V, kLanes<V>>::Type>([&](int j) PKC_LAMBDA { return lanes[j]; }), join);
}

template <class V>
__attribute__((noinline)) void join_leaders(const Leaders<V>* rows, bool with_peak, Leaders<V>& joined) {
  V first[kLanes<V>];
  lanes_by_row(first, [&](int i) PKC_LAMBDA { return rows[i].first; });
  Mask<V> nan = either_nan(first[0], first[0]);
  const TopTwo<V> top =
      top_two<V>(assemble<typename Repeat<V, kLanes<V>>::Type>([&](int j) PKC_LAMBDA { return first[j]; }), nan);
  const auto larger = [](V a, V b) PKC_LAMBDA { return max(a, b); };
  joined.first = select(nan, V(Format<V>::kNan), top.first);
  joined.second = larger(top.second, join_each_row<V>([&](int i) PKC_LAMBDA { return rows[i].second; }, larger));
  if (with_peak)
    joined.peak = join_each_row<V>([&](int i) PKC_LAMBDA { return rows[i].peak; },
                                   [](V a, V b) PKC_LAMBDA { return max_magnitude(a, b); });
}

template <class V>
__attribute__((noinline)) void join_peaks(const Peaks<V>* rows, Peaks<V>& joined) {
  const auto larger = [](V a, V b) PKC_LAMBDA { return max(a, b); };
  joined.above = join_each_row<V>([&](int i) PKC_LAMBDA { return rows[i].above; }, larger);
  joined.below = join_each_row<V>([&](int i) PKC_LAMBDA { return rows[i].below; }, larger);
}

template <class V>
__attribute__((noinline)) void join_sums(const Limbs<Bits<V>>* rows, int stride, Limbs<Bits<V>>& joined) {
  const auto total = [&](auto limb) PKC_LAMBDA {
    return bits(join_each_row<V>([&](int i) PKC_LAMBDA { return from_bits(rows[i * stride].*limb); },
                                 [](V a, V b) PKC_LAMBDA { return from_bits(bits(a) + bits(b)); }));
  };
  using Sum = Limbs<Bits<V>>;
  joined = carried<V>(Sum{total(&Sum::top), total(&Sum::middle), total(&Sum::low)});
}

template <class Op, class V>
class RowsGrouped {
 public:
  static constexpr int64_t kWidest = 256 * kLanes<V>;  // one piece
  static_assert(kWidest <= Buffer<V>::kCapacity && kWidest <= kVectorsPerPiece * kLanes<V>);

  PKC_INLINE RowsGrouped(const Call& call, const Op& op)
      : call_(call), op_(op), past_cache_(bypasses_cache(call)), ports_(call, transform_of(op), false, buffers_) {}

  void run(const RowRun& rows) {
    for (int64_t first = 0; first < rows.rows; first += kLanes<V>) run_group(rows, first);
    if (past_cache_) Memory<V>::fence();
  }

 private:
  using Reduction = typename Op::Reduction;

  PKC_INLINE void run_group(const RowRun& rows, int64_t first) {
    group_.start(op_, call_, rows, first);
    progress_.add(group_.count * row_cost(call_));
    const auto each_row = [&](auto use) PKC_LAMBDA {
      for (int i = 0; i < group_.count; ++i)
        if (!Op::kHasHead || !group_.heads[i].skip) use(i, rows[first + i]);
    };
    const Window window{1, call_.width, false};
    Found<V>& found = group_.found;

    each_row([&](int i, auto row) PKC_LAMBDA {
      leaders_[i] = {};
      leaders_pass<Reduction>(op_, ports_.template read<kLeaderInputs<Op>>(row, 0, window), leaders_[i]);
    });
    join_leaders(leaders_, Op::kHasMagnitude, found.leaders);
    if constexpr (Op::kHasPeaks) {
      each_row([&](int i, auto row) PKC_LAMBDA {
        peaks_[i] = {};
        peaks_pass<Reduction>(op_, ports_.read(row, 0, window), spread_lane(found.leaders, i), peaks_[i]);
      });
      join_peaks(peaks_, found.peaks);
    }
    const auto next_group = [&](int slot) { return kLanes<V> * rows.stride(slot); };
    each_row([&](int i, auto row) PKC_LAMBDA {
      clear<V>(sums_[i]);
      sums_pass<Reduction>(op_, ports_.read(row, 0, window, next_group), spread_lane(found.leaders, i),
                           spread_lane(found.peaks, i), sums_[i]);
    });
    for (int k = 0; k < Op::kSums; ++k) join_sums<V>(&sums_[0][0] + k, Op::kSums, group_.sums[k]);

    group_.finish(op_);
    if constexpr (Op::kRecords) group_.record(op_, call_, rows);
    if constexpr (Op::kMaps) {
      if (!call_.has(kOut)) return;
      each_row([&](int i, auto row)
                   PKC_LAMBDA { ports_.map(op_, spread_lane(group_.finished, i), row, 0, window, past_cache_); });
      if constexpr (Op::kHasHead) group_.amend(op_, call_, rows);
    }
  }

  template <template <class> class S>
  static PKC_INLINE S<V> spread_lane(const S<V>& all, int lane) {
    return in_every_lane<V>(lane_of(all, lane));
  }

  const Call& call_;
  const Op& op_;
  const bool past_cache_;
  cpu::Progress progress_;
  RowBuffers<V> buffers_;
  RowPorts<V, Op::kInputs> ports_;
  RowGroup<Op, V> group_;
  Leaders<V> leaders_[kLanes<V>];
  Peaks<V> peaks_[kLanes<V>];
  Limbs<Bits<V>> sums_[kLanes<V>][Op::kSums] = {};
};

}  // namespace pkc::PKC_TARGET
