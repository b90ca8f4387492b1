// The schedule for rows that are wide or few. A row's columns follow each other through the lanes, each lane reduces
// its own, and the lanes are then merged. Rows of middling width take each step a group at a time, since merged and
// finished one by one their latency would dominate. A few very wide rows are each shared among the threads.
// Two, four or eight rows whose elements alternate in memory are taken as one, in which each keeps to its own lanes.
#pragma once
#include <utility>

#include "cpu/loops/across_lanes.h"
#include "cpu/loops/row_group.h"

namespace pkc::PKC_TARGET {

// Some columns of a row, and what to prefetch while they are read.
struct Stretch {
  RowRun::Row row;
  int64_t begin, end;
  int64_t rows_ahead;  // or 0, where the next rows would not fit in the cache
  int woven;           // how many rows alternate in it, or 1
  int written = 0;     // the slot of an output that is laid out as the data is, if it is to be prefetched

  // A head must not move the rows to other lanes.
  PKC_INLINE int head(const Stream& stream, int64_t count) const {
    const int head = stream.head(count);
    return head & (woven - 1) ? -1 : head;
  }
};

// Shares one row among some threads, each with its own ports.
struct RowParts {
  static constexpr int64_t kMost = 128;

  const Call& call;
  const Transform* transform;
  int64_t count;
  int woven;

