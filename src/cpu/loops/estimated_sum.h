// A shorter way to the bits of a binned sum of floats. A plain sum in doubles has a known error, and so has the binned
// one. Unless a border between two floats lies within those errors, both round to the same one.
#pragma once
#include "cpu/loops/schedule.h"
#include "cpu/simd/vector.h"
#include "shapes/binned_sum.h"

namespace pkc::PKC_TARGET {

constexpr bool kEstimatesSums = kIsFloat<Real> && kLanes > 1;

// The op's own way, for what an estimate cannot settle.
struct BinnedWay {
  Callback<const Call&> run;
  Callback<const BinnedSum<Vector, false>&, Vector&> finish;
};

// Writes each row's sum over the divisor to slot 1.
void run_estimated_sums(const Call& call, double divisor, BinnedWay binned);

}  // namespace pkc::PKC_TARGET
