// What the map and column kernels do with one row.
#pragma once
#include "cuda/io/lines.h"
#include "shapes/map.h"

namespace pkc::PKC_TARGET {

// A plain map also finds a row with one product, and has the short way to toss a coin.
template <Type T, class Op>
bool is_plain_map(const CallFor<Op>& call, const Op& op) {
  if constexpr (kIsRandom<Op>)
    if (!op.coins.may_keep()) return false;
  if constexpr (kSeldomPrepares<Op>)
    if (op.needs_preparing(first_operands<Op>(call))) return false;
  return is_plain<T>(call) && call.rank == 1;
}

// Applies an op to the packs or the single elements of one row. Both steps give the terms of a column sum.
template <class Op, Type T, bool Plain>
class MappedRow {
 public:
  using C = Computed<T>;
  static constexpr int N = kPackCount<T>;

  using Fetched = typename Lines<Op, T, Plain>::Fetched;

  const Lines<Op, T, Plain> lines;

  PKC_IN_KERNEL MappedRow(const CallFor<Op>& call, const Op& op, int64_t row) : lines(call, row), op_(op) {
    if constexpr (!Plain || !kSeldomPrepares<Op>) prepare(op_, call);
    op_.type = T;  // known here, so that rounding to it takes no branch
    if constexpr (kIsRandom<Op>) {
      counter_ = op_.coins.counter_at(lines.row_offset(kSlotOf<Op, Role::Index>, row));
      step_ = Plain ? kGolden : uint64_t(call.operand[kSlotOf<Op, Role::Index>].step) * kGolden;
    }
  }

  PKC_IN_KERNEL void map_pack(int64_t column, const Fetched& fetched, float (&terms)[N]) const {
    float data[N];
    fetched.of[0].unpack(data);
    float results[kResults<Op>][N];
    uint64_t counter = counter_ + uint64_t(column - 1) * step_;
    lines.map_pack(column, fetched, data, results, [&](int, auto... inputs) {
      counter += step_;
      return apply(counter, inputs...);
    });
    lines.store_pack(column, results);
    PKC_UNROLL
    for (int k = 0; k < N; ++k) terms[k] = term(results[0][k]);
  }

  PKC_IN_KERNEL C map_element(int64_t column) const {
    const auto results = lines.template with_element<kInputs<Op>>(
        column, lines.template element<0>(column),
        [&](auto... inputs) { return tuple(apply(counter_ + uint64_t(column) * step_, inputs...)); });
    lines.store_element(column, results);
    return term(get<0>(results));
  }

 private:
  static PKC_IN_KERNEL C term(C result) { return kOutputs<Op> > 0 ? round_to(T, result) : result; }

  PKC_IN_KERNEL auto apply(uint64_t counter, auto... inputs) const {
    if constexpr (kIsRandom<Op>)
      return op_(inputs..., Plain ? op_.coins.toss_if_may_keep(counter) : op_.coins.toss(counter));
    else
      return op_(inputs...);
  }

  Op op_;
  uint64_t counter_ = 0, step_ = 0;
};

}  // namespace pkc::PKC_TARGET
