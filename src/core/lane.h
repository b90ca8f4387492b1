// The operations that ops are written in, for a single float or double. Each vector type defines the same set.
// All are IEEE 754 operations or integer work, so equal inputs give equal bits anywhere.
#pragma once
#include <math.h>
#include <string.h>

#include <type_traits>

#include "core/call.h"

// Each instruction set is compiled into its own namespace, so that the linker never swaps one's code for another's.
namespace pkc::PKC_TARGET {

template <class V>
struct Lanes {
  using Scalar = typename V::Scalar;
  static constexpr int kCount = V::kCount;
};
template <>
struct Lanes<float> {
  using Scalar = float;
  static constexpr int kCount = 1;
};
template <>
struct Lanes<double> {
  using Scalar = double;
  static constexpr int kCount = 1;
};

template <class V>
using Scalar = typename Lanes<V>::Scalar;
template <class V>
constexpr bool kIsFloat = std::is_same_v<Scalar<V>, float>;

template <class V>
struct Format {
  using C = Scalar<V>;
  using Word = std::conditional_t<kIsFloat<V>, uint32_t, uint64_t>;
  static constexpr int kFractionBits = kIsFloat<V> ? 23 : 52;
  static constexpr int kBias = kIsFloat<V> ? 127 : 1023;
  static constexpr C kInfinity = C(__builtin_huge_val());
  static constexpr C kNan = C(__builtin_nan(""));
  static constexpr C kRounder = kIsFloat<V> ? 0x1.8p23 : 0x1.8p52;  // adding it leaves an integer in the low bits

  static PKC_INLINE constexpr C power(int n) {
    C value = 1;
    for (; n > 0; --n) value *= 2;
    for (; n < 0; ++n) value /= 2;
    return value;
  }
};
template <class V, int N>
constexpr Scalar<V> kPowerOfTwo = Format<V>::power(N);

// The standard library's would be shared between instruction sets, and are not device functions.
// Both keep a NaN in `a`. Which zero they return for +0 against -0 is not defined, nor what a NaN in `b` does.
template <class T>
PKC_INLINE T min(T a, T b) {
  return b < a ? b : a;
}
template <class T>
PKC_INLINE T max(T a, T b) {
  return a < b ? b : a;
}
PKC_INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

template <class To, class From>
PKC_INLINE To bit_cast(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// `fma_saturated` holds its result to [0, 1], and turns a NaN into 0.
#define PKC_ONE_LANE(C, Word, Signed, suffix)                                        \
  PKC_INLINE Word bits(C a) { return bit_cast<Word>(a); }                            \
  PKC_INLINE C from_bits(Word a) { return bit_cast<C>(a); }                          \
  PKC_INLINE C from_integer(Word a) { return C(Signed(a)); }                         \
  PKC_INLINE Word shift_right_signed(Word a, int n) { return Word(Signed(a) >> n); } \
  PKC_INLINE C fma(C a, C b, C c) { return ::fma##suffix(a, b, c); }                 \
  PKC_INLINE C abs(C a) { return ::fabs##suffix(a); }                                \
  PKC_INLINE C select(bool choice, C yes, C no) { return choice ? yes : no; }        \
  PKC_INLINE bool either_nan(C a, C b) { return (a != a) | (b != b); }               \
  PKC_INLINE C max_magnitude(C a, C b) { return bits(a) > bits(b) ? a : b; }  // of two values without a sign
PKC_ONE_LANE(float, uint32_t, int32_t, f)
PKC_ONE_LANE(double, uint64_t, int64_t, )
#undef PKC_ONE_LANE

PKC_INLINE double max_or_nan(double a, double b) { return b != b ? b : max(a, b); }
PKC_INLINE double fma_saturated(double a, double b, double c) { return min(max(0., fma(a, b, c)), 1.); }

#if __CUDA_ARCH__ >= 800
PKC_INLINE float max(float a, float low) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(low));
  return a;
}
PKC_INLINE float min(float a, float high) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(high));
  return a;
}
PKC_INLINE float max_or_nan(float a, float b) { return max(a, b); }
PKC_INLINE float fma_saturated(float a, float b, float c) { return __saturatef(fma(a, b, c)); }
#else
PKC_INLINE float max_or_nan(float a, float b) { return b != b ? b : max(a, b); }
PKC_INLINE float fma_saturated(float a, float b, float c) { return min(max(0.f, fma(a, b, c)), 1.f); }
#endif

template <class V>
using Bits = decltype(bits(V()));
template <class V>
using Mask = decltype(V() < V());

template <class V>
PKC_INLINE Mask<V> is_finite(V a) {
  return abs(a) < Format<V>::kInfinity;
}

// Unit * q(Unit * r), where q has these coefficients. Unit is a power of two or its negative, so scaling is exact.
template <int Unit, class V, class... Higher>
PKC_INLINE V horner_scaled(Scalar<V> scale, V r, Scalar<V> lowest, Higher... higher) {
  if constexpr (sizeof...(higher) == 0)
    return V(lowest * scale);
  else
    return fma(horner_scaled<Unit>(scale * Unit, r, higher...), r, V(lowest * scale));
}
template <int Unit, class V, class... Coefficients>
PKC_INLINE V horner(V r, Coefficients... coefficients) {
  return horner_scaled<Unit>(Unit, r, coefficients...);
}

// The elements that an op sees at one position.
template <class V>
struct Inputs {
  V x, second, third;
  Mask<V> keep;  // dropout's draw
};

}  // namespace pkc::PKC_TARGET
