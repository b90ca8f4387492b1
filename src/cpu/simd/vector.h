// The lane type of this build. CMake compiles the loops and each family of ops once for each, with its own flags and
// in its own namespace.
#pragma once
#include PKC_LANES_HEADER
#include "core/tuple.h"
#include "math/pair.h"

namespace pkc::PKC_TARGET {

using Vector = PKC_LANES;
using Real = Scalar<Vector>;
using Io = Memory<Vector>;
constexpr int kLanes = Lanes<Vector>::kCount;

PKC_INLINE Vector load_reals(const Real* from) {
  return Io::load<kTypeOf<Real>>(reinterpret_cast<const char*>(from), Full{});
}
PKC_INLINE void store_reals(Real* to, Vector value) {
  Io::store<kTypeOf<Real>>(reinterpret_cast<char*>(to), value, Full{});
}

// Lane i is make(i).
template <class V = Vector>
PKC_INLINE V from_lanes(auto make) {
  if constexpr (kLanes == 1)
    return make(0);
  else
    return with_indices<kLanes>([&](auto... lane) PKC_LAMBDA { return V(decltype(V::v){make(lane)...}); });
}

// The lanes whose index has this bit.
template <int Bit>
PKC_INLINE Mask<Vector> lanes_with_bit() {
  return with_indices<kLanes>([](auto... lane) PKC_LAMBDA {
    static constexpr Real kBits[] = {Real(lane & Bit)...};
    return Vector(0) < load_reals(kBits);
  });
}

// ---- A struct of nothing but vectors, word by word. Integer words pass as floats, which moves no bit.

template <class S>
constexpr int kWords = sizeof(S) / sizeof(Vector);

PKC_INLINE Vector word_of(const auto& all, int word) {
  return fetch<Vector>(reinterpret_cast<const char*>(&all) + word * sizeof(Vector));
}
PKC_INLINE void set_word(auto& all, int word, Vector value) {
  put(reinterpret_cast<char*>(&all) + word * sizeof(Vector), value);
}
PKC_INLINE Real real_of(const auto& all, int word, int lane) {
  return fetch<Real>(reinterpret_cast<const char*>(&all) + word * sizeof(Vector) + lane * sizeof(Real));
}

// `Two` is the same struct of Pairs.
template <class Two, class S>
PKC_INLINE Two zipped(const S& a, const S& b) {
  Two two;
  each_index<kWords<S>>([&](int word) PKC_LAMBDA {
    set_word(two, 2 * word, word_of(a, word));
    set_word(two, 2 * word + 1, word_of(b, word));
  });
  return two;
}
template <class S>
PKC_INLINE void unzip(auto two, S& a, S& b) {
  each_index<kWords<S>>([&](int word) PKC_LAMBDA {
    set_word(a, word, word_of(two, 2 * word));
    set_word(b, word, word_of(two, 2 * word + 1));
  });
}

// `One` is the same struct of Reals.
template <class One, class S>
PKC_INLINE One lane_of(const S& all, int lane) {
  One one;
  each_index<kWords<S>>(
      [&](int word) PKC_LAMBDA { put(reinterpret_cast<char*>(&one) + word * sizeof(Real), real_of(all, word, lane)); });
  return one;
}

template <class S>
PKC_INLINE void set_lane(S& all, int lane, const auto& one) {
  each_index<kWords<S>>([&](int word) PKC_LAMBDA {
    const Real value = fetch<Real>(reinterpret_cast<const char*>(&one) + word * sizeof(Real));
    put(reinterpret_cast<char*>(&all) + word * sizeof(Vector) + lane * sizeof(Real), value);
  });
}

}  // namespace pkc::PKC_TARGET
