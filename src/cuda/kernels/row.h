// The row loop shape. A team takes one row, and reads it from memory once if its blocks' shared memory can hold it.
#pragma once
#include "cuda/io/slice.h"
#include "cuda/kernels/half_leaders.h"

namespace pkc::PKC_TARGET {

constexpr int kMostRowThreads = 512;

// The steps of shapes/row.h for one row. Each thread reduces its own elements, and the team then merges them.
template <class Op, Type T>
class TeamRow {
 public:
  const CallFor<Op>& call;

  PKC_IN_KERNEL TeamRow(const CallFor<Op>& call, const Op& op, Team& team, TeamShape shape)
      : call(call), op_(op), team_(team), cache_offset_(shape.cache_offset), slice_(call, op, team, shape) {}

  PKC_IN_KERNEL void begin() {
    if constexpr (kSkips<Op>) skipped_ = op_.skips(row());
    if (skipped_) return;
    if constexpr (kHasGiven<Op>) given_ = op_.given(row());
    if (cache_offset_) slice_.fetch_into(pkc_shared_memory + cache_offset_);
    team_.wait_for_all_blocks();
    slice_.wait_for_fetch();
  }

  template <int P>
  PKC_IN_KERNEL void reduce() {
    using Pass = PassOf<Op, P, C>;
    if (skipped_) return;
    const Pass pass = make_pass<P, C>(op_, found_);
    auto& own = get<P>(found_);
    const auto take = [&](auto... inputs) { add(own, tuple(pass(inputs...))); };
    bool done = false;
    if constexpr (size_of(T) == 2 && std::is_same_v<Pass, TwoLargest<C>>) {
      HalfLeaders<T> halves;
      done = slice_.read_stored([&](const Pack<T>& pack) { halves.take(pack); }, take);
      get<0>(own).merge(halves.merged());
    }
    if (!done) slice_.template read<Pass::kInputs>(take, [&](int count) { settle(own, count); });
    team_.merge_all(own);
  }

  template <int P>
  PKC_IN_KERNEL void receive() {
    get<P>(found_) = load_reducers<ReducersOf<Op, P, C>>(row().merged[P]);
  }

  template <int P>
  PKC_IN_KERNEL void share() const {
    if (team_.is_first()) share_pass<P, C>(op_, row(), found_, skipped_);
  }

  PKC_IN_KERNEL void finish() {
    if (team_.is_first() || (kOutputs<Op> && call.has(kInputs<Op>))) per_row_ = finish_row<C>(op_, given_, found_);
  }

  PKC_IN_KERNEL void write_results() const {
    if (!team_.is_first()) return;
    const auto results = tuple(op_.results(per_row_));
    each_index<decltype(results)::kSize>([&](auto k) {
      const int slot = kSlotOf<Op, Role::RowResult> + k;
      if (call.has(slot))
        write<C>(call.row_start(slot, team_.row), call.operand[slot].type, skipped_ ? 0 : get<k>(results));
    });
  }

  PKC_IN_KERNEL void map() const {
    if (skipped_) return;
    // Where the output is the data, `given` must have read its elements before any thread overwrites them.
    if constexpr (kAmends<Op>) team_.sync_block();
    slice_.map(per_row_);
  }

  PKC_IN_KERNEL void amend() const {
    if constexpr (kOutputs<Op> > 0)
      if (skipped_) return slice_.clear_outputs();
    if constexpr (kAmends<Op> && kOutputs<Op> > 0) {
      team_.sync_block();  // an amended element must be written last
      if (team_.thread == 0) op_.amend(row(), per_row_, slice_.begin(), slice_.end());
    } else if constexpr (kAmends<Op>) {
      if (team_.is_first()) op_.amend(row(), per_row_, 0, call.width);
    }
  }

 private:
  using C = Computed<T>;

  PKC_IN_KERNEL typename Op::Operands row() const {
    return operands_at<Op>(call, [&](int slot) { return call.row_start(slot, team_.row); });
  }

  const Op& op_;
  Team& team_;
  const int cache_offset_;
  Slice<Op, T> slice_;
  bool skipped_ = false;
  GivenOf<Op, C> given_{};
  Found<Op, C> found_{};
  PerRowOf<Op, C> per_row_{};
};

template <class Op, Type T>
__global__ void __launch_bounds__(kMostRowThreads, 1)
    row_kernel(const __grid_constant__ CallFor<Op> call, Op op, TeamShape shape, int64_t first_row) {
  Team team(shape, first_row);
  if (team.row >= call.rows) return;
  prepare(op, call);
  TeamRow<Op, T> row(call, op, team, shape);
  run_rows<Op>(row);
}

}  // namespace pkc::PKC_TARGET
