// The schedule for rows that are wide or few. A row's columns follow each other through the lanes, each lane reduces
// its own, and the lanes are then merged. Rows of middling width take each step a group at a time, since merged and
// finished one by one their latency would dominate. A few very wide rows are each shared among the threads.
#pragma once
#include "cpu/loops/row_group.h"

namespace pkc::PKC_TARGET {

// Some columns of a row, and what to prefetch while they are read.
struct Stretch {
  RowRun::Row row;
  int64_t begin, end;
  int64_t rows_ahead;  // or 0, where the next rows would not fit in the cache
};

// Shares one row among some threads, each with its own ports.
struct RowParts {
  static constexpr int64_t kMost = 128;

  const Call& call;
  const Transform* transform;
  int64_t count;

  PKC_OUTLINE void each(RowRun::Row row, Callback<int64_t, Ports&, const Stretch&> work) const {
    split(call.width, count, 1024, [&](int64_t part, int64_t begin, int64_t end) {
      const cpu::OffStack<Ports> ports(call, Lay::ColumnPerLane, transform);
      work(part, *ports, {row, begin, end, 0});
      Io::fence();
    });
  }
};

// The first pass waits for memory unless the rows before have prefetched for it. The last is bound by arithmetic, so
// the next rows' trip from memory hides behind it.
template <bool IsFirst, bool IsLast, class Pass>
PKC_INLINE void reduce_piece(Pass pass, Streams<Pass::kInputs> in, int64_t count, bool from_memory,
                             typename Pass::Reducers& reducers) {
  int taken = 0;
  sweep(count, in.of[0].head(count), in.are_dense(), [&](auto w, auto live) PKC_LAMBDA {
    using W = decltype(w);
    if constexpr (IsLast) {
      in.template prefetch<Pass::kInputs, W, 2>();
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
      reduce_piece<IsFirst, IsLast>(passes[i], in, count, bytes_ahead, reducers);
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
  const auto per_row = in_every_lane(group, lane);
  const int64_t piece = ports.unbuffered ? cpu::kElementsBetweenChecks : ports.capacity;
  for (int64_t column = stretch.begin; column < stretch.end; column += piece) {
    const Window window{1, min(piece, stretch.end - column)};
    auto streams = ports.open<kInputs<Op>, kOutputs<Op>>(stretch.row, column, window);
    const int head = streams.of[kInputs<Op>].head(window.columns);
    const bool past_cache = large && head >= 0 && ports.writes_in_place(window);
    sweep(window.columns, head, streams.are_dense(), [&](auto w, auto live) PKC_LAMBDA {
      streams.template map<Op, decltype(w)>(live, past_cache,
                                            [&](auto... in) PKC_LAMBDA { return op.map(per_row, in...); });
    });
    ports.close(stretch.row, column, window);
  }
}

// Lane i holds row i % Rows, merged over the aligned Rows lanes around it. Each level merges two halves that have
// traded every other block of lanes, so a whole group takes kLanes - 1 merges.
template <int Rows, bool OneRow, class Reducers>
PKC_INLINE Reducers merge_blocks(const Reducers* rows) {
  if constexpr (Rows == 1) {
    return rows[0];
  } else {
    constexpr int kHalf = Rows / 2;
    Reducers lower = merge_blocks<kHalf, OneRow>(rows);
    Reducers upper = OneRow ? lower : merge_blocks<kHalf, false>(rows + kHalf);
    const Mask<Vector> is_upper = lanes_with_bit<kHalf>();
    each_index<kWords<Reducers>>([&](int word) PKC_LAMBDA {
      const Vector kept = OneRow ? word_of(lower, word) : select(is_upper, word_of(upper, word), word_of(lower, word));
      const Vector traded = OneRow ? kept : select(is_upper, word_of(lower, word), word_of(upper, word));
      set_word(lower, word, kept);
      set_word(upper, word, swap_lanes<kHalf>(traded));
    });
    merge(lower, upper);
    return lower;
  }
}

// Gives lane i the merge of row i's lanes, or every lane that of the one row.
template <class Reducers>
__attribute__((noinline)) void merge_lanes(const Reducers* rows, bool one_row, Reducers& merged) {
  Reducers all = one_row ? merge_blocks<kLanes, true>(rows) : merge_blocks<kLanes, false>(rows);
  settle(all, 0);
  merged = all;
}

template <class Op>
class ColumnPerLane : public RowGroups<Op> {
 public:
  using RowGroups<Op>::call;

  // `parts` threads share each row.
  PKC_INLINE ColumnPerLane(const Call& call, const Op& op, const Transform* transform, int64_t parts)
      : RowGroups<Op>(call, op),
        parts_{call, transform, min(parts, RowParts::kMost)},
        group_rows_(call.shape[call.rank - 1] >= 4 && call.width <= kWidestInGroups ? kLanes : 1),
        rows_ahead_(call.rows > 1 && call.width * size_of(call.operand[0].type) <= kRowInCache ? group_rows_ : 0),
        past_cache_(bypasses_cache(call)),
        ports_(call, Lay::ColumnPerLane, transform) {}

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
    const unsigned live = group.live();
    Uninitialised<PassOf<Op, P, Vector>, kLanes> passes;
    Uninitialised<ReducersOf<Op, P, Vector>, kLanes> rows;
    for (int i = 0; i < group_rows_; ++i) {
      if (live >> i & 1)
        passes[i] = make_pass<P, Vector>(this->op_, in_every_lane(group.found, i));
      else
        reset(rows[i]);
    }
    if (parts_.count == 1)
      reduce_stretches<P == 0, kIsLast>(passes.of, live, ports_, whole_row(0), rows.of);
    else if (live)
      reduce_parts<P == 0, kIsLast>(passes[0], parts_, whole_row(0).row, rows[0]);
    merge_lanes(rows.of, group_rows_ == 1, get<P>(group.found));
  }

  PKC_INLINE void map() {
    const auto& group = this->groups_[0];
    for (int i = 0; i < group.count; ++i) {
      const auto map = [&](int64_t, Ports& ports, const Stretch& stretch)
                           PKC_LAMBDA { map_stretch(this->op_, group.per_row, i, ports, stretch, past_cache_); };
      if (group.skips(i)) continue;
      if (parts_.count == 1)
        map(0, ports_, whole_row(i));
      else
        parts_.each(whole_row(i).row, map);
    }
  }

 private:
  static constexpr int64_t kWidestInGroups = 256 * kLanes;
  static constexpr int64_t kRowInCache = 600 << 10;

  PKC_INLINE Stretch whole_row(int i) const {
    return {(*this->rows_)[this->groups_[0].first + i], 0, call.width, rows_ahead_};
  }

  const RowParts parts_;
  const int64_t group_rows_, rows_ahead_;
  const bool past_cache_;
  Ports ports_;
};

}  // namespace pkc::PKC_TARGET
