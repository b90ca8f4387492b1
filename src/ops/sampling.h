// Drawing a class from each row of logits. pkc.sample's docstring gives the steps.
#pragma once
#include "math/exp.h"
#include "math/random.h"
#include "shapes/selection.h"

namespace pkc::PKC_TARGET {

struct SampleParams {
  double temperature, top_p, min_p;
  int64_t top_k;
  uint64_t seed, offset;
  bool rows_share_seed;
};

constexpr int kWeightBits = 40;
constexpr int64_t kMostSampledClasses = (int64_t(1) << (64 - kWeightBits)) - 1;  // whose weights fit a total

// What each class adds to a running total.
template <class C>
struct ClassWeight {
  C largest, temperature;  // with a temperature of 0, each class adds 1
  C least = 0;             // a lighter class adds 0

  template <class V>
  PKC_INLINE V operator()(V x) const {
    if (temperature == 0) return V(1);
    // A weight rounds to 0 long before the floor, which keeps the steps away from subnormal numbers.
    const V weight = exp(max((x - largest) / temperature, V(-40))) * kPowerOfTwo<V, kWeightBits>;
    const V all_whole = kPowerOfTwo<V, Format<V>::kFractionBits>;
    const V whole = select(weight < all_whole, (weight + all_whole) - all_whole, weight);
    return select(whole < least, V(0), whole);
  }
};

template <class C>
struct Sample : SelectionOp {
  struct Operands {
    Input logits;
    RowInput seed;
    RowOutput token;
    Constant offset;  // replaces the one in Params
  };
  using Params = SampleParams;

  Params params;
  uint64_t share;  // top_p * 2^64
  C least;         // min_p * 2^kWeightBits, rounded up

  explicit Sample(Params params) : params(params), share(params.top_p < 1 ? uint64_t(params.top_p * 0x1p64) : 0) {
    const double exact = params.min_p * kPowerOfTwo<double, kWeightBits>;
    least = C(exact);
    if (least < exact) least = from_bits(bits(least) + 1);
  }

  PKC_IN_KERNEL void choose(auto& row, const Operands& operands, int64_t number) const {
    const C largest = row.largest();
    const int64_t token = is_finite(largest) ? draw(row, largest, random_number(operands, number)) : -1;
    if (row.is_first()) put(operands.token.start, token);
  }

 private:
  using Wide = unsigned __int128;

  static PKC_INLINE uint64_t unsigned_in(const Values& one) {
    return size_of(one.type) == 8 ? fetch<uint64_t>(one.start) : read_integer(one);
  }

  PKC_INLINE uint64_t random_number(const Operands& operands, int64_t number) const {
    const Values& seeds = operands.seed;
    const uint64_t offset = operands.offset.present() ? unsigned_in(operands.offset) : params.offset;
    const uint64_t seed = seeds.present() ? unsigned_in(seeds) : params.seed;
    const uint64_t index = offset + (params.rows_share_seed ? uint64_t(number) : 0);
    return all_random_bits(index * kGolden, seed);
  }

  PKC_IN_KERNEL int64_t draw(auto& row, C largest, uint64_t z) const {
    const ClassWeight<C> one_each{largest, 0};
    ClassWeight<C> weight{largest, C(params.temperature)};
    const bool is_greedy = weight.temperature == 0;
    Candidates<C> kept{is_greedy ? largest : -Format<C>::kInfinity, largest, 0, row.width - 1};
    // The border among the first few classes is no higher than the row's, and rules out most of the others cheaply.
    for (int shift = 5; shift >= 0; shift -= 5) {
      kept.last = (row.width - 1) >> shift;
      if (params.top_k <= kept.last)
        kept.lowest = border(row, kept, one_each, [&](uint64_t) { return uint64_t(params.top_k); });
    }
    if (params.top_p < 1)
      kept.lowest = border(row, kept, weight, [&](uint64_t total) {
        return max<uint64_t>(uint64_t((Wide(total) * share + UINT64_MAX) >> 64), 1);
      });
    weight.least = least;
    const auto past_target = [&](uint64_t total) { return is_greedy ? 1 : uint64_t(Wide(total) * z >> 64) + 1; };
    return int64_t(rank_reaching<InColumnOrder<C>>(row, kept, weight, past_target));
  }

  // The lowest logit of the fewest largest that reach the goal.
  static PKC_IN_KERNEL C border(auto& row, Candidates<C> among, ClassWeight<C> weight, auto goal_for) {
    return LargestFirst<C>::value_at(rank_reaching<LargestFirst<C>>(row, among, weight, goal_for));
  }
};

}  // namespace pkc::PKC_TARGET
