// Doubles in the widest vectors that this file is built for: AVX2 or AVX-512. float64 need only match SciPy's speed,
// so one type in the compiler's own vector notation serves both.
#pragma once
#include <immintrin.h>

#include "cpu/simd/scalar.h"

namespace pkc::PKC_TARGET {

#ifdef __AVX512F__
constexpr int kDoubles = 8;
#define PKC_INTRINSIC(name) _mm512_##name##_pd
#else
constexpr int kDoubles = 4;
#define PKC_INTRINSIC(name) _mm256_##name##_pd
#endif
using RawDoubles = double __attribute__((vector_size(8 * kDoubles)));
using RawWords = uint64_t __attribute__((vector_size(8 * kDoubles)));
using RawSigned = int64_t __attribute__((vector_size(8 * kDoubles)));

template <class Raw, class Lane>
PKC_INLINE Raw from_lanes(Lane lane) {
  Raw raw{};
  PKC_UNROLL
  for (int i = 0; i < kDoubles; ++i) raw[i] = lane(i);
  return raw;
}

struct Flags {
  RawSigned v;

  friend PKC_INLINE Flags operator|(Flags a, Flags b) { return {a.v | b.v}; }
};

struct Words {
  RawWords v;

  Words() = default;
  PKC_INLINE Words(RawWords v) : v(v) {}
  PKC_INLINE explicit Words(uint64_t a) : v(RawWords{} + a) {}

  friend PKC_INLINE Words operator+(Words a, Words b) { return a.v + b.v; }
  friend PKC_INLINE Words operator-(Words a, Words b) { return a.v - b.v; }
  friend PKC_INLINE Words operator^(Words a, Words b) { return a.v ^ b.v; }
  friend PKC_INLINE Words operator<<(Words a, int n) { return a.v << n; }
  friend PKC_INLINE Words operator>>(Words a, int n) { return a.v >> n; }
  friend PKC_INLINE Words operator*(Words a, uint64_t b) { return a.v * b; }
  friend PKC_INLINE Words product_upper_half(Words a, uint64_t b) { return a * b; }
  friend PKC_INLINE Words shift_right_signed(Words a, int n) { return RawWords(RawSigned(a.v) >> n); }
};

struct Doubles {
  using Scalar = double;
  static constexpr int kCount = kDoubles;
  RawDoubles v;

  Doubles() = default;
  PKC_INLINE Doubles(RawDoubles v) : v(v) {}
  PKC_INLINE Doubles(double a) : v(PKC_INTRINSIC(set1)(a)) {}

  friend PKC_INLINE Doubles operator+(Doubles a, Doubles b) { return a.v + b.v; }
  friend PKC_INLINE Doubles operator-(Doubles a, Doubles b) { return a.v - b.v; }
  friend PKC_INLINE Doubles operator*(Doubles a, Doubles b) { return a.v * b.v; }
  friend PKC_INLINE Doubles operator/(Doubles a, Doubles b) { return a.v / b.v; }
  friend PKC_INLINE Doubles operator-(Doubles a) { return -a.v; }
  friend PKC_INLINE Doubles fma(Doubles a, Doubles b, Doubles c) {
    return RawDoubles(PKC_INTRINSIC(fmadd)(a.v, b.v, c.v));
  }
  friend PKC_INLINE Doubles abs(Doubles a) { return RawDoubles(RawSigned(a.v) & INT64_MAX); }
  friend PKC_INLINE Doubles max(Doubles a, Doubles low) { return RawDoubles(PKC_INTRINSIC(max)(low.v, a.v)); }
  friend PKC_INLINE Doubles min(Doubles a, Doubles high) { return RawDoubles(PKC_INTRINSIC(min)(high.v, a.v)); }
  friend PKC_INLINE Doubles fma_saturated(Doubles a, Doubles b, Doubles c) { return min(max(0, fma(a, b, c)), 1); }
  friend PKC_INLINE Flags operator<(Doubles a, Doubles b) { return {RawSigned(a.v < b.v)}; }
  friend PKC_INLINE Flags operator==(Doubles a, Doubles b) { return {RawSigned(a.v == b.v)}; }
  friend PKC_INLINE Flags either_nan(Doubles a, Doubles b) { return {RawSigned(a.v != a.v) | RawSigned(b.v != b.v)}; }
  friend PKC_INLINE Doubles select(Flags choice, Doubles yes, Doubles no) { return choice.v ? yes.v : no.v; }
  friend PKC_INLINE Words bits(Doubles a) { return RawWords(a.v); }
};
#undef PKC_INTRINSIC

PKC_INLINE Doubles from_bits(Words a) { return RawDoubles(a.v); }
PKC_INLINE Doubles from_integer(Words a) { return __builtin_convertvector(RawSigned(a.v), RawDoubles); }
PKC_INLINE Doubles max_magnitude(Doubles a, Doubles b) { return RawSigned(a.v) > RawSigned(b.v) ? a.v : b.v; }

template <int Distance>
PKC_INLINE Doubles swap_lanes(Doubles a) {
  return from_lanes<RawDoubles>([&](int i) PKC_LAMBDA { return a.v[i ^ Distance]; });
}

template <>
struct Memory<Doubles> {
  static constexpr int kUnroll = 4;

  template <Type T, class Count>
  static PKC_INLINE Doubles load(const char* at, Count count) {
    if constexpr (T == Type::Float64 && std::is_same_v<Count, Full>)
      return fetch<RawDoubles>(at);
    else
      return from_lanes<RawDoubles>(
          [&](int i) PKC_LAMBDA { return i < live(count) ? Memory<double>::load<T>(at + i * size_of(T), Full{}) : 0; });
  }

  template <Type T, class Count>
  static PKC_INLINE void store(char* at, Doubles value, Count count) {
    if (T == Type::Float64 && live(count) == kDoubles) return put(at, value.v);
    for (int i = 0; i < live(count); ++i) Memory<double>::store<T>(at + i * size_of(T), value.v[i], Full{});
  }

  template <Type T>
  static PKC_INLINE void store_past_cache(char* at, Doubles value) {
    store<T>(at, value, Full{});
  }
  static PKC_INLINE void fence() {}

  static PKC_INLINE Flags first_lanes(int count) { return {RawSigned(RawSigned(indices()) < count)}; }
  static PKC_INLINE bool any(Flags mask) {
    int64_t set = 0;
    for (int i = 0; i < kDoubles; ++i) set |= mask.v[i];
    return set;
  }

  static void transpose(Doubles (&v)[kDoubles]) {
    Doubles turned[kDoubles];
    PKC_UNROLL
    for (int j = 0; j < kDoubles; ++j) turned[j] = from_lanes<RawDoubles>([&](int i) PKC_LAMBDA { return v[i].v[j]; });
    memcpy(static_cast<void*>(v), turned, sizeof turned);
  }

  struct Counters {
    Words counters;

    PKC_INLINE Counters(uint64_t first, uint64_t step) : counters(indices() * step + first) {}
    PKC_INLINE void advance(uint64_t amount) { counters = counters + Words(amount); }
    PKC_INLINE Flags keep(uint64_t seed, uint32_t threshold) const {
      return {RawSigned(RawSigned(dropout_hash(counters, seed).v >> 40) >= int64_t(threshold))};
    }
  };

 private:
  static PKC_INLINE RawWords indices() {
    return from_lanes<RawWords>([](int i) PKC_LAMBDA { return i; });
  }
  static PKC_INLINE int live(Full) { return kDoubles; }
  static PKC_INLINE int live(int count) { return count; }
};

}  // namespace pkc::PKC_TARGET
