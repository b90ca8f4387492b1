// The numbers that shards of a row exchange between passes. They have the same bits on every backend.
#pragma once
#include "shapes/row.h"

namespace pkc::PKC_TARGET {

constexpr int kLeaderFields = 3;  // first, second and peak; the picked logits follow

template <class C, class Op, class Row>
PKC_INLINE void share_leaders(const Op& op, const Call& call, const Row& row, Leaders<C> leaders) {
  // Adding +0 settles which zero was the larger.
  write_at(call, row, kLeaders, 0, leaders.first + 0);
  write_at(call, row, kLeaders, 1, leaders.first != leaders.first ? leaders.first : leaders.second + 0);
  write_at(call, row, kLeaders, 2, leaders.peak);
  for (int64_t k = 0; k < call.options.picks; ++k)
    write_at(call, row, kLeaders, kLeaderFields + k, op.shared_pick(call, row, k) + 0);
}

template <class C, class Row>
PKC_INLINE Leaders<C> shared_leaders(const Call& call, const Row& row) {
  return {read_at<C>(call, row, kLeaders, 0), read_at<C>(call, row, kLeaders, 1), read_at<C>(call, row, kLeaders, 2)};
}

// What follows a leader or a peak that is not finite means nothing, and is shared as 0.
template <class C, class Row>
PKC_INLINE void share_peaks(const Call& call, const Row& row, Leaders<C> leaders, Peaks<C> peaks) {
  const bool valid = is_finite(leaders.first) && is_finite(leaders.peak);
  write_at<C>(call, row, kPeaks, 0, valid ? peaks.above + 0 : 0);
  write_at<C>(call, row, kPeaks, 1, valid ? peaks.below + 0 : 0);
}

template <class C, class Row>
PKC_INLINE Peaks<C> shared_peaks(const Call& call, const Row& row) {
  return {read_at<C>(call, row, kPeaks, 0), read_at<C>(call, row, kPeaks, 1)};
}

template <int Count, class C, class Row>
PKC_INLINE void share_sums(const Call& call, const Row& row, Leaders<C> leaders, Peaks<C> peaks, const RowSum* sums) {
  const bool valid[kMaxSums] = {true, is_finite(leaders.peak), is_finite(leaders.peak) && is_finite(peaks.size())};
  const int64_t step = call.operand[kSums].step;
  PKC_UNROLL
  for (int k = 0; k < Count; ++k) {
    const RowSum sum = is_finite(leaders.first) && valid[k] ? carried<C>(sums[k]) : RowSum{};
    char* at = row(kSums) + 3 * k * step;
    put(at, sum.top), put(at + step, sum.middle), put(at + 2 * step, sum.low);
  }
}

template <class Row>
PKC_INLINE RowSum shared_sum(const Call& call, const Row& row, int k) {
  const Operand& sums = call.operand[kSums];
  const char* at = row(kSums) + 3 * k * sums.step;
  return {uint64_t(read_integer(at, sums.type)), uint64_t(read_integer(at + sums.step, sums.type)),
          uint64_t(read_integer(at + 2 * sums.step, sums.type))};
}

template <class Op>
struct RowSums {
  RowSum of[Op::kSums];
};

// Fills in `found` from the passes that the call's step asks for, and from what other shards found. Returns false
// once the step's own result is shared, which the caller with `shares` set does.
#ifdef __CUDACC__
#pragma nv_exec_check_disable  // a GPU's passes are device functions
#endif
template <class Op, class Row, class Passes, class C>
PKC_INLINE bool reduce_row(const Op& op, const Call& call, const Row& row, bool skip, bool shares, Passes& passes,
                           Found<C>& found) {
  const Step step = call.options.step;
  if (step > Step::Leaders)
    found.leaders = shared_leaders<C>(call, row);
  else if (!skip)
    found.leaders = passes.leaders(row);
  if (step == Step::Leaders) {
    if (shares) share_leaders(op, call, row, found.leaders);
    return false;
  }

  if constexpr (Op::kHasPeaks) {
    if (step > Step::Peaks)
      found.peaks = shared_peaks<C>(call, row);
    else if (!skip)
      found.peaks = passes.peaks(row, found.leaders);
  }
  if (step == Step::Peaks) {
    if (shares) share_peaks(call, row, found.leaders, found.peaks);
    return false;
  }

  RowSums<Op> sums{};
  if (step != Step::Finish && !skip) sums = passes.sums(row, found.leaders, found.peaks);
  if (step == Step::Sums) {
    if (shares) share_sums<Op::kSums>(call, row, found.leaders, found.peaks, sums.of);
    return false;
  }
  PKC_UNROLL
  for (int k = 0; k < Op::kSums; ++k)
    found.sum[k] = row_sum_as_floats<C>(step == Step::Finish ? shared_sum(call, row, k) : sums.of[k]);
  return true;
}

// max(min(x, second), third), keeping any NaN. With x twice it is the larger of two, which merges every field but the
// runner-up; with both leaders and the larger runner-up, it merges that.
template <class C>
struct MergeLeaders : MapOp {
  using MapOp::MapOp;
  static constexpr int kInputs = 3;

  template <class V>
  PKC_INLINE Outputs<V> operator()(Inputs<V> in) const {
    const auto nan = either_nan(in.x, in.second) | either_nan(in.third, in.third);
    return {select(nan, V(Format<V>::kNan), max(min(in.x, in.second), in.third))};
  }
};

}  // namespace pkc::PKC_TARGET
