// The row loop shape. A team takes one row, and reads it from memory once if its blocks' shared memory can hold it.
#pragma once
#include "cuda/io/slice.h"
#include "cuda/kernels/half_leaders.h"

namespace pkc::PKC_TARGET {

constexpr int kMostRowThreads = 512;

// Each thread reduces its own elements, and the team then joins their results.
template <class Op, Type T>
struct TeamPasses {
  using C = Computed<T>;

  const Op& op;
  const Slice<Op, T>& slice;
  Team& team;

  template <class Row>
  __device__ __forceinline__ Leaders<C> leaders(const Row&) {
    Leaders<C> own;
    const auto take = [&](Inputs<C> in) {
      own.second = max(own.second, min(own.first, in.x)), own.first = max_or_nan(own.first, in.x);
      if constexpr (Op::kHasMagnitude) own.peak = max_or_nan(own.peak, op.magnitude(in));
    };
    bool done = false;
    if constexpr (size_of(T) == 2 && !Op::kHasMagnitude) {
      HalfLeaders<T> halves;
      done = slice.read_stored([&](const Pack<T>& pack) { halves.take(pack); }, take);
      own = join(own, halves.joined());
    }
    if (!done) slice.template read<kLeaderInputs<Op>>(take, [](int) {});
    return team.all(own, [](Leaders<C> a, Leaders<C> b) { return join(a, b); });
  }

  template <class Row>
  __device__ __forceinline__ Peaks<C> peaks(const Row&, Leaders<C> leaders) {
    const Anchors<C> anchors(leaders, {});
    Peaks<C> own;
    slice.template read<Op::kInputs>([&](Inputs<C> in) { own.take(op.sized_term(anchors, in)); }, [](int) {});
    return team.all(own, [](Peaks<C> a, Peaks<C> b) { return join(a, b); });
  }

  template <class Row>
  __device__ __forceinline__ RowSums<Op> sums(const Row&, Leaders<C> leaders, Peaks<C> peaks) {
    const Anchors<C> anchors(leaders, peaks);
    Limbs<Bits<C>> own[Op::kSums] = {};
    const auto take = [&](Inputs<C> in) { add_terms(op, anchors, in, own); };
    slice.template read<Op::kInputs>(take, [&](int count) {
      PKC_UNROLL
      for (auto& sum : own) settle<C>(sum, count);
    });
    RowSums<Op> sums;
    PKC_UNROLL
    for (int k = 0; k < Op::kSums; ++k)
      sums.of[k] = team.all(widened(own[k]), [](RowSum a, RowSum b) { return a + b; });
    return sums;
  }
};

template <class Op, Type T>
__global__ void __launch_bounds__(kMostRowThreads, 1)
    row_kernel(const __grid_constant__ Call call, Op op, TeamShape shape, int64_t first_row) {
  using C = Computed<T>;
  Team team(shape, first_row);
  if (team.row >= call.rows) return;
  const auto row = [&](int slot) { return call.row_start(slot, team.row); };
  op.prepare(call);
  const Head<C> head = op.head(call, row);
  Slice<Op, T> slice(call, op, team, shape);
  if (!head.skip) {
    if (shape.cache_offset) slice.fetch_into(pkc_shared_memory + shape.cache_offset);
    team.wait_for_all_blocks();
    slice.wait_for_fetch();
  }

  Found<C> found;
  TeamPasses<Op, T> passes{op, slice, team};
  if (!reduce_row(op, call, row, head.skip, team.is_first(), passes, found)) return;
  if (!(Op::kMaps && call.has(kOut)) && !team.is_first()) return;
  const Finish<C> finish = op.finish(found, head.given);
  if (Op::kRecords && team.is_first()) op.record(call, row, head, finish);
  if constexpr (Op::kMaps) {
    if (!call.has(kOut)) return;
    if (head.skip) return slice.write_zeros();
    // Where `out` is the logits, the thread that amends must have read its logit before any thread overwrites it.
    if constexpr (Op::kTransforms) team.sync_block();
    slice.map(finish);
    if constexpr (Op::kTransforms) {
      team.sync_block();  // the amended element must be written last
      if (team.thread == 0) op.amend(call, row, head, finish, slice.begin(), slice.end());
    }
  }
}

}  // namespace pkc::PKC_TARGET