  PKC_OUTLINE void each(RowRun::Row row, Callback<int64_t, Ports&, const Stretch&> work) const {
    split(call.width, count, 1024, [&](int64_t part, int64_t begin, int64_t end) {
      const cpu::OffStack<Ports> ports(call, Lay::ColumnPerLane, transform);
      work(part, *ports, {row, begin, end, 0, woven});
      Io::fence();
    });
  }
};

// The first pass waits for memory unless the rows before have prefetched for it. The last is bound by arithmetic, so
// the trips from memory of the next rows, and of the lines that this row will write, hide behind it.
template <bool IsFirst, bool IsLast, class Pass>
PKC_INLINE void reduce_piece(Pass pass, Streams<Pass::kInputs> in, int64_t count, int head, bool from_memory,
                             int64_t to_output, typename Pass::Reducers& reducers) {
  int taken = 0;
  sweep(count, head, in.are_dense(), [&](auto w, auto live) PKC_LAMBDA {
    using W = decltype(w);
    if constexpr (IsLast) {
      in.template prefetch<Pass::kInputs, W, 2>();
      Stream{in.of[0].at, 0, 0, to_output}.prefetch<W, 2>();
    } else if constexpr (IsFirst && kVectors<W> > 1) {
      if (from_memory) in.template prefetch<Pass::kInputs, W, 3>();
    }
    take_terms<W>(pass, in, live, reducers);
    taken += kVectors<W>;
  });
  settle(reducers, taken);
}

// For each bit i of `rows`, runs passes[i] over the stretch that lies i rows on, and leaves its reducers in lanes[i].
template <bool IsFirst, bool IsLast, class Pass>
__attribute__((noinline)) void reduce_stretches(const Pass* passes, unsigned rows, Ports& __restrict ports,
                                                const Stretch& __restrict stretch,
                                                typename Pass::Reducers* __restrict lanes) {
  const int64_t piece = min<int64_t>(kVectorsPerPiece * kLanes, ports.unbuffered ? INT64_MAX : ports.capacity);
  const int64_t rows_ahead = IsLast ? stretch.rows_ahead : 0;
  const int64_t bytes_ahead = (IsFirst || IsLast) && !stretch.rows_ahead ? kPrefetchBytes : 0;
  for (; rows; rows &= rows - 1) {
    const int i = __builtin_ctz(rows);
    const RowRun::Row row = stretch.row.run[stretch.row.index + i];
    typename Pass::Reducers reducers{};
    for (int64_t column = stretch.begin; column < stretch.end; column += piece) {
      const int64_t count = min(piece, stretch.end - column);
      auto in = ports.open<Pass::kInputs>(row, column, {1, count}, rows_ahead, bytes_ahead);
      reduce_piece<IsFirst, IsLast>(passes[i], in, count, stretch.head(in.of[0], count), bytes_ahead,
                                    uintptr_t(row(stretch.written)) - uintptr_t(row(0)), reducers);
    }
    lanes[i] = reducers;
  }
}

template <bool IsFirst, bool IsLast, class Pass>
__attribute__((noinline)) void reduce_parts(const Pass& pass, const RowParts& parts, RowRun::Row row,
                                            typename Pass::Reducers& lanes) {
  struct Found {
    typename Pass::Reducers of[RowParts::kMost]{};
  };
  const cpu::OffStack<Found> found;
  parts.each(row, [&](int64_t part, Ports& ports, const Stretch& stretch) {
    reduce_stretches<IsFirst, IsLast>(&pass, 1, ports, stretch, found->of + part);
  });
  lanes = {};
  for (int64_t part = 0; part < parts.count; ++part) merge(lanes, found->of[part]);
  settle(lanes, 0);
}

template <class Op>
__attribute__((noinline)) void map_stretch(const Op& shared_op, const PerRowOf<Op, Vector>& group, int lane,
                                           Ports& ports, const Stretch& stretch, bool large) {
  const Op op = shared_op;
  const auto per_row = for_row(group, lane, stretch.woven);
  const int64_t piece = ports.unbuffered ? cpu::kElementsBetweenChecks : ports.capacity;
  for (int64_t column = stretch.begin; column < stretch.end; column += piece) {
    const Window window{1, min(piece, stretch.end - column)};
    auto streams = ports.open<kInputs<Op>, kOutputs<Op>>(stretch.row, column, window);
    const int head = stretch.head(streams.of[kInputs<Op>], window.columns);
    const bool past_cache = large && head >= 0 && ports.writes_in_place(window);
    sweep(window.columns, head, streams.are_dense(), [&](auto w, auto live) PKC_LAMBDA {
      streams.template map<Op, decltype(w)>(live, past_cache,
                                            [&](auto... in) PKC_LAMBDA { return op.map(per_row, in...); });
    });
    ports.close(stretch.row, column, window);
  }
}

// Takes the last pass over a whole group of rows in one loop with the map of the group before, whose loads and stores
// then hide behind its arithmetic. No operand may need a buffer, and a row is one piece.
template <class Op, class Pass>
__attribute__((noinline)) void reduce_and_map_earlier(const Op& shared_op, const Pass* passes,
                                                      const PerRowOf<Op, Vector>& earlier, Ports& __restrict ports,
                                                      const Stretch& __restrict stretch,
                                                      typename Pass::Reducers* __restrict lanes) {
  const Op op = shared_op;
  const Window window{1, stretch.end};
  const RowRun& run = stretch.row.run;
  const auto first_read = ports.open<Pass::kInputs>(stretch.row, 0, window, stretch.rows_ahead);
  auto first_mapped = ports.open<kInputs<Op>, kOutputs<Op>>(run[stretch.row.index - kLanes], 0, window);
  first_mapped.of[kInputs<Op>].ahead = kLanes * run.stride(kInputs<Op>);
  ports.count_work(2 * (kLanes - 1) * window.columns);
  const bool dense = first_mapped.are_dense();
  for (int i = 0; i < kLanes; ++i) {
    const Pass pass = passes[i];
    const auto per_row = for_row(earlier, i, 1);
    auto in = first_read.group(i);
    auto mapped = first_mapped.group(i);
    typename Pass::Reducers reducers{};
    int taken = 0;
    sweep(window.columns, mapped.of[kInputs<Op>].head(window.columns), dense, [&](auto w, auto live) PKC_LAMBDA {
      using W = decltype(w);
      in.template prefetch<Pass::kInputs, W, 2>();
      mapped.of[kInputs<Op>].template prefetch<W, 2>();
      mapped.template map<Op, W>(live, false, [&](auto... inputs) PKC_LAMBDA { return op.map(per_row, inputs...); });
      take_terms<W>(pass, in, live, reducers);
      taken += kVectors<W>;
    });
    settle(reducers, taken);
    lanes[i] = reducers;
  }
}

template <class Op>
class ColumnPerLane : public RowGroups<Op> {
 public:
  using RowGroups<Op>::call;

  // `parts` threads share each row. `walked` is the call itself, or has each `woven` rows as one.
  PKC_INLINE ColumnPerLane(const Call& call, const Op& op, const Transform* transform, int64_t parts,
                           const Call& walked, int woven)
      : RowGroups<Op>(call, op),
        parts_{walked, transform, min(parts, RowParts::kMost), woven},
        group_rows_(is_woven() || (call.shape[call.rank - 1] >= 4 && call.width <= kWidestInGroups) ? kLanes : 1),
        rows_ahead_(!is_woven() && call.rows > 1 && call.width * size_of(call.operand[0].type) <= kRowInCache
                        ? group_rows_
                        : 0),
        past_cache_(bypasses_cache(call)),
        ports_(walked, Lay::ColumnPerLane, transform) {
    const Operand& out = call.operand[kOutputs<Op> ? kInputs<Op> : 0];
    if (kOutputs<Op> && ports_.unbuffered && rows_ahead_ && !past_cache_ && out.step == call.operand[0].step)
      written_ = kInputs<Op>;
  }

