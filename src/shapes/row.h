// What a row op provides, besides its `Operands`. V is any lane type: its lanes may be one row's, or several rows'.
// W is V, or a Pair of them.
//
//   Passes<V>                    a Tuple of its passes over the row, as below
//   PerRow finish(results...)    once a row, from each reducer's result. PerRow is any struct of nothing but Vs.
//   W map(PerRow, W input...)    once an element, if it has outputs
//   V results(PerRow)            its RowResults, if it has any
//
// A pass derives from RowPass<how many of the op's inputs it reads, its reducers...>, and has:
//
//   Pass([op,] results...)             from the results of the passes before it, and the op if it needs that
//   operator()(W input...)             an element's term for each reducer
//
// Several values are a `tuple`. An op that needs them may also have these, where C is one lane:
//
//   Given<C> given(Operands)           what it reads for a row, which `finish` then gets first. Given<V> is all Vs.
//   bool skips(Operands)               whether a row is ignored: its outputs and results are 0, and it may go unread
//   amend(Operands, PerRow, begin, end)
//                                      writes single values: among these columns after `map`, or with no outputs, any
//   bool is_bare(Operands)             whether a call has no use for `given` and `amend`, which may then be left out
//   bool is_plain(Operands)            whether its first RowInput is a label for each row, and for one that names a
//                                      column, `skips` is false and the next two stand for `given` and `amend`:
//   Given<V> plain_given(V)            from the data in that column
//   V plain_amendment(PerRow)          for the first output in that column. With no outputs, it also takes the data
//                                      there, and gives the one value of the first RowOutput.
//   transform                          a LogitTransform: changes the data as it is read, and carries the first output
//                                      back
//   RowInput own_transform             where it is present, each row gets a copy of the op whose `transform`, which
//                                      is active, has been set by take_transform(this operand)
//   ShardOperands, among its own       lets shards run one pass at a time
//   RowOutput saved                    takes each row's statistics, for a backward pass: the reducers of its first
//                                      kSavedPasses passes, or of all
//   RowInput recalled                  such statistics, which stand for its first kRecalledPasses passes, or for all.
//                                      Those must be the passes of the op that saved them.
//   Recalling                          an op with the same bits, which takes its place where `recalled` is given
//   kMayMapLate                        lets a CPU map some rows in one loop with the last pass over the next ones
//
// Only a CPU saves and recalls. On a GPU the passes cost no trip through memory.
#pragma once
#include "shapes/reducers.h"

namespace pkc::PKC_TARGET {

struct RowOp {
  static constexpr Shape kShape = Shape::Row;

