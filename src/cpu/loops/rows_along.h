// The row loop shape one row at a time, with its columns in the lanes: for rows that are wide or few, and for the steps
// of shards.
#pragma once
#include "cpu/loops/row_group.h"
#include "ops/shard.h"

namespace pkc::PKC_TARGET {

// The passes over some columns of one row, on one thread.
template <class Op, class V>
class RowWalker {
 public:
  using C = Scalar<V>;
  using Reduction = typename Op::Reduction;
  using Row = RowRun::Row;
  using Sums = RowSums<Op>;

  // The sums pass prefetches the next row if it will fit in the cache. Otherwise the first pass looks a little ahead
  // instead.
  PKC_INLINE RowWalker(const Call& call, const Op& op, int64_t begin, int64_t end, bool next_row_fits)
      : op_(op),
        ports_(call, transform_of(op), false, buffers_),
        begin_(begin),
        end_(end),
        next_row_fits_(next_row_fits) {
    piece_ = ports_.unbuffered() ? kLongestPiece : min(kLongestPiece, Buffer<V>::kCapacity);
  }

  PKC_INLINE Leaders<C> leaders(Row row) {
    Leaders<V> lanes;
    each_piece(begin_, end_, [&](int64_t column, Window window) PKC_LAMBDA {
      leaders_pass<Reduction>(op_,
                              ports_.template read<kLeaderInputs<Op>>(
                                  row, column, window, [&](int) { return next_row_fits_ ? 0 : kPrefetchBytes; }),
                              lanes);
    });
    return of_row<Op::kHasMagnitude>(lanes);
  }

  PKC_INLINE Peaks<C> peaks(Row row, Leaders<C> leaders) {
    const Leaders<V> all_leaders = in_every_lane<V>(leaders);
    Peaks<V> lanes;
    each_piece(begin_, end_, [&](int64_t column, Window window) PKC_LAMBDA {
      peaks_pass<Reduction>(op_, ports_.read(row, column, window), all_leaders, lanes);
    });
    return of_row(lanes);
  }

  PKC_INLINE Sums sums(Row row, Leaders<C> leaders, Peaks<C> peaks) {
    const Leaders<V> all_leaders = in_every_lane<V>(leaders);
    const Peaks<V> all_peaks = in_every_lane<V>(peaks);
    const auto ahead = [&](int slot) { return next_row_fits_ ? row.run.stride(slot) : kPrefetchBytes; };
    Sums total{};
    for (int64_t begin = begin_; begin < end_; begin += kColumnsInLaneLimbs) {
      Limbs<Bits<V>> lanes[Op::kSums];
      clear<V>(lanes);
      each_piece(begin, min(end_, begin + kColumnsInLaneLimbs), [&](int64_t column, Window window) PKC_LAMBDA {
        sums_pass<Reduction>(op_, ports_.read(row, column, window, ahead), all_leaders, all_peaks, lanes);
      });
      PKC_UNROLL
      for (int k = 0; k < Op::kSums; ++k) total.of[k] = total.of[k] + sum_of_row<V>(lanes[k]);
    }
    return total;
  }

  PKC_INLINE void map(Row row, const Finish<C>& finish, bool past_cache) {
    const Finish<V> lanes = in_every_lane<V>(finish);
    const int64_t piece = ports_.unbuffered() ? cpu::kElementsBetweenChecks : piece_;
    for (int64_t column = begin_; column < end_; column += piece) {
      const Window window{1, min(piece, end_ - column), false};
      progress_.add(window.length);
      ports_.map(op_, lanes, row, column, window, past_cache);
    }
  }

 private:
  static constexpr int64_t kLongestPiece = kVectorsPerPiece * kLanes<V>, kColumnsInLaneLimbs = 1 << 30;

  template <class Use>
  PKC_INLINE void each_piece(int64_t begin, int64_t end, Use use) {
    for (int64_t column = begin; column < end; column += piece_) {
      const Window window{1, min(piece_, end - column), false};
      progress_.add(window.length);
      use(column, window);
    }
  }

