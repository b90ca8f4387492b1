// The row loop shape. A team takes one row, and reads it from memory once if its blocks' shared memory can hold it.
#pragma once
#include "cuda/slice.h"

namespace pkc::PKC_TARGET {

constexpr int kMostRowThreads = 512;

template <class Op>
struct RowSums {
  RowSum of[Op::kSums];
};

template <class Op, Type T>
__device__ __forceinline__ auto find_leaders(const Op& op, const Slice<Op, T>& slice, Team& team) {
  using C = Computed<T>;
  Leaders<C> own;
  slice.template read<Op::kHasMagnitude ? Op::kInputs : 1>(
      [&](const auto& inputs) {
        PKC_UNROLL
        for (const auto& in : inputs) {
          own.second = at_least(own.second, at_most(own.first, in.x)), own.first = max_or_nan(own.first, in.x);
          if constexpr (Op::kHasMagnitude) own.peak = max_or_nan(own.peak, op.magnitude(in));
        }
      },
      [](int) {});
  return team.all(own, [](Leaders<C> a, Leaders<C> b) { return join(a, b); });
}

template <class Op, Type T, class C>
__device__ __forceinline__ Peaks<C> find_peaks(const Op& op, const Slice<Op, T>& slice, Team& team,
                                               const Anchors<C>& anchors) {
  Peaks<C> own;
  slice.template read<Op::kInputs>(
      [&](const auto& inputs) {
        PKC_UNROLL
        for (const auto& in : inputs) own.take(op.sized_term(anchors, in));
      },
      [](int) {});
  return team.all(own, [](Peaks<C> a, Peaks<C> b) { return join(a, b); });
}

template <class Op, Type T, class C>
__device__ __forceinline__ RowSums<Op> find_sums(const Op& op, const Slice<Op, T>& slice, Team& team,
                                                 const Anchors<C>& anchors) {
  Limbs<Bits<C>> own[Op::kSums] = {};
  slice.template read<Op::kInputs>(
      [&](const auto& inputs) {
        PKC_UNROLL
        for (const auto& in : inputs) {
          Term<C> terms[Op::kSums];
          op.terms(anchors, in, terms);
          PKC_UNROLL
          for (int k = 0; k < Op::kSums; ++k) {
            const Digits<C> digits(terms[k]);
            own[k].middle += digits.middle, own[k].low += digits.low;
          }
        }
      },
      [&](int count) {
        PKC_UNROLL
        for (auto& sum : own) settle<C>(sum, count);
      });
  RowSums<Op> sums;
  PKC_UNROLL
  for (int k = 0; k < Op::kSums; ++k) sums.of[k] = team.all(widened(own[k]), [](RowSum a, RowSum b) { return a + b; });
  return sums;
}

template <class Op, Type T>
__global__ void __launch_bounds__(kMostRowThreads, 1)
    row_kernel(const __grid_constant__ Call call, Op op, TeamShape shape, int64_t first_row) {
  using C = Computed<T>;
  Team team(shape, first_row);
  if (team.row >= call.rows) return;
  const auto row = [&](int slot) { return call.row_start(slot, team.row); };
  const Step step = call.options.step;
  op.prepare(call);
  const Head<C> head = op.head(call, row);
  Slice<Op, T> slice(call, op, team, shape);
  if (!head.skip) {
    if (shape.cache_offset) slice.fetch_into(pkc_shared_memory + shape.cache_offset);
    team.wait_for_all_blocks();
    slice.wait_for_fetch();
  }

  Found<C> found;
  if (step > Step::Leaders)
    found.leaders = shared_leaders<C>(call, row);
  else if (!head.skip)
    found.leaders = find_leaders(op, slice, team);
  if (step == Step::Leaders) return team.is_first() ? share_leaders(op, call, row, found.leaders) : void();

  if constexpr (Op::kHasPeaks) {
    if (step > Step::Peaks)
      found.peaks = shared_peaks<C>(call, row);
    else if (!head.skip)
      found.peaks = find_peaks(op, slice, team, found.anchors());
    if (step == Step::Peaks) return team.is_first() ? share_peaks(call, row, found.leaders, found.peaks) : void();
  }

  RowSums<Op> sums{};
  if (step != Step::Finish && !head.skip) sums = find_sums(op, slice, team, found.anchors());
  if (step == Step::Sums)
    return team.is_first() ? share_sums<Op::kSums>(call, row, found.leaders, found.peaks, sums.of) : void();
  if (!(Op::kMaps && call.has(kOut)) && !team.is_first()) return;
  PKC_UNROLL
  for (int k = 0; k < Op::kSums; ++k)
    found.sum[k] = row_sum_as_floats<C>(step == Step::Finish ? shared_sum(call, row, k) : sums.of[k]);

  const Finish<C> finish = op.finish(found, head.given);
  if (team.is_first()) op.record(call, row, head, finish);
  if constexpr (Op::kMaps) {
    if (!call.has(kOut)) return;
    if (head.skip) return slice.write_zeros();
    // Where `out` is the logits, the thread that amends must have read its logit before any thread overwrites it.
    if constexpr (Op::kTransforms) team.sync_block();
    slice.map(finish);
    if constexpr (Op::kTransforms) {
      team.sync_block();
      if (team.thread == 0) op.amend(call, row, head, finish, slice.begin(), slice.end());
    }
  }
}

}  // namespace pkc::PKC_TARGET
