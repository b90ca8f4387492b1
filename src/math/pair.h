// Two vectors that act as one. An op's steps then alternate between them, which hides each step's latency.
#pragma once
#include "core/element.h"

namespace pkc::PKC_TARGET {

template <class H>
struct Pair;
template <class H>
struct Lanes<Pair<H>> {
  using Scalar = typename Lanes<H>::Scalar;
};

template <class H>
PKC_INLINE Pair<H> pair_of(H a, H b) {
  return {a, b};
}

#define PKC_UNARY(name) \
  friend PKC_INLINE auto name(Pair x) { return pair_of(name(x.a), name(x.b)); }
#define PKC_BINARY(name) \
  friend PKC_INLINE auto name(Pair x, Pair y) { return pair_of(name(x.a, y.a), name(x.b, y.b)); }
#define PKC_TERNARY(name) \
  friend PKC_INLINE auto name(Pair x, Pair y, Pair z) { return pair_of(name(x.a, y.a, z.a), name(x.b, y.b, z.b)); }
#define PKC_OPERATOR(symbol) \
  friend PKC_INLINE auto operator symbol(Pair x, Pair y) { return pair_of(x.a symbol y.a, x.b symbol y.b); }

template <class H>
struct Pair {
  H a, b;

  Pair() = default;
  PKC_INLINE Pair(H a, H b) : a(a), b(b) {}
  template <class U, class = std::enable_if_t<std::is_convertible_v<U, H>>>
  PKC_INLINE Pair(U both) : a(both), b(both) {}
  template <class U, std::enable_if_t<!std::is_convertible_v<U, H> && std::is_integral_v<U>, int> = 0>
  PKC_INLINE explicit Pair(U word) : a(word), b(word) {}

  PKC_OPERATOR(+)
  PKC_OPERATOR(-)
  PKC_OPERATOR(*)
  PKC_OPERATOR(/)
  PKC_OPERATOR(&)
  PKC_OPERATOR(^)
  PKC_OPERATOR(<)
  PKC_OPERATOR(==)
  PKC_UNARY(abs)
  PKC_UNARY(sqrt)
  PKC_UNARY(bits)
  PKC_UNARY(from_bits)
  PKC_UNARY(from_integer)
  PKC_UNARY(round_to_bfloat16)
  PKC_UNARY(round_to_float16)
  PKC_BINARY(max)
  PKC_BINARY(max_magnitude)
  PKC_BINARY(max_number)
  PKC_BINARY(min)
  PKC_BINARY(either_nan)
  PKC_BINARY(is_below)
  PKC_BINARY(times_power)
  PKC_TERNARY(fma)
  friend PKC_INLINE Pair operator-(Pair x) { return {-x.a, -x.b}; }
  friend PKC_INLINE Pair operator|(Pair x, Pair y) { return {H(x.a | y.a), H(x.b | y.b)}; }
  friend PKC_INLINE Pair operator<<(Pair x, int n) { return {x.a << n, x.b << n}; }
  friend PKC_INLINE Pair shift_right_signed(Pair x, int n) {
    return {shift_right_signed(x.a, n), shift_right_signed(x.b, n)};
  }
  template <class M>
  friend PKC_INLINE Pair select(Pair<M> choice, Pair yes, Pair no) {
    return {select(choice.a, yes.a, no.a), select(choice.b, yes.b, no.b)};
  }
};

#undef PKC_UNARY
#undef PKC_BINARY
#undef PKC_TERNARY
#undef PKC_OPERATOR

template <class H>
PKC_INLINE auto to_doubles(Pair<H> x) {
  return pair_of(to_doubles(x.a), to_doubles(x.b));
}
template <class H>
PKC_INLINE auto to_floats(Pair<H> x) {
  return pair_of(to_floats(x.a), to_floats(x.b));
}

// start + the sum of the vectors' squares, which is the quickest bound on their sizes.
template <class V>
PKC_INLINE V plus_squares(V start, V x) {
  return fma(x, x, start);
}
template <class V, class H>
PKC_INLINE V plus_squares(V start, Pair<H> x) {
  return plus_squares(plus_squares(start, x.a), x.b);
}

template <class V, int N>
struct Repeat {
  using Type = Pair<typename Repeat<V, N / 2>::Type>;
};
template <class V>
struct Repeat<V, 1> {
  using Type = V;
};

template <class W>
constexpr int kVectors = 1;
template <class H>
constexpr int kVectors<Pair<H>> = 2 * kVectors<H>;

// Whether a test of all the lanes, which may lead to a shorter way, is spread over enough of them to repay itself.
template <class W>
constexpr bool kTestsRange = kVectors<W> > 2 && kIsFloat<W>;

// Builds W from make(0), make(1), ... in that order.
template <class W>
PKC_INLINE W assemble(auto make, int first = 0) {
  if constexpr (kVectors<W> == 1) {
    return make(first);
  } else {
    using H = decltype(W::a);
    return {assemble<H>(make, first), assemble<H>(make, first + kVectors<H>)};
  }
}

template <class W>
PKC_INLINE void each_vector(W value, auto use, int first = 0) {
  if constexpr (kVectors<W> == 1) {
    use(value, first);
  } else {
    each_vector(value.a, use, first);
    each_vector(value.b, use, first + kVectors<W> / 2);
  }
}

// Joins the vectors of W into one, as a tree.
template <class W>
PKC_INLINE auto fold(W value, auto join) {
  if constexpr (kVectors<W> == 1)
    return value;
  else
    return join(fold(value.a, join), fold(value.b, join));
}

// If so, every value's size is below the limit. It may also say no from half of that on.
template <class W>
PKC_INLINE bool are_small(W x, Scalar<W> limit) {
  constexpr auto first = [](auto a, auto) { return a; };  // Clang 14 crashes on a precompiled lambda inside a decltype
  using V = decltype(fold(x, first));
  return all_below(plus_squares(V(1), x), limit * limit);  // the 1 keeps the sum from being subnormal, which is slow
}

template <class H>
PKC_INLINE bool any(Pair<H> mask) {
  return any(H(mask.a | mask.b));
}
// For values without a sign. A NaN is below nothing.
template <class H>
PKC_INLINE bool all_below(Pair<H> a, Scalar<H> limit) {
  return all_below(max_magnitude(a.a, a.b), limit);
}

}  // namespace pkc::PKC_TARGET
