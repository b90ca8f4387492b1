// The row loop shape with a row's columns in the lanes: for rows that are wide, and for the steps of shards.
// A few rows go through each pass together, so that one vector `finish` serves them all.
#pragma once
#include "cpu/row_ports.h"
#include "ops/shard.h"

namespace pkc::PKC_TARGET {

// The passes over some columns of one row, on one thread.
template <class Op, class V>
class RowWalker {
 public:
  using C = Scalar<V>;
  using Reduction = typename Op::Reduction;
  using Row = RowRun::Row;
  struct Sums {
    RowSum of[Op::kSums];
  };

  // The sums pass prefetches the row `rows_ahead` further on. With 0, the first pass looks a little ahead instead.
  PKC_INLINE RowWalker(const Call& call, const Op& op, int64_t begin, int64_t end, int64_t rows_ahead)
      : op_(op), ports_(call, transform_of(op), false, buffers_), begin_(begin), end_(end), rows_ahead_(rows_ahead) {
    piece_ = ports_.unbuffered() ? kLongestPiece : smaller(kLongestPiece, Buffer<V>::kCapacity);
  }

  PKC_INLINE Leaders<C> leaders(Row row) {
    constexpr int kInputs = Op::kHasMagnitude ? Op::kInputs : 1;
    Leaders<V> lanes;
    each_piece(begin_, end_, [&](int64_t column, Window window) PKC_LAMBDA {
      leaders_pass<Reduction>(
          op_,
          ports_.template read<kInputs>(row, column, window, [&](int) { return rows_ahead_ ? 0 : kPrefetchBytes; }),
          lanes);
    });
    return of_row<Op::kHasMagnitude>(lanes);
  }

  PKC_INLINE Peaks<C> peaks(Row row, Leaders<C> leaders) {
    const Anchors<V> anchors(in_every_lane<V>(leaders), {});
    Peaks<V> lanes;
    each_piece(begin_, end_, [&](int64_t column, Window window) PKC_LAMBDA {
      peaks_pass<Reduction>(op_, ports_.read(row, column, window, [](int) { return 0; }), anchors, lanes);
    });
    return of_row(lanes);
  }

  PKC_INLINE Sums sums(Row row, Leaders<C> leaders, Peaks<C> peaks) {
    const Anchors<V> anchors(in_every_lane<V>(leaders), in_every_lane<V>(peaks));
    const auto ahead = [&](int slot) { return rows_ahead_ ? rows_ahead_ * row.run.stride(slot) : kPrefetchBytes; };
    Sums total{};
    for (int64_t begin = begin_; begin < end_; begin += kColumnsInLaneLimbs) {
      Limbs<Bits<V>> lanes[Op::kSums] = {};
      each_piece(begin, smaller(end_, begin + kColumnsInLaneLimbs), [&](int64_t column, Window window) PKC_LAMBDA {
        sums_pass<Reduction>(op_, ports_.read(row, column, window, ahead), anchors, lanes);
      });
      PKC_UNROLL
      for (int k = 0; k < Op::kSums; ++k) total.of[k] = total.of[k] + sum_of_row<V>(lanes[k]);
    }
    return total;
  }

  PKC_INLINE void map(Row row, const Finish<C>& finish, bool past_cache) {
    const Finish<V> lanes = in_every_lane<V>(finish);
    const int64_t piece = ports_.unbuffered() ? end_ - begin_ : piece_;
    for (int64_t column = begin_; column < end_; column += piece)
      ports_.map(op_, lanes, row, column, {1, smaller(piece, end_ - column), false}, past_cache);
  }

 private:
  static constexpr int64_t kLongestPiece = kVectorsPerPiece * kLanes<V>, kColumnsInLaneLimbs = 1 << 30,
                           kPrefetchBytes = 2048;

  template <class Use>
  PKC_INLINE void each_piece(int64_t begin, int64_t end, Use use) const {
    for (int64_t column = begin; column < end; column += piece_)
      use(column, Window{1, smaller(piece_, end - column), false});
  }

  const Op& op_;
  RowBuffers<V> buffers_;
  RowPorts<V, Op::kInputs> ports_;
  int64_t begin_, end_, rows_ahead_, piece_;
};

// Each pass over a row, on this thread or, for a few very wide rows, shared among all.
template <class Op, class V>
class SharedRowWalker {
 public:
  using C = Scalar<V>;
  using Walker = RowWalker<Op, V>;
  using Row = RowRun::Row;
  static constexpr int64_t kMostParts = 256;

  PKC_INLINE SharedRowWalker(const Call& call, const Op& op, int64_t parts, int64_t rows_ahead)
      : call_(call), op_(op), parts_(smaller(parts, kMostParts)), own_(call, op, 0, call.width, rows_ahead) {}