  const Op& op_;
  cpu::Progress progress_;
  RowBuffers<V> buffers_;
  RowPorts<V, Op::kInputs> ports_;
  int64_t begin_, end_;
  bool next_row_fits_;
  int64_t piece_;
};

// Each pass over a row, on this thread or, for a few very wide rows, shared among all.
template <class Op, class V>
class SharedRowWalker {
 public:
  using C = Scalar<V>;
  using Walker = RowWalker<Op, V>;
  using Row = RowRun::Row;
  static constexpr int64_t kMostParts = 256;

  PKC_INLINE SharedRowWalker(const Call& call, const Op& op, int64_t parts, bool next_row_fits)
      : call_(call), op_(op), parts_(min(parts, kMostParts)), own_(call, op, 0, call.width, next_row_fits) {}

  PKC_INLINE Leaders<C> leaders(Row row) {
    return reduce([&](Walker& walker) __attribute__((noinline)) { return walker.leaders(row); },
                  [](auto a, auto b) { return join(a, b); });
  }
  PKC_INLINE Peaks<C> peaks(Row row, Leaders<C> leaders) {
    return reduce([&](Walker& walker) __attribute__((noinline)) { return walker.peaks(row, leaders); },
                  [](auto a, auto b) { return join(a, b); });
  }
  PKC_INLINE RowSums<Op> sums(Row row, Leaders<C> leaders, Peaks<C> peaks) {
    return reduce([&](Walker& walker) __attribute__((noinline)) { return walker.sums(row, leaders, peaks); },
                  [](auto a, auto b) {
                    for (int k = 0; k < Op::kSums; ++k) a.of[k] = a.of[k] + b.of[k];
                    return a;
                  });
  }
  PKC_INLINE void map(Row row, const Finish<C>& finish, bool past_cache) {
    reduce([&](Walker& walker) __attribute__((noinline)) { return walker.map(row, finish, past_cache), 0; },
           [](int, int) { return 0; });
  }

 private:
  template <class Pass, class Join>
  PKC_INLINE auto reduce(Pass pass, Join join) {
    return parts_ == 1 ? pass(own_) : reduce_parts(pass, join);
  }

  // The default of each result is the identity of its join.
  template <class Pass, class Join>
  __attribute__((noinline)) auto reduce_parts(Pass pass, Join join) {
    struct Results {
      decltype(pass(own_)) of[kMostParts] = {};
    };
    const cpu::OffStack<Results> held;
    auto& results = held->of;
    split(call_.width, parts_, 1024, [&](int64_t part, int64_t begin, int64_t end) {
      const cpu::OffStack<Walker> walker(call_, op_, begin, end, false);
      results[part] = pass(*walker);
      Memory<V>::fence();
    });
    for (int64_t part = 1; part < parts_; ++part) results[0] = join(results[0], results[part]);
    return results[0];
  }

  const Call& call_;
  const Op& op_;
  int64_t parts_;
  Walker own_;
};

template <class Op, class V>
class RowsAlong {
 public:
  PKC_INLINE RowsAlong(const Call& call, const Op& op, int64_t parts)
      : call_(call),
        op_(op),
        past_cache_(bypasses_cache(call)),
        walker_(call, op, parts, call.rows > 1 && call.width * size_of(call.operand[kData].type) <= kRowInCache) {}

  void run(const RowRun& rows) {
    for (int64_t i = 0; i < rows.rows; ++i) run_row(rows[i]);
    if (past_cache_) Memory<V>::fence();
  }

 private:
  using C = Scalar<V>;
  static constexpr int64_t kRowInCache = 600 << 10;

  PKC_INLINE void run_row(RowRun::Row row) {
    progress_.add(row_cost(call_));
    const Head<C> head = op_.head(call_, row);
    Found<C> found;
    if (!reduce_row(op_, call_, row, head.skip, true, walker_, found)) return;
    Finish<C> finish;
    finish_rows(op_, found, head.given, finish);
    if constexpr (Op::kRecords) op_.record(call_, row, head, finish);
    if constexpr (Op::kMaps) {
      if (!call_.has(kOut)) return;
      if (head.skip) return write_zeros(call_, row);
      walker_.map(row, finish, past_cache_);
      op_.amend(call_, row, head, finish, 0, call_.width);
    }
  }

  const Call& call_;
  const Op& op_;
  const bool past_cache_;
  cpu::Progress progress_;
  SharedRowWalker<Op, V> walker_;
};

}  // namespace pkc::PKC_TARGET