  void run(const RowRun& rows) {
    for (int64_t first = 0; first < rows.rows; first += group_rows_) {
      this->select_rows(rows, first, min(group_rows_, rows.rows - first));
      run_rows<Op>(*this);
    }
    if (past_cache_) Io::fence();
  }

  template <int P>
  __attribute__((noinline)) void reduce() {
    if (this->template recalls<P>()) return;
    constexpr bool kIsLast = P == kPasses<Op> - 1;
    auto& group = this->groups_[0];
    const unsigned live = is_woven() ? 1 : group.live();
    if (P > 0 && is_woven()) weave(group.found, parts_.woven);
    Uninitialised<PassOf<Op, P, Vector>, kLanes> passes;
    Uninitialised<ReducersOf<Op, P, Vector>, kLanes> rows;
    for (int i = 0; i < group_rows_; ++i) {
      if (live >> i & 1)
        passes[i] = make_pass<P, Vector>(this->op_, for_row(group.found, i, parts_.woven));
      else
        reset(rows[i]);
    }
    if constexpr (kMapsLate && kIsLast)
      if (std::exchange(owes_map_, false)) {
        reduce_and_map_earlier(this->op_, passes.of, group.per_row, ports_, whole_row(0), rows.of);
        return merge_lanes(rows.of, false, get<P>(group.found));
      }
    if (parts_.count == 1)
      reduce_stretches<P == 0, kIsLast>(passes.of, live, ports_, whole_row(0), rows.of);
    else if (live)
      reduce_parts<P == 0, kIsLast>(passes[0], parts_, whole_row(0).row, rows[0]);
    if (is_woven())
      merge_woven(rows[0], parts_.woven, get<P>(group.found));
    else
      merge_lanes(rows.of, group_rows_ == 1, get<P>(group.found));
  }

  PKC_INLINE void map() {
    auto& group = this->groups_[0];
    // Until the next group's finish, `per_row` stays as it is.
    if (kMapsLate && suits_a_late_map() && group.first + 2 * kLanes <= this->rows_->rows) {
      owes_map_ = true;
      return;
    }
    if (is_woven()) weave(group.per_row, parts_.woven);
    for (int i = 0; i < (is_woven() ? 1 : group.count); ++i) {
      if (group.skips(i) && !is_woven()) continue;
      const auto map = [&](int64_t, Ports& ports, const Stretch& stretch)
                           PKC_LAMBDA { map_stretch(this->op_, group.per_row, i, ports, stretch, past_cache_); };
      if (parts_.count == 1)
        map(0, ports_, whole_row(i));
      else
        parts_.each(whole_row(i).row, map);
    }
  }

 private:
  static constexpr int64_t kWidestInGroups = 256 * kLanes;
  static constexpr int64_t kRowInCache = 600 << 10;
  static constexpr bool kMapsLate = kIsFloat<Real> && kLanes > 1 && requires { requires Op::kMayMapLate; };
  static_assert(!kMapsLate || !(kSkips<Op> || kAmends<Op> || kRecalls<Op> || kTakesShards<Op>));
  static_assert(kWidestInGroups <= kVectorsPerPiece * kLanes);

  PKC_INLINE bool suits_a_late_map() const {
    return group_rows_ == kLanes && parts_.count == 1 && !is_woven() && ports_.unbuffered && !past_cache_;
  }

  PKC_INLINE bool is_woven() const { return kLanes > 2 && parts_.woven > 1; }

  PKC_INLINE Stretch whole_row(int i) const {
    return {(*this->rows_)[this->groups_[0].first + i], 0, parts_.call.width, rows_ahead_, parts_.woven, written_};
  }

  const RowParts parts_;
  const int64_t group_rows_, rows_ahead_;
  const bool past_cache_;
  Ports ports_;
  int written_ = 0;
  bool owes_map_ = false;  // of the group before this one
};

}  // namespace pkc::PKC_TARGET
