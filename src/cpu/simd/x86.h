// The operations that AVX2 and AVX-512 have alike, on floats and on doubles.
#pragma once
#include <immintrin.h>

#include "cpu/simd/registers.h"
#include "math/pair.h"

namespace pkc::PKC_TARGET {

#ifdef __AVX512F__
#define PKC_INTRINSIC(name) _mm512_##name
#else
#define PKC_INTRINSIC(name) _mm256_##name
#endif

// The instructions for max and min return their second operand if either is a NaN.
#define PKC_REALS(V, C, Bits, Signed, suffix)                                              \
  PKC_INLINE V fma(V a, V b, V c) { return PKC_INTRINSIC(fmadd_##suffix)(a.v, b.v, c.v); } \
  PKC_INLINE V abs(V a) { return PKC_INTRINSIC(andnot_##suffix)(V(-C(0)).v, a.v); }        \
  PKC_INLINE V sqrt(V a) { return PKC_INTRINSIC(sqrt_##suffix)(a.v); }                     \
  PKC_INLINE V max(V a, V b) { return PKC_INTRINSIC(max_##suffix)(b.v, a.v); }             \
  PKC_INLINE V min(V a, V b) { return PKC_INTRINSIC(min_##suffix)(b.v, a.v); }             \
  PKC_INLINE V from_bits(Bits a) { return Raw<C>(a.v); }                                   \
  PKC_INLINE V from_integer(Bits a) { return __builtin_convertvector(Raw<Signed>(a.v), Raw<C>); }
PKC_REALS(Floats, float, Ints, int32_t, ps)
PKC_REALS(Doubles, double, Words, int64_t, pd)
#undef PKC_REALS

#ifdef __AVX512F__
PKC_INLINE Pair<Doubles> to_doubles(Floats a) {
  return {Doubles(_mm512_cvtps_pd(_mm512_castps512_ps256(a.v))),
          Doubles(_mm512_cvtps_pd(_mm512_extractf32x8_ps(a.v, 1)))};
}
PKC_INLINE Doubles load_widened(const float* at) { return _mm512_cvtps_pd(_mm256_loadu_ps(at)); }
PKC_INLINE Floats to_floats(Pair<Doubles> x) {
  return _mm512_insertf32x8(_mm512_castps256_ps512(_mm512_cvtpd_ps(x.a.v)), _mm512_cvtpd_ps(x.b.v), 1);
}
#else
PKC_INLINE Pair<Doubles> to_doubles(Floats a) {
  return {Doubles(_mm256_cvtps_pd(_mm256_castps256_ps128(a.v))),
          Doubles(_mm256_cvtps_pd(_mm256_extractf128_ps(a.v, 1)))};
}
PKC_INLINE Doubles load_widened(const float* at) { return _mm256_cvtps_pd(_mm_loadu_ps(at)); }
PKC_INLINE Floats to_floats(Pair<Doubles> x) { return _mm256_set_m128(_mm256_cvtpd_ps(x.b.v), _mm256_cvtpd_ps(x.a.v)); }
#endif

// With the intrinsic, GCC moves a tile's sums from register to register, which costs a tenth of its speed.
PKC_INLINE void accumulate(Floats& sum, Floats a, Floats b) {
  asm("vfmadd231ps %1, %2, %0" : "+v"(sum.v) : "v"(a.v), "v"(b.v));
}

PKC_INLINE Floats max_magnitude(Floats a, Floats b) {
  return from_bits(Ints(PKC_INTRINSIC(max_epi32)(bits(a).v, bits(b).v)));
}
PKC_INLINE Doubles max_magnitude(Doubles a, Doubles b) { return bits(a).v > bits(b).v ? a.v : b.v; }

}  // namespace pkc::PKC_TARGET
