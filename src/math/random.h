// The random stream of pkc.dropout: SplitMix64's mixer, applied to each element's index.
#pragma once
#include "core/lane.h"

namespace pkc::PKC_TARGET {

constexpr uint64_t kGolden = 0x9E3779B97F4A7C15ULL;
constexpr uint64_t kFirstMixer = 0xBF58476D1CE4E5B9ULL, kSecondMixer = 0x94D049BB133111EBULL;
constexpr int kFirstShift = 30, kSecondShift = 27;

// `counter` is the element's index times kGolden.
template <class Words>
PKC_INLINE Words before_products(Words counter, uint64_t seed) {
  const Words z = (counter ^ Words(seed)) + Words(kGolden);
  return z ^ (z >> kFirstShift);
}

// A coin uses only the top 24 bits, and the stream's last xorshift cannot reach them.
template <class Words>
PKC_INLINE Words random_bits(Words counter, uint64_t seed) {
  const Words z = before_products(counter, seed) * kFirstMixer;
  return (z ^ (z >> kSecondShift)) * kSecondMixer;
}

PKC_INLINE uint64_t all_random_bits(uint64_t counter, uint64_t seed) {
  const uint64_t z = random_bits(counter, seed);
  return z ^ (z >> 31);
}

// A coin for each index, which is true where the top 24 random bits are at least `threshold`.
struct Coins {
  uint64_t seed, offset;
  uint32_t threshold;

  static uint32_t threshold_for(double p) { return uint32_t(__builtin_ceil(double(float(p)) * 0x1p24)); }

  PKC_INLINE uint64_t counter_at(uint64_t index) const { return (offset + index) * kGolden; }
  PKC_INLINE bool toss(uint64_t counter) const { return uint32_t(random_bits(counter, seed) >> 40) >= threshold; }

  // The same in one step less, unless p is so near 1 that no coin is true.
  PKC_INLINE bool may_keep() const { return threshold < 1 << 24; }
  PKC_INLINE bool toss_if_may_keep(uint64_t counter) const {
    return uint32_t(random_bits(counter, seed) >> 32) >= threshold << 8;
  }
};

}  // namespace pkc::PKC_TARGET