  template <class V>
  struct Given {};
};

template <int Inputs, class... Reducer>
struct RowPass {
  static constexpr int kInputs = Inputs;
  using Reducers = Tuple<Reducer...>;
};

// The pass that finds the leaders of the data.
template <class V>
struct TwoLargest : RowPass<1, TopTwo<V>> {
  PKC_INLINE auto operator()(auto x) const { return x; }
};

// A `transform` of single elements, where a copy of it at each use would be most of a kernel.
PKC_PURE PKC_OUTLINE auto applied(auto transform, auto x) { return transform.apply(x); }
PKC_PURE PKC_OUTLINE auto carried_back(auto transform, auto dy, auto x) { return transform.backward(dy, x); }

// A pass whose `merged` reducers are given is not run. If `shared` is given, the first pass that is run is the last:
// its reducers are stored there, and the op's `share(Operands)` may add to them. A pass after the first has a static
// `meaningful(results...)`, the number of its reducers that mean anything after these results. The others are stored
// as 0, since what a NaN leaves in them depends on the backend.
struct ShardOperands {
  RowInput merged[3];
  RowOutput shared;
};
constexpr int kShardOperands = sizeof(ShardOperands) / sizeof(Values);

// A row's statistics take at most so many words of the computing type.
constexpr int kSavedWords = 17;

template <class Op, class V>
using GivenOf = typename Op::template Given<V>;

template <class Op>
constexpr bool kTakesShards = std::is_base_of_v<ShardOperands, typename Op::Operands>;
template <class Op>
constexpr bool kHasGiven = !std::is_empty_v<GivenOf<Op, float>>;
template <class Op>
constexpr bool kSkips = requires(Op op, typename Op::Operands row) { op.skips(row); };
template <class Op>
constexpr bool kPicks = requires(Op op, typename Op::Operands row) { op.is_plain(row); };
template <class Op>
constexpr bool kTransforms = requires(Op op) { op.transform; };
template <class Op>
constexpr bool kTransformsEachRow = requires(typename Op::Operands row) { row.own_transform; };

template <class Op>
constexpr int kPasses = Op::template Passes<float>::kSize;

template <class Op>
constexpr bool kSaves = requires(typename Op::Operands row) { row.saved; };
template <class Op>
constexpr int kSavedPasses = kPasses<Op>;
template <class Op>
  requires(Op::kSavedPasses > 0)
constexpr int kSavedPasses<Op> = Op::kSavedPasses;
template <class Op>
constexpr bool kDelegatesRecall = requires { typename Op::Recalling; };
template <class Op>
constexpr bool kRecalls = requires(typename Op::Operands row) { row.recalled; } && !kDelegatesRecall<Op>;
template <class Op>
constexpr int kRecalledPasses = kRecalls<Op> ? kPasses<Op> : 0;
template <class Op>
  requires(Op::kRecalledPasses > 0)
constexpr int kRecalledPasses<Op> = Op::kRecalledPasses;

template <class Op, int P, class V>
using PassOf = ItemOf<P, typename Op::template Passes<V>>;
template <class Op, int P, class V>
using ReducersOf = typename PassOf<Op, P, V>::Reducers;

template <class... Pass>
Tuple<typename Pass::Reducers...> reducers_of(Tuple<Pass...>);
// The reducers of every pass.
template <class Op, class V>
using Found = decltype(reducers_of(std::declval<typename Op::template Passes<V>>()));

// Returns use(results...), with those of the first Count passes.
template <int Count, class AnyFound>
PKC_INLINE auto with_results(const AnyFound& found, auto use, auto... later) {
  if constexpr (Count == 0) {
    return use(later...);
  } else {
    const auto& reducers = get<Count - 1>(found);
    return with_indices<ItemOf<Count - 1, AnyFound>::kSize>([&](auto... i) PKC_LAMBDA {
      return with_results<Count - 1>(found, use, get<i>(reducers).result()..., later...);
    });
  }
}

template <int P, class V, class Op>
PKC_INLINE PassOf<Op, P, V> make_pass(const Op& op, const Found<Op, V>& found) {
  using Pass = PassOf<Op, P, V>;
  return with_results<P>(found, [&](auto... results) PKC_LAMBDA {
    if constexpr (std::is_constructible_v<Pass, decltype(results)...>)
      return Pass(results...);
    else
      return Pass(op, results...);
  });
}

template <class V, class Op>
PKC_INLINE auto finish_row(const Op& op, const GivenOf<Op, V>& given, const Found<Op, V>& found) {
  return with_results<kPasses<Op>>(found, [&](auto... results) PKC_LAMBDA {
    if constexpr (kHasGiven<Op>)
      return op.finish(given, results...);
    else
      return op.finish(results...);
  });
}

template <class Op, class V>
using PerRowOf = decltype(finish_row<V>(std::declval<Op>(), {}, {}));
template <class Op>
constexpr bool kAmends = false;
template <template <class> class Op, class C>
constexpr bool kAmends<Op<C>> =
    requires(Op<C> op, typename Op<C>::Operands row, PerRowOf<Op<C>, C> kept) { op.amend(row, kept, 0, 0); };

template <class Reducers>
PKC_INLINE Reducers load_reducers(const Values& from) {
  Reducers reducers{};
  int at = 0;
  each_index<Reducers::kSize>([&](auto i) PKC_LAMBDA {
    get<i>(reducers).load(from, at);
    at += ItemOf<i, Reducers>::kFields;
  });
  return reducers;
}

template <int P, class C, class Op>
PKC_INLINE void share_pass(const Op& op, const typename Op::Operands& row, const Found<Op, C>& found, bool skipped) {
  using Reducers = ReducersOf<Op, P, C>;
  int meaningful = skipped ? 0 : Reducers::kSize;
  if constexpr (P > 0)
    if (!skipped) meaningful = with_results<P>(found, [](auto... all) { return PassOf<Op, P, C>::meaningful(all...); });
  int at = 0;
  each_index<Reducers::kSize>([&](auto i) PKC_LAMBDA {
    using Reducer = ItemOf<i, Reducers>;
    (i < meaningful ? get<i>(get<P>(found)) : Reducer{}).store(row.shared, at);
    at += Reducer::kFields;
  });
  if constexpr (P == 0) op.share(row, at);
}

// ---- The driver. `rows` is a backend's schedule, which takes each step for some rows, and keeps what it finds.

// A schedule that is never given a shard may say so, and then needs no `receive` or `share`.
template <class Schedule>
constexpr bool kNoShards = requires { requires Schedule::kNoShards; };

// False if the call ends with a shard's pass.
template <class Op, int P>
PKC_IN_KERNEL bool run_passes(auto& rows) {
  if constexpr (P == kPasses<Op>) {
    return true;
  } else {
    if constexpr (kTakesShards<Op> && !kNoShards<std::remove_reference_t<decltype(rows)>>) {
      const auto operands = first_operands<Op>(rows.call);
      static_assert(P < std::extent_v<decltype(operands.merged)>);
      if (operands.merged[P].present()) {
        rows.template receive<P>();
      } else {
        rows.template reduce<P>();
        if (operands.shared.present()) {
          rows.template share<P>();
          return false;
        }
      }
    } else {
      rows.template reduce<P>();
    }
    return run_passes<Op, P + 1>(rows);
  }
}

template <class Op>
PKC_IN_KERNEL void run_rows(auto& rows) {
  rows.begin();
  if (!run_passes<Op, 0>(rows)) return;
  rows.finish();
  if constexpr (kSlotOf<Op, Role::RowResult> >= 0) rows.write_results();
  if constexpr (kOutputs<Op> > 0) {
    if (!rows.call.has(kInputs<Op>)) return;
    rows.map();
  }
  if constexpr (kAmends<Op> || kSkips<Op>) rows.amend();  // and clear the outputs of skipped rows
}

}  // namespace pkc::PKC_TARGET
