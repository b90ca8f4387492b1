// The operations that Neon has alike on floats and on doubles. They rely on an FPCR of 0: see core/environment.h.
#pragma once
#include <arm_neon.h>

#include "cpu/simd/registers.h"
#include "math/pair.h"

namespace pkc::PKC_TARGET {

// FMAX and FMIN keep a NaN in either operand, where x86 keeps only one's. FMAXNM drops a quiet NaN.
#define PKC_REALS(V, Bits, Native, Signed, real, integer)                             \
  PKC_INLINE V fma(V a, V b, V c) { return vfmaq_##real(c.v, a.v, b.v); }             \
  PKC_INLINE V abs(V a) { return vabsq_##real(a.v); }                                 \
  PKC_INLINE V sqrt(V a) { return vsqrtq_##real(a.v); }                               \
  PKC_INLINE V max(V a, V b) { return vmaxq_##real(a.v, b.v); }                       \
  PKC_INLINE V min(V a, V b) { return vminq_##real(a.v, b.v); }                       \
  PKC_INLINE V max_or_nan(V a, V b) { return max(a, b); }                             \
  PKC_INLINE V max_magnitude(V a, V b) { return max(a, b); }                          \
  PKC_INLINE V max_number(V a, V b) { return vmaxnmq_##real(a.v, b.v); }              \
  PKC_INLINE V from_bits(Bits a) { return Native(a.v); }                              \
  PKC_INLINE V from_integer(Bits a) { return vcvtq_##real##_##integer(Signed(a.v)); } \
  template <>                                                                         \
  inline constexpr bool kMaxKeepsNan<V> = true;
PKC_REALS(Floats, Ints, float32x4_t, int32x4_t, f32, s32)
PKC_REALS(Doubles, Words, float64x2_t, int64x2_t, f64, s64)
#undef PKC_REALS

PKC_INLINE Pair<Doubles> to_doubles(Floats a) {
  return {Doubles(vcvt_f64_f32(vget_low_f32(a.v))), Doubles(vcvt_high_f64_f32(a.v))};
}
PKC_INLINE Doubles load_widened(const float* at) { return vcvt_f64_f32(vld1_f32(at)); }
PKC_INLINE Floats to_floats(Pair<Doubles> x) { return vcvt_high_f32_f64(vcvt_f32_f64(x.a.v), x.b.v); }

}  // namespace pkc::PKC_TARGET
