// Sums of one number a row: the losses, and the mean's divisor. The order is fixed by the row's index alone.
// Rows form chunks of kTotalChunk. In a chunk, row i joins partial sum i % kTotalLanes, and the partial sums are
// folded by halves. If there are several chunks, their totals are then summed in the same way, as one chunk.
#pragma once
#include "ops/labels.h"

namespace pkc::PKC_TARGET {

constexpr int kTotalLanes = 256;
constexpr int64_t kTotalChunk = 64 * kTotalLanes;

template <class C>
struct TotalOp {
  using Wide = std::conditional_t<kIsFloat<C>, double, Compensated<double>>;

  static PKC_INLINE Wide widen(C value) {
    if constexpr (kIsFloat<C>)
      return value;
    else
      return {value, 0};
  }

  // Writes total / divisor, or 0 for a divisor of 0.
  static PKC_INLINE void record(const Call& call, Wide total) {
    double sum;
    if constexpr (kIsFloat<C>)
      sum = total;
    else
      sum = total.high;
    const double divisor = read<double>(call.options.divisor);
    write(call.operand[kSecondOut].data, call.operand[kSecondOut].type, divisor == 0 ? 0. : sum / divisor + 0);
  }
};

template <class C>
struct LossTotal : TotalOp<C> {
  static PKC_INLINE C term(const Call&, const char* at) { return fetch<C>(at); }
};

// The data is the labels. One out of range counts as 1, so that its NaN loss reaches the mean.
template <class C>
struct WeightTotal : TotalOp<C> {
  static PKC_INLINE C term(const Call& call, const char* at) {
    const int64_t label = read_integer(at, call.operand[kData].type);
    if (label == call.options.ignore_index) return 0;
    return is_class(call.options, label) ? class_weight<C>(call.options, label) : 1;
  }
};

}  // namespace pkc::PKC_TARGET
