// One vector of rows, a row in each lane, and the scalar steps that run once for each of its rows.
#pragma once
#include "cpu/io/row_ports.h"

namespace pkc::PKC_TARGET {

template <class Op, class V>
__attribute__((noinline)) void finish_rows(const Op& op, const Found<V>& found, const Given<V>& given,
                                           Finish<V>& __restrict result) {
  result = op.finish(found, given);
}

// `__restrict` lets the call's fields stay in registers across the stores of these loops.
template <class Op, class V>
struct RowGroup {
  using C = Scalar<V>;

  int64_t first;  // within its run
  int count;
  bool any_skipped = false;
  Found<V> found;
  Limbs<Bits<V>> sums[Op::kSums];
  Given<V> given;
  Finish<V> finished;
  Head<C> heads[kLanes<V>];

  PKC_INLINE void start(const Op& op, const Call& call, const RowRun& rows, int64_t first_row) {
    first = first_row, count = int(min<int64_t>(kLanes<V>, rows.rows - first));
    if constexpr (Op::kHasHead) read_heads(op, call, rows);
  }

  PKC_INLINE void finish(const Op& op) {
    PKC_UNROLL
    for (int k = 0; k < Op::kSums; ++k) found.sum[k] = as_floats<V>(sums[k]);
    finish_rows(op, found, given, finished);
  }

  __attribute__((noinline)) void record(const Op& __restrict op, const Call& __restrict call,
                                        const RowRun& __restrict rows) const {
    if constexpr (Op::kRecordsValue)
      if (!any_skipped && call.operand[kSecondOut].type == kTypeOf<V> && rows.stride(kSecondOut) == sizeof(C))
        return Memory<V>::template store<kTypeOf<V>>(rows[first](kSecondOut), finished.value, count);
    each_row(op, call, rows, call.operand[kSecondOut].type,
             [&](int i, RowRun::Row row) PKC_LAMBDA { op.record(call, row, heads[i], lane_of(finished, i)); });
  }

  __attribute__((noinline)) void amend(const Op& __restrict op, const Call& __restrict call,
                                       const RowRun& __restrict rows) const {
    each_row(op, call, rows, call.operand[kOut].type, [&](int i, RowRun::Row row) PKC_LAMBDA {
      if (heads[i].skip)
        write_zeros(call, row);
      else
        op.amend(call, row, heads[i], lane_of(finished, i), 0, call.width);
    });
  }

 private:
  __attribute__((noinline)) void read_heads(const Op& __restrict op, const Call& __restrict call,
                                            const RowRun& __restrict rows) {
    bool skipped = false;
    each_row(op, call, rows, call.operand[kData].type, [&](int i, RowRun::Row row) PKC_LAMBDA {
      const Head<C> head = op.head(call, row);
      heads[i].skip = head.skip, heads[i].target = head.target, heads[i].raw_picked = head.raw_picked;
      set_lane(given, i, head.given), skipped |= head.skip;
    });
    any_skipped = skipped;
  }

  // The loop is written twice so that the compiler drops, from the first, every branch that a plain call never takes.
  template <class Use>
  PKC_INLINE void each_row(const Op& op, const Call& call, const RowRun& rows, Type type, Use use) const {
    const auto loop = [&]() PKC_LAMBDA {
      const int64_t start = first;
      for (int i = 0, end = count; i < end; ++i) use(i, rows[start + i]);
    };
    if constexpr (Op::kTransforms) {
      const Options& options = call.options;
      if (type == kTypeOf<C> && call.operand[kLabels].type == Type::Int64 && !call.has(kUpstream) && !options.weights &&
          options.step == Step::Whole && options.first_class == 0 && !op.transform.active())
        return loop();
    }
    loop();
  }
};

}  // namespace pkc::PKC_TARGET
