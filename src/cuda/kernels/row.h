// The row loop shape. A team reads its row from memory once, if its blocks' shared memory can hold it.
#pragma once
#include "cuda/io/slice.h"
#include "cuda/kernels/half_leaders.h"

namespace pkc::PKC_TARGET {

// A plain call has fewer than 2^31 rows.
template <bool Plain>
using RowNumber = std::conditional_t<Plain, uint32_t, int64_t>;

// The steps of shapes/row.h for one row. Each thread reduces its own elements, and the team then merges them.
template <class Op, Type T, bool Plain>
class TeamRow {
 public:
  using Row = RowNumber<Plain>;
  static constexpr bool kNoShards = Plain;
  const CallFor<Op>& call;

  // `fetched` says that the team's last row has fetched this one.
  PKC_IN_KERNEL TeamRow(const CallFor<Op>& call, const Op& op, Team<Plain>& team, const TeamShape& shape, Row row,
                        bool fetched)
      : call(call),
        op_(op),
        team_(team),
        row_(row),
        next_row_(row + Row(shape.teams)),
        fetched_(fetched),
        slice_(call, op, team, shape, row) {}

  PKC_IN_KERNEL bool fetches_next() const { return fetches_next_; }

  PKC_IN_KERNEL void begin() {
    skipped_ = !fetched_ && skips(row_);
    if (skipped_) return;
    if (!fetched_) slice_.fetch();
    fetches_next_ = Plain && next_row_ < Row(call.rows) && !skips(next_row_);
    if constexpr (kHasGiven<Op>) given_ = op_.given(row());
    slice_.wait_for_fetch();
  }

  template <int P>
  PKC_IN_KERNEL void reduce() {
    using Pass = PassOf<Op, P, C>;
    if (skipped_) return;
    const Pass pass = make_pass<P, C>(op_, found_);
    auto& own = get<P>(found_);
    const auto take = [&](auto... inputs) { add(own, tuple(pass(inputs...))); };
    const int64_t next = P == kPasses<Op> - 1 && !maps() ? row_to_fetch() : kNoRow;
    bool done = false;
    if constexpr (size_of(T) == 2 && std::is_same_v<Pass, TwoLargest<C>>) {
      HalfLeaders<T> halves;
      done = slice_.read_stored([&](const Pack<T>& pack) { halves.take(pack); }, take, next);
      get<0>(own).merge(halves.merged());
    }
    if (!done) slice_.template read<Pass::kInputs>(take, [&](int count) { settle(own, count); }, next);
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
    if (team_.is_first() || maps()) per_row_ = finish_row<C>(op_, given_, found_);
  }

  PKC_IN_KERNEL void write_results() const {
    if (!team_.is_first()) return;
    const auto results = tuple(op_.results(per_row_));
    each_index<decltype(results)::kSize>([&](auto k) {
      const int slot = kSlotOf<Op, Role::RowResult> + k;
      if (call.has(slot)) write<C>(call.row_start(slot, row_), call.operand[slot].type, skipped_ ? 0 : get<k>(results));
    });
  }

  PKC_IN_KERNEL void map() const {
    if (skipped_) return;
    // Where the output is the data, `given` must have read its elements before any thread overwrites them.
    if constexpr (kAmends<Op>) team_.sync_block();
    slice_.map(per_row_, row_to_fetch());
  }

  PKC_IN_KERNEL void amend() const {
    if constexpr (kOutputs<Op> > 0)
      if (skipped_) return slice_.clear_outputs();
    if constexpr (kAmends<Op> && kOutputs<Op> > 0) {
      team_.sync_block();  // an amended element must be written last
      if (team_.thread() == 0) op_.amend(row(), per_row_, slice_.begin(), slice_.end());
    } else if constexpr (kAmends<Op>) {
      if (team_.is_first()) op_.amend(row(), per_row_, 0, call.width);
    }
  }

 private:
  using C = Computed<T>;

  PKC_IN_KERNEL typename Op::Operands operands_of(int64_t row) const {
    return operands_at<Op>(call, [&](int slot) { return call.row_start(slot, row); });
  }
  PKC_IN_KERNEL typename Op::Operands row() const { return operands_of(row_); }

  PKC_IN_KERNEL bool skips(int64_t row) const {
    if constexpr (kSkips<Op>) return op_.skips(operands_of(row));
    return false;
  }

  PKC_IN_KERNEL bool maps() const { return kOutputs<Op> > 0 && call.has(kInputs<Op>); }
  PKC_IN_KERNEL int64_t row_to_fetch() const { return fetches_next_ ? next_row_ : kNoRow; }

  const Op& op_;
  Team<Plain>& team_;
  const Row row_, next_row_;
  const bool fetched_;
  Slice<Op, T, Plain> slice_;
  bool skipped_ = false, fetches_next_ = false;
  GivenOf<Op, C> given_{};
  Found<Op, C> found_{};
  PerRowOf<Op, C> per_row_{};
};

// Two blocks a processor hold a thread to 64 registers, which is too few for the sums of several inputs.
template <class Op, bool Plain>
constexpr int kRowBlocks = Plain && kInputs<Op> == 1 ? 2 : 1;

template <class Op, Type T, bool Plain>
__global__ void __launch_bounds__(kMostRowThreads, kRowBlocks<Op, Plain>)
    row_kernel(const __grid_constant__ CallFor<Op> call, Op op, const __grid_constant__ TeamShape shape,
               int64_t first_row) {
  using Row = RowNumber<Plain>;
  if constexpr (Plain && kTransforms<Op>) op.transform.turn_off();  // it is off already, and now the compiler knows
  prepare(op, call);
  Team<Plain> team(shape);
  team.wait_for_all_blocks();
  bool fetched = false;
  PKC_NO_UNROLL
  for (Row row = Row(Plain ? 0 : first_row) + Row(team.number()); row < Row(call.rows); row += Row(shape.teams)) {
    if constexpr (!Plain && kTransformsEachRow<Op>) {
      const auto own = operands_at<Op>(call, [&](int slot) { return call.row_start(slot, row); }).own_transform;
      if (own.present()) op.take_transform(own);
    }
    TeamRow<Op, T, Plain> steps(call, op, team, shape, row, fetched);
    run_rows<Op>(steps);
    if constexpr (!Plain) return;
    fetched = steps.fetches_next();
  }
}

}  // namespace pkc::PKC_TARGET