  PKC_INLINE Leaders<C> leaders(Row row) {
    return reduce([&](Walker& walker) __attribute__((noinline)) { return walker.leaders(row); },
                  [](auto a, auto b) { return join(a, b); });
  }
  PKC_INLINE Peaks<C> peaks(Row row, Leaders<C> leaders) {
    return reduce([&](Walker& walker) __attribute__((noinline)) { return walker.peaks(row, leaders); },
                  [](auto a, auto b) { return join(a, b); });
  }
  PKC_INLINE typename Walker::Sums sums(Row row, Leaders<C> leaders, Peaks<C> peaks) {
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
    decltype(pass(own_)) results[kMostParts] = {};
    split(call_.width, parts_, 1024, [&](int64_t part, int64_t begin, int64_t end) {
      Walker walker(call_, op_, begin, end, 0);
      results[part] = pass(walker);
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
__attribute__((noinline)) Finish<V> finish_rows(const Op& op, const Found<V>& found, const Given<V>& given) {
  return op.finish(found, given);
}

template <class Op, class V>
class RowsAlong {
 public:
  using C = Scalar<V>;

  PKC_INLINE RowsAlong(const Call& call, const Op& op, int64_t parts)
      : call_(call),
        op_(op),
        together_(rows_together(call)),
        past_cache_(bypasses_cache(call)),
        walker_(call, op, parts, row_bytes(call) <= kRowInCache && call.rows > together_ ? together_ : 0) {}

  void run(int64_t first, int64_t end) {
    while (first < end) {
      const RowRun rows(call_, first, end);
      for (int64_t i = 0; i < rows.rows; i += together_)
        run_group(rows, i, int(smaller<int64_t>(together_, rows.rows - i)));
      first += rows.rows;
    }
    if (past_cache_) Memory<V>::fence();
  }

 private:
  static constexpr int64_t kGroupInCache = 16 << 10, kRowInCache = 600 << 10;

  static PKC_INLINE int64_t row_bytes(const Call& call) { return call.width * size_of(call.operand[kData].type); }
  static PKC_INLINE int rows_together(const Call& call) {
    const int64_t bytes = row_bytes(call) * Op::kInputs;
    return bytes * kLanes<V> <= kGroupInCache ? kLanes<V> : int(larger<int64_t>(1, kGroupInCache / bytes));
  }

  PKC_INLINE void run_group(const RowRun& rows, int64_t first, int count) {
    const Step step = call_.options.step;
    Head<C> heads[kLanes<V>];
    Found<V> found{};
    Given<V> given;
    for (int i = 0; i < count; ++i) {
      const RowRun::Row row = rows[first + i];
      heads[i] = op_.head(call_, row);
      set_lane(given, i, heads[i].given);
      Leaders<C> leaders;
      if (step > Step::Leaders)
        leaders = shared_leaders<C>(call_, row);
      else if (!heads[i].skip)
        leaders = walker_.leaders(row);
      if (step == Step::Leaders) share_leaders(op_, call_, row, leaders);
      set_lane(found.leaders, i, leaders);
    }
    if (step == Step::Leaders) return;
    for (int i = 0; i < count; ++i) add_up(rows[first + i], heads[i].skip, found, i);
    if (step == Step::Peaks || step == Step::Sums) return;

    const Finish<V> finished = finish_rows(op_, found, given);
    for (int i = 0; i < count; ++i) {
      const RowRun::Row row = rows[first + i];
      const Finish<C> finish = lane_of(finished, i);
      op_.record(call_, row, heads[i], finish);
      if constexpr (Op::kMaps) {
        if (!call_.has(kOut)) continue;
        if (heads[i].skip)
          write_zeros(call_, row);
        else
          walker_.map(row, finish, past_cache_), op_.amend(call_, row, heads[i], finish, 0, call_.width);
      }
    }
  }

  PKC_INLINE void add_up(RowRun::Row row, bool skip, Found<V>& found, int lane) {
    const Step step = call_.options.step;
    const Leaders<C> leaders = lane_of(found.leaders, lane);
    Peaks<C> peaks;
    if constexpr (Op::kHasPeaks) {
      if (step > Step::Peaks)
        peaks = shared_peaks<C>(call_, row);
      else if (!skip)
        peaks = walker_.peaks(row, leaders);
      set_lane(found.peaks, lane, peaks);
    }
    if (step == Step::Peaks) return share_peaks(call_, row, leaders, peaks);
    typename RowWalker<Op, V>::Sums sums{};
    if (step != Step::Finish && !skip) sums = walker_.sums(row, leaders, peaks);
    if (step == Step::Sums) return share_sums<Op::kSums>(call_, row, leaders, peaks, sums.of);
    PKC_UNROLL
    for (int k = 0; k < Op::kSums; ++k)
      set_lane(found.sum[k], lane, row_sum_as_floats<C>(step == Step::Finish ? shared_sum(call_, row, k) : sums.of[k]));
  }

  const Call& call_;
  const Op& op_;
  const int together_;
  const bool past_cache_;
  SharedRowWalker<Op, V> walker_;
};

}  // namespace pkc::PKC_TARGET
