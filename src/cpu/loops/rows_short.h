// The row loop shape for short rows. They are turned into a tile with one row in each lane and one vector a column,
// which the passes read directly: with so few columns, opening a stream would cost more than the pass.
#pragma once
#include "cpu/loops/row_group.h"

namespace pkc::PKC_TARGET {

template <class Op, class V>
class RowsShort {
 public:
  static constexpr int kWidest = 64;

  PKC_INLINE RowsShort(const Call& call, const Op& op)
      : call_(call),
        op_(op),
        width_(int(call.width)),
        room_(width_ * kLanes<V>),
        most_groups_(int(min<int64_t>(kMostGroups, Buffer<V>::kCapacity / room_))) {
    for (int g = 0; g < most_groups_; ++g) ports_[g] = {call, transform_of(op), true, buffers_, g * room_};
    for (int i = 1; i < Op::kInputs; ++i)
      if (!call.has(kData + i)) memset(buffers_.in[i].data, 0, size_t(most_groups_ * room_) * sizeof(Scalar<V>));
  }

  // Several groups take each step in turn, so that one's latency hides behind the next.
  void run(const RowRun& rows) {
    for (int64_t first = 0; first < rows.rows; first += most_groups_ * kLanes<V>) {
      const int count = int(min<int64_t>(most_groups_, ceil_div(rows.rows - first, kLanes<V>)));
      progress_.add(count * kLanes<V> * row_cost(call_));
      for (int g = 0; g < count; ++g) {
        groups_[g].start(op_, call_, rows, first + g * kLanes<V>);
        ports_[g].fill_buffers(rows[groups_[g].first], window(g));
      }
      reduce(count);
      for (int g = 0; g < count; ++g) groups_[g].finish(op_);
      if constexpr (Op::kRecords)
        for (int g = 0; g < count; ++g) groups_[g].record(op_, call_, rows);
      if constexpr (Op::kMaps) {
        if (!call_.has(kOut)) continue;
        map(count);
        for (int g = 0; g < count; ++g) ports_[g].empty_buffer(rows[groups_[g].first], window(g));
        if constexpr (Op::kHasHead)
          for (int g = 0; g < count; ++g) groups_[g].amend(op_, call_, rows);
      }
    }
  }

 private:
  static constexpr int kMostGroups = 8;

  PKC_INLINE Window window(int g) const { return {width_, groups_[g].count, true}; }

  template <class Use>
  PKC_INLINE void each_column(int g, Use use) const {
    const auto from = [&](int input, int at) {
      return Memory<V>::template load<kTypeOf<V>>(reinterpret_cast<const char*>(buffers_.in[input].data + at), Full{});
    };
    for (int at = g * room_, end = at + room_; at < end; at += kLanes<V>)
      use(Inputs<V>{from(0, at), from(1, at), from(2, at)}, at);
  }

  __attribute__((noinline)) void reduce(int count) {
    const Op op = op_;
    for (int g = 0; g < count; ++g) {
      Leaders<V> leaders;
      Mask<V> nan = either_nan(V(0), V(0));
      each_column(g, [&](Inputs<V> in, int) PKC_LAMBDA {
        nan = nan | either_nan(in.x, in.x);
        leaders.second = max(leaders.second, min(leaders.first, in.x)), leaders.first = max(leaders.first, in.x);
        if constexpr (Op::kHasMagnitude) leaders.peak = max_magnitude(leaders.peak, op.magnitude(in));
      });
      leaders.first = select(nan, V(Format<V>::kNan), leaders.first);
      groups_[g].found.leaders = leaders;
    }
    for (int g = 0; g < count; ++g) {
      Found<V>& found = groups_[g].found;
      if constexpr (Op::kHasPeaks) {
        const Anchors<V> anchors(found.leaders, {});
        Peaks<V> peaks;
        each_column(g, [&](Inputs<V> in, int) PKC_LAMBDA { peaks.take(op.sized_term(anchors, in)); });
        found.peaks = peaks;
      }
      const Anchors<V> anchors = found.anchors();
      Limbs<Bits<V>> sums[Op::kSums];
      clear<V>(sums);
      each_column(g, [&](Inputs<V> in, int) PKC_LAMBDA { add_terms(op, anchors, in, sums); });
      PKC_UNROLL
      for (int k = 0; k < Op::kSums; ++k) settle<V>(sums[k], width_), groups_[g].sums[k] = sums[k];
    }
  }

  __attribute__((noinline)) void map(int count) {
    const Op op = op_;
    for (int g = 0; g < count; ++g) {
      const Finish<V> finished = groups_[g].finished;
      each_column(g, [&](Inputs<V> in, int at) PKC_LAMBDA {
        Memory<V>::template store<kTypeOf<V>>(reinterpret_cast<char*>(buffers_.out.data + at), op.map(finished, in),
                                              Full{});
      });
    }
  }

  const Call& call_;
  const Op& op_;
  const int width_, room_, most_groups_;
  cpu::Progress progress_;
  RowBuffers<V> buffers_;
  RowPorts<V, Op::kInputs> ports_[kMostGroups];
  RowGroup<Op, V> groups_[kMostGroups];
};

}  // namespace pkc::PKC_TARGET
