// A run of vectors in memory, and the one loop that every pass over memory uses.
// The element type is chosen inside the loop. That branch is always predicted, and spares a copy of each loop a type.
#pragma once
#include "cpu/simd/scalar.h"
#include "math/pair.h"

namespace pkc::PKC_TARGET {

template <class V>
constexpr int kLanes = Lanes<V>::kCount;
template <class V>
using Unrolled = typename Repeat<V, Memory<V>::kUnroll>::Type;

constexpr int kCacheLine = 64;
constexpr int64_t kPrefetchBytes = 2048;

template <Type T>
using TypeTag = std::integral_constant<Type, T>;

// The types that lanes load and store by themselves.
template <class V>
PKC_INLINE bool is_direct(Type type) {
  return type == kTypeOf<V> || type == Type::Bool || (kIsFloat<V> && (type == Type::BFloat16 || type == Type::Float16));
}

template <class V, bool WithBool = true, class Use>
PKC_INLINE auto with_direct_type(Type type, Use use) {
  if (__builtin_expect(type == kTypeOf<V>, 1)) return use(TypeTag<kTypeOf<V>>{});
  if constexpr (WithBool)
    if (type == Type::Bool) return use(TypeTag<Type::Bool>{});
  if constexpr (kIsFloat<V>)
    return type == Type::BFloat16 ? use(TypeTag<Type::BFloat16>{}) : use(TypeTag<Type::Float16>{});
  else
    return use(TypeTag<kTypeOf<V>>{});
}

template <class V>
struct Stream {
  char* at;
  int64_t stride;  // bytes from one vector to the next
  int64_t ahead;   // bytes from a vector to the one that is prefetched with it
  Type type;

  template <class W, bool WithBool, class Count>
  PKC_INLINE W load(Count count) {
    const W value = with_direct_type<V, WithBool>(type, [&](auto tag) PKC_LAMBDA {
      return assemble<W>([&](int k) PKC_LAMBDA { return Memory<V>::template load<tag()>(at + k * stride, count); });
    });
    advance<W>(count);
    return value;
  }

  template <bool WithBool, class W, class Count>
  PKC_INLINE void store(W value, Count count, bool past_cache = false) {
    with_direct_type<V, WithBool>(type, [&](auto tag) PKC_LAMBDA {
      constexpr Type kType = tag();
      if (std::is_same_v<Count, Full> && past_cache)
        each_vector(value,
                    [&](V v, int k) PKC_LAMBDA { Memory<V>::template store_past_cache<kType>(at + k * stride, v); });
      else
        each_vector(value, [&](V v, int k) PKC_LAMBDA { Memory<V>::template store<kType>(at + k * stride, v, count); });
    });
    advance<W>(count);
  }

  // Locality 3 fills the first-level cache and 2 the second. The address may lie past the array: it is never read.
  template <class W, int Locality>
  PKC_INLINE void prefetch() const {
    constexpr int kVectorsInLine = kCacheLine / int(sizeof(V));
    PKC_UNROLL
    for (int k = 0; k < kVectors<W>; k += kVectorsInLine)
      __builtin_prefetch(reinterpret_cast<const void*>(uintptr_t(at) + uintptr_t(ahead + k * stride)), 0, Locality);
  }

  // How many elements precede the first vector that is aligned to its own size, or -1 if none is.
  PKC_INLINE int misalignment() const {
    const int size = size_of(type);
    if (stride != size * kLanes<V> || (uintptr_t(at) & (size - 1))) return -1;
    return int((-uintptr_t(at) & uintptr_t(stride - 1)) >> __builtin_ctz(size));
  }

 private:
  template <class W>
  PKC_INLINE void advance(Full) {
    at += kVectors<W> * stride;
  }
  template <class W>
  PKC_INLINE void advance(int count) {
    at += count == kLanes<V> || stride == 0 ? stride : count * size_of(type);
  }
};

// Calls step(W(), live lanes) over `count` elements: unrolled where it can, and otherwise one vector at a time.
// The first step takes only `head` elements, if that is positive, so that the others can be aligned.
template <class V, class Body>
PKC_INLINE void sweep(int64_t count, int head, Body step) {
  constexpr int kStep = kLanes<V> * Memory<V>::kUnroll;
  for (int live = head; count; count -= live, live = 0) {
    if (live <= 0) {
      for (; count >= kStep; count -= kStep) step(Unrolled<V>(), Full{});
      if (!count) break;
      live = int(min<int64_t>(count, kLanes<V>));
    }
    step(V(), live);
  }
}

template <class V, class W>
PKC_INLINE W where_live(W value, Full, Scalar<V>) {
  return value;
}
template <class V>
PKC_INLINE V where_live(V value, int count, Scalar<V> otherwise) {
  return select(Memory<V>::first_lanes(count), value, V(otherwise));
}

// The streams of one piece of work.
template <class V>
struct Piece {
  Stream<V> in[3], out[2];
  int64_t count;
  bool past_cache;
  bool across;  // each lane is a row of its own

  // The elements to take first so that the rest of `stream` is aligned, or -1. A short run does not repay that step,
  // and rows that lie across the lanes must stay in their lanes.
  PKC_INLINE int head_for(const Stream<V>& stream) const {
    return !across && count >= 32 * kLanes<V> ? stream.misalignment() : -1;
  }

  template <int Count, class W, class Live>
  PKC_INLINE Inputs<W> load(Live live) {
    Inputs<W> inputs{};
    inputs.x = in[0].template load<W, false>(live);
    if constexpr (Count > 1) inputs.second = in[1].template load<W, true>(live);
    if constexpr (Count > 2) inputs.third = in[2].template load<W, false>(live);
    return inputs;
  }

  template <int Count, class W, int Locality>
  PKC_INLINE void prefetch() const {
    in[0].template prefetch<W, Locality>();
    if constexpr (Count > 1) in[1].template prefetch<W, Locality>();
    if constexpr (Count > 2) in[2].template prefetch<W, Locality>();
  }
};

}  // namespace pkc::PKC_TARGET
