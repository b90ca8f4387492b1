// Doubles in the vectors of AVX2 or Neon. float64 need only match SciPy's speed, so one type in the compiler's own
// vector notation serves both.
#pragma once
#ifdef __aarch64__
#include "cpu/simd/arm.h"
#else
#include "cpu/simd/x86.h"
#endif

namespace pkc::PKC_TARGET {

constexpr int kDoubles = Doubles::kCount;

template <class T>
PKC_INLINE Raw<T> raw_from_lanes(auto lane) {
  Raw<T> raw{};
  PKC_UNROLL
  for (int i = 0; i < kDoubles; ++i) raw[i] = lane(i);
  return raw;
}

struct Flags {
  Raw<int64_t> v;

  friend PKC_INLINE Flags operator|(Flags a, Flags b) { return {a.v | b.v}; }
};

PKC_INLINE Flags operator<(Doubles a, Doubles b) { return {Raw<int64_t>(a.v < b.v)}; }
PKC_INLINE Flags operator==(Doubles a, Doubles b) { return {Raw<int64_t>(a.v == b.v)}; }
PKC_INLINE Flags either_nan(Doubles a, Doubles b) { return {Raw<int64_t>((a.v != a.v) | (b.v != b.v))}; }
PKC_INLINE Flags is_below(Words a, Words b) { return {Raw<int64_t>(a.v < b.v)}; }
PKC_INLINE Doubles select(Flags choice, Doubles yes, Doubles no) { return choice.v ? yes.v : no.v; }
PKC_INLINE unsigned lanes_of(Flags flags) {
#ifdef __AVX2__
  return unsigned(_mm256_movemask_pd(__m256d(flags.v)));
#else
  return unsigned((flags.v[0] & 1) | (flags.v[1] & 2));
#endif
}
PKC_INLINE Words operator*(Words a, uint64_t b) { return Words::of(a.lanes() * b); }

template <>
struct Memory<Doubles> {
  static constexpr int kUnroll = 1;  // more would gain little, and multiply the time to build
  static constexpr bool kStoresPastCache = false;
  static constexpr bool kMasksEveryType = false;

  template <Type T, class Count>
  static PKC_INLINE Doubles load(const char* at, Count count) {
    if constexpr (T == Type::Float64 && std::is_same_v<Count, Full>)
      return fetch<Raw<double>>(at);
    else
      return raw_from_lanes<double>([&](int i) PKC_LAMBDA {
        return i < live_count<Doubles>(count) ? Memory<double>::load<T>(at + i * size_of(T), Full{}) : 0;
      });
  }

  template <Type T>
  static PKC_INLINE void store(char* at, Doubles value, auto count) {
    if (T == Type::Float64 && live_count<Doubles>(count) == kDoubles) return put(at, value.v);
    for (int i = 0; i < live_count<Doubles>(count); ++i)
      Memory<double>::store<T>(at + i * size_of(T), value.v[i], Full{});
  }

  template <Type T>
  static PKC_INLINE void store_past_cache(char* at, Doubles value) {
    store<T>(at, value, Full{});
  }
  static PKC_INLINE void fence() {}

  static PKC_INLINE Flags first_lanes(int count) { return {Raw<int64_t>(Raw<int64_t>(indices()) < count)}; }

  static void transpose(Doubles (&v)[kDoubles]) {
    Doubles transposed[kDoubles];
    PKC_UNROLL
    for (int j = 0; j < kDoubles; ++j)
      transposed[j] = raw_from_lanes<double>([&](int i) PKC_LAMBDA { return v[i].v[j]; });
    memcpy(static_cast<void*>(v), transposed, sizeof transposed);
  }

  struct Counters {
    Words counters;

    PKC_INLINE Counters(uint64_t first, uint64_t step) : counters(Words::of(indices() * step + first)) {}
    PKC_INLINE void advance(uint64_t amount) { counters = counters + Words(amount); }
    PKC_INLINE Flags toss(Coins coins) const {
      return {Raw<int64_t>(Raw<int64_t>(random_bits(counters, coins.seed).lanes() >> 40) >= int64_t(coins.threshold))};
    }
  };

 private:
  static PKC_INLINE Raw<uint64_t> indices() {
    return raw_from_lanes<uint64_t>([](int i) PKC_LAMBDA { return i; });
  }
};

}  // namespace pkc::PKC_TARGET
