// Sums of one number a row: the losses, and the mean's divisor. The order is fixed by the row's index alone.
// Rows form chunks of kTotalChunk. In a chunk, row i joins partial sum i % kTotalLanes, and the partial sums are
// folded by halves. If there are several chunks, their totals are then summed in the same way, as one chunk.
#pragma once
#include "math/divisor.h"
#include "ops/labels.h"

namespace pkc::PKC_TARGET {

constexpr int kTotalLanes = 256;
constexpr int64_t kTotalChunk = 64 * kTotalLanes;

// A sum of doubles.
struct WideSum {
  Compensated<double> plain, shrunk;

  PKC_INLINE WideSum operator+(WideSum other) const { return {plain + other.plain, shrunk + other.shrunk}; }
};

template <class C>
struct TotalOp {
  using Wide = std::conditional_t<kIsFloat<C>, double, WideSum>;
  static constexpr double kShrink = kPowerOfTwo<double, -kShrinkBits>;

  static PKC_INLINE Wide widen(C value) {
    if constexpr (kIsFloat<C>)
      return value;
    else
      return {{value, 0}, {value * kShrink, 0}};
  }

  static PKC_INLINE double plain(double sum) { return sum; }
  static PKC_INLINE double plain(WideSum sum) { return sum.plain.high; }
  static PKC_INLINE double shrunk(double sum) { return sum * kShrink; }
  static PKC_INLINE double shrunk(WideSum sum) { return sum.shrunk.high; }
};

template <class C>
struct LossTotal : TotalOp<C> {
  static PKC_INLINE C term(const Call&, const char* at) { return fetch<C>(at); }

  // Writes total / divisor, or 0 for a divisor of 0. The rows' losses carry the divisor's scale.
  static PKC_INLINE void record(const Call& call, typename TotalOp<C>::Wide total) {
    const double divisor = Divisor<C>(call.options).value, sum = LossTotal::plain(total);
    const double mean = is_finite(sum) ? sum / divisor : LossTotal::shrunk(total) / divisor / LossTotal::kShrink;
    write(call.operand[kSecondOut].data, call.operand[kSecondOut].type, divisor == 0 ? 0. : mean + 0);
  }
};

// The data is the labels. One out of range counts as 1, so that its NaN loss reaches the mean.
template <class C>
struct WeightTotal : TotalOp<C> {
  static PKC_INLINE C term(const Call& call, const char* at) {
    const int64_t label = read_integer(at, call.operand[kData].type);
    if (label == call.options.ignore_index) return 0;
    return is_class(call.options, label) ? class_weight<C>(call.options, label) : 1;
  }

  // Writes two doubles: Options::divisor and Options::shrunk_divisor.
  static PKC_INLINE void record(const Call& call, typename TotalOp<C>::Wide total) {
    const Operand& out = call.operand[kSecondOut];
    put(out.data, WeightTotal::plain(total) + 0);
    put(out.data + out.step, WeightTotal::shrunk(total));
  }
};

}  // namespace pkc::PKC_TARGET
