// What the vectors of AVX2 and AVX-512 have alike. Each lane type's own file adds its comparisons, conversions, loads
// and stores.
#pragma once
#include <immintrin.h>

#include "cpu/simd/scalar.h"

namespace pkc::PKC_TARGET {

#ifdef __AVX512F__
#define PKC_INTRINSIC(name) _mm512_##name
#else
#define PKC_INTRINSIC(name) _mm256_##name
#endif

// A whole vector of T, in the compiler's own notation.
template <class T>
struct RawOf {
  typedef T Type __attribute__((vector_size(sizeof(PKC_INTRINSIC(setzero_ps)()))));
};
template <class T>
using Raw = typename RawOf<T>::Type;

template <class T>
struct Integers {
  Raw<long long> v;  // as the intrinsics take it

  Integers() = default;
  PKC_INLINE Integers(Raw<long long> v) : v(v) {}
  PKC_INLINE explicit Integers(T a) : Integers(of(Raw<T>{} + a)) {}
  PKC_INLINE Raw<T> lanes() const { return Raw<T>(v); }
  static PKC_INLINE Integers of(auto lanes) { return Raw<long long>(lanes); }

  friend PKC_INLINE Integers operator+(Integers a, Integers b) { return of(a.lanes() + b.lanes()); }
  friend PKC_INLINE Integers operator-(Integers a, Integers b) { return of(a.lanes() - b.lanes()); }
  friend PKC_INLINE Integers operator^(Integers a, Integers b) { return of(a.lanes() ^ b.lanes()); }
  friend PKC_INLINE Integers operator<<(Integers a, int n) { return of(a.lanes() << n); }
  friend PKC_INLINE Integers operator>>(Integers a, int n) { return of(a.lanes() >> n); }
  friend PKC_INLINE Integers shift_right_signed(Integers a, int n) { return of(Raw<std::make_signed_t<T>>(a.v) >> n); }
};
using Ints = Integers<uint32_t>;
using Words = Integers<uint64_t>;

template <class C>
struct Reals {
  using Scalar = C;
  static constexpr int kCount = sizeof(Raw<C>) / sizeof(C);
  Raw<C> v;

  Reals() = default;
  PKC_INLINE Reals(Raw<C> v) : v(v) {}
  PKC_INLINE Reals(C a) : v(a - Raw<C>{}) {}  // adding it to +0 would lose the sign of -0

  friend PKC_INLINE Reals operator+(Reals a, Reals b) { return a.v + b.v; }
  friend PKC_INLINE Reals operator-(Reals a, Reals b) { return a.v - b.v; }
  friend PKC_INLINE Reals operator*(Reals a, Reals b) { return a.v * b.v; }
  friend PKC_INLINE Reals operator/(Reals a, Reals b) { return a.v / b.v; }
  friend PKC_INLINE Reals operator-(Reals a) { return -a.v; }
  friend PKC_INLINE Integers<typename Format<C>::Word> bits(Reals a) { return Raw<long long>(a.v); }
};

// The instructions for max and min return their second operand if either is a NaN.
#define PKC_REALS(V, C, Bits, Signed, suffix)                                              \
  using V = Reals<C>;                                                                      \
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

PKC_INLINE Floats max_magnitude(Floats a, Floats b) {
  return from_bits(Ints(PKC_INTRINSIC(max_epi32)(bits(a).v, bits(b).v)));
}

// Exchanges each lane with the one Distance away.
template <int Distance, class C>
PKC_INLINE Reals<C> swap_lanes(Reals<C> a) {
  return with_indices<Reals<C>::kCount>([&](auto... lane) PKC_LAMBDA {
    return Reals<C>(__builtin_shufflevector(a.v, a.v, (decltype(lane)() ^ Distance)...));
  });
}

}  // namespace pkc::PKC_TARGET
