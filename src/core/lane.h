// The operations that ops are written in, for a single float or double. Each vector type defines the same set.
// All are IEEE 754 operations or integer work, so equal inputs give equal bits anywhere.
#pragma once
#include <cstring>
#include <type_traits>

#include "core/call.h"

// Each instruction set is compiled into its own namespace, so that the linker never swaps one's code for another's.
namespace pkc::PKC_TARGET {

template <class V>
struct Lanes {
  using Scalar = typename V::Scalar;
  static constexpr int kCount = V::kCount;
};
template <class C>
  requires std::is_floating_point_v<C>
struct Lanes<C> {
  using Scalar = C;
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
  static constexpr C kLeastNormal = kIsFloat<V> ? 0x1p-126 : 0x1p-1022;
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
PKC_INLINE constexpr T min(T a, T b) {
  return b < a ? b : a;
}
template <class T>
PKC_INLINE constexpr T max(T a, T b) {
  return a < b ? b : a;
}
PKC_INLINE int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The host compiler's own, since <cmath> would take longer to parse than most families take to compile.
#ifdef __CUDACC__
#define PKC_BUILTIN(name) ::name
#else
#define PKC_BUILTIN(name) __builtin_##name
#endif

#define PKC_ONE_LANE(C, Word, Signed, suffix)                                        \
  PKC_INLINE Word bits(C a) { return __builtin_bit_cast(Word, a); }                  \
  PKC_INLINE C from_bits(Word a) { return __builtin_bit_cast(C, a); }                \
  PKC_INLINE C from_integer(Word a) { return C(Signed(a)); }                         \
  PKC_INLINE Word shift_right_signed(Word a, int n) { return Word(Signed(a) >> n); } \
  PKC_INLINE bool is_below(Word a, Word b) { return Signed(a) < Signed(b); }         \
  PKC_INLINE C fma(C a, C b, C c) { return PKC_BUILTIN(fma##suffix)(a, b, c); }      \
  PKC_INLINE C sqrt(C a) { return PKC_BUILTIN(sqrt##suffix)(a); }                    \
  PKC_INLINE C abs(C a) { return PKC_BUILTIN(fabs##suffix)(a); }                     \
  PKC_INLINE C select(bool choice, C yes, C no) { return choice ? yes : no; }        \
  PKC_INLINE bool either_nan(C a, C b) { return (a != a) | (b != b); }
PKC_ONE_LANE(float, uint32_t, int32_t, f)
PKC_ONE_LANE(double, uint64_t, int64_t, )
#undef PKC_ONE_LANE

// Between float lanes and as many double ones.
PKC_INLINE double to_doubles(float a) { return a; }
PKC_INLINE float to_floats(double a) { return float(a); }

// A bit for each lane of a mask.
PKC_INLINE unsigned lanes_of(bool flag) { return flag; }

// The three `asm` lines below are all of pkc's inline PTX. The toolkit has no intrinsic for them.
#ifdef __CUDA_ARCH__
// These are ptxas's own steps for `1 / a`, less its test of the range, which is a branch and a call.
PKC_INLINE float reciprocal_of_normal(float a) {
  float estimate;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(estimate) : "f"(a));
  return fma(estimate, fma(-a, estimate, 1.f), estimate);
}
PKC_INLINE float fma_saturated(float a, float b, float c) { return __saturatef(fma(a, b, c)); }
#endif
#if __CUDA_ARCH__ >= 800
PKC_INLINE float max(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
PKC_INLINE float min(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
PKC_INLINE float max_or_nan(float a, float b) { return max(a, b); }
PKC_INLINE float max_magnitude(float a, float b) { return max(a, b); }
#endif

// 1 / a, where `a` is NaN, or it and its reciprocal are both normal.
template <class V>
PKC_INLINE V reciprocal_of_normal(V a) {
  return 1 / a;
}

template <class V>
PKC_INLINE V max_or_nan(V a, V b) {
  return select(either_nan(b, b), b, max(a, b));
}
// The same for two values without a sign, whose bits are in the same order as they are.
template <class C>
PKC_INLINE C max_magnitude(C a, C b) {
  return from_bits(max(bits(a), bits(b)));
}
// This one drops a quiet NaN in `b`. A lane type whose `max` would keep it says so, and has its own.
template <class V>
PKC_INLINE V max_number(V a, V b) {
  return max(a, b);
}
template <class V>
constexpr bool kMaxKeepsNan = false;

// Held to [0, 1], with 0 for a NaN.
template <class V>
PKC_INLINE V fma_saturated(V a, V b, V c) {
  return min(max_number(V(0), fma(a, b, c)), V(1));
}

template <class V>
using Bits = decltype(bits(V()));
template <class V>
using Mask = decltype(V() < V());

// These two let all the lanes skip steps that would change none of them.
PKC_INLINE bool any(auto mask) { return lanes_of(mask) != 0; }
template <class V>
PKC_INLINE bool all_below(V a, Scalar<V> limit) {
  return lanes_of(a < limit) == (1u << Lanes<V>::kCount) - 1;
}

template <class V>
PKC_INLINE Bits<V> sign_bit(V a) {
  return bits(a) & bits(V(-Scalar<V>(0)));
}
// `a`, negated where `sign` has its top bit. It has no other.
template <class V>
PKC_INLINE V flipped(V a, Bits<V> sign) {
  return from_bits(bits(a) ^ sign);
}

template <class V>
PKC_INLINE Mask<V> is_finite(V a) {
  return abs(a) < Format<V>::kInfinity;
}

// One more in the exponent field takes an infinity or a NaN to a negative number, and a negative one to another, or to
// less than these.
template <class V>
PKC_INLINE bool all_positive_normal(V a) {
  const V least = Format<V>::kLeastNormal;
  return !any(is_below(bits(a) + bits(least), bits(least + least)));
}

template <class V>
PKC_INLINE V nan_unless_finite(V checked, V value) {
  return select(is_finite(checked), value, V(Format<V>::kNan));
}

// a * 2^n rounded once, for a whole n whose halves are both normal exponents. The first half must leave `a` normal.
template <class V>
PKC_INLINE V times_power(V a, V n) {
  const Bits<V> both = bits(n + (Format<V>::kRounder + 2 * Format<V>::kBias));  // the two exponent fields' sum
  const Bits<V> first = shift_right_signed(both, 1) << Format<V>::kFractionBits;
  return a * from_bits(first) * from_bits((both << Format<V>::kFractionBits) - first);
}

// Unit * q(Unit * r), where q has these coefficients. Unit is a power of two or its negative, so scaling is exact.
template <int Unit, class V>
PKC_INLINE V horner_scaled(Scalar<V> scale, V r, Scalar<V> lowest, auto... higher) {
  if constexpr (sizeof...(higher) == 0)
    return V(lowest * scale);
  else
    return fma(horner_scaled<Unit>(scale * Unit, r, higher...), r, V(lowest * scale));
}
template <int Unit, class V>
PKC_INLINE V horner(V r, auto... coefficients) {
  return horner_scaled<Unit>(Unit, r, coefficients...);
}

}  // namespace pkc::PKC_TARGET
