// A total op sums one number for each element of its data, in an order that is fixed by the element's index. It has:
//
//   C term(Operands, const char* element) const
//   void record(Operands, Wide total) const
//
// Terms form chunks of kTotalChunk. In a chunk, term i joins partial sum i % kTotalLanes, and the partial sums are
// folded by halves. If there are several chunks, their totals are then summed in the same way, as one chunk.
#pragma once
#include "core/operands.h"
#include "math/compensated.h"
#include "math/divisor.h"

namespace pkc::PKC_TARGET {

constexpr int kTotalLanes = 256;
constexpr int64_t kTotalChunk = 64 * kTotalLanes;

// A sum of doubles.
struct WideSum {
  Compensated<double> plain, shrunk;

  PKC_INLINE WideSum operator+(WideSum other) const { return {plain + other.plain, shrunk + other.shrunk}; }
};

PKC_INLINE double widened(float term) { return term; }
PKC_INLINE WideSum widened(double term) { return {{term, 0}, {term * kShrink, 0}}; }

PKC_INLINE double plain(double sum) { return sum; }
PKC_INLINE double plain(WideSum sum) { return sum.plain.high; }
PKC_INLINE double shrunk(double sum) { return sum * kShrink; }
PKC_INLINE double shrunk(WideSum sum) { return sum.shrunk.high; }

template <class C>
struct TotalOp {
  static constexpr Shape kShape = Shape::Total;
  using Wide = decltype(widened(C()));
};

}  // namespace pkc::PKC_TARGET
