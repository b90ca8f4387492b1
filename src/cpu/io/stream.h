// A run of vectors in memory, and the loops that every pass over memory uses.
// Dense float32 has a loop of its own. In the other, the element type is chosen at each step: that branch is always
// predicted, and spares a copy of each loop a type.
#pragma once
#include "core/operands.h"
#include "cpu/simd/vector.h"

namespace pkc::PKC_TARGET {

constexpr int kCacheLine = 64;
// Further ahead than 512 bytes, Zen 3 loses a tenth of its memory's speed. Zen 5 loses as much at 1,024 or nearer.
constexpr int64_t kPrefetchBytes = sizeof(Vector) < kCacheLine ? 512 : 2048;

template <Type T>
using TypeTag = std::integral_constant<Type, T>;

// The types that lanes load and store by themselves.
PKC_INLINE bool is_direct(Type type) {
  return type == kTypeOf<Real> || type == Type::Bool ||
         (kIsFloat<Real> && (type == Type::BFloat16 || type == Type::Float16));
}

template <bool WithBool = true, class Use>
PKC_INLINE auto with_direct_type(Type type, Use use) {
  if constexpr (WithBool)
    if (type == Type::Bool) return use(TypeTag<Type::Bool>{});
  if constexpr (kIsFloat<Real>)
    if (__builtin_expect(type != Type::Float32, 0))
      return type == Type::BFloat16 ? use(TypeTag<Type::BFloat16>{}) : use(TypeTag<Type::Float16>{});
  return use(TypeTag<kTypeOf<Real>>{});
}

// A part of a vector, of a type that no masked instruction moves. A copy of these in every loop would be a third of the
// build's time.
PKC_PURE Vector load_part(const char* at, Type type, int count);
void store_part(char* at, Type type, Vector value, int count);

// In place of `Full`, where each stream is known to hold Reals, and the vectors of one step lie one after another.
struct Dense : Full {};

struct Stream {
  char* at;
  int64_t stride;      // bytes from one vector to the next
  int64_t next_group;  // bytes to the next row, or with a row in each lane, to the next vector of rows
  int64_t ahead;       // bytes from a vector to the one that is prefetched with it
  Type type;

  PKC_INLINE bool is_dense() const { return type == kTypeOf<Real> && stride == sizeof(Vector); }

  template <class W, bool = false>
  PKC_INLINE W load(Dense) {
    const W value = assemble<W>([&](int k) PKC_LAMBDA { return load_reals(reinterpret_cast<Real*>(at) + k * kLanes); });
    at += sizeof(W);
    return value;
  }

  template <class W, bool WithBool = false>
  PKC_INLINE W load(Full) {
    const W value = with_direct_type<WithBool>(type, [&](auto tag) PKC_LAMBDA {
      return assemble<W>([&](int k) PKC_LAMBDA { return Io::load<decltype(tag)::value>(at + k * stride, Full{}); });
    });
    at += kVectors<W> * stride;
    return value;
  }

  template <class W, bool WithBool = false>
  PKC_INLINE W load(int count) {
    const auto load = [&](auto tag) PKC_LAMBDA { return Io::load<decltype(tag)::value>(at, inline_count(tag, count)); };
    W value = is_inline(count) ? with_direct_type<WithBool>(type, load) : load_part(at, type, count);
    advance(count);
    return value;
  }

  template <bool = false, class W>
  PKC_INLINE void store(W value, Dense, bool past_cache = false) {
    Stream{at, sizeof(Vector), 0, 0, kTypeOf<Real>}.store(value, Full{}, past_cache);
    at += sizeof(W);
  }

  template <bool WithBool = false, class W>
  PKC_INLINE void store(W value, Full, bool past_cache = false) {
    with_direct_type<WithBool>(type, [&](auto tag) PKC_LAMBDA {
      constexpr Type kType = tag();
      if constexpr (Io::kStoresPastCache && !WithBool)
        if (past_cache)
          return each_vector(value,
                             [&](Vector v, int k) PKC_LAMBDA { Io::store_past_cache<kType>(at + k * stride, v); });
      each_vector(value, [&](Vector v, int k) PKC_LAMBDA { Io::store<kType>(at + k * stride, v, Full{}); });
    });
    at += kVectors<W> * stride;
  }

  template <bool WithBool = false>
  PKC_INLINE void store(Vector value, int count, bool = false) {
    const auto store = [&](auto tag)
                           PKC_LAMBDA { Io::store<decltype(tag)::value>(at, value, inline_count(tag, count)); };
    is_inline(count) ? with_direct_type<WithBool>(type, store) : store_part(at, type, value, count);
    advance(count);
  }

  // Locality 3 fills the first-level cache and 2 the second. The address may lie past the array: it is never read.
  template <class W, int Locality>
  PKC_INLINE void prefetch() const {
    const uintptr_t first = uintptr_t(at) + uintptr_t(ahead);
    PKC_UNROLL
    for (size_t offset = 0; offset < sizeof(W); offset += kCacheLine)
      __builtin_prefetch(reinterpret_cast<const void*>(first + offset), 0, Locality);
  }

  // Of `count` elements, how many to take first so that the rest are aligned to a vector's size. It is -1 where none
  // would be, or the run is too short to repay that step.
  PKC_INLINE int head(int64_t count) const {
    const int size = size_of(type);
    if (count < 32 * kLanes || stride != size * kLanes || (uintptr_t(at) & (size - 1))) return -1;
    return int((-uintptr_t(at) & uintptr_t(stride - 1)) >> __builtin_ctz(size));
  }

 private:
  static constexpr bool masks(Type type) { return Io::kMasksEveryType || type == Type::Float32; }

  PKC_INLINE bool is_inline(int count) const { return __builtin_expect(masks(type) || count == kLanes, 1); }

  template <Type T>
  static PKC_INLINE auto inline_count(TypeTag<T>, int count) {
    if constexpr (masks(T))
      return count;
    else
      return Full{};
  }
  PKC_INLINE void advance(int count) { at += count == kLanes || stride == 0 ? stride : count * size_of(type); }
};

// The streams of an op's first Count operands.
template <int Count>
struct Streams {
  Stream of[Count];

  template <int Inputs, class W, int Locality>
  PKC_INLINE void prefetch() const {
    each_index<Inputs>([&](auto i) PKC_LAMBDA { of[i].template prefetch<W, Locality>(); });
  }

  // Whether a loop may use `Dense`.
  PKC_INLINE bool are_dense() const {
    bool dense = true;
    each_index<Count>([&](auto i) PKC_LAMBDA { dense &= of[i].is_dense(); });
    return dense;
  }

  // The same for all the streams of a map, where a RepeatedInput is one vector and a MaskOutput is absent.
  template <class Op>
  PKC_INLINE bool are_dense_for() const {
    bool dense = true;
    each_index<Count>([&](auto i) PKC_LAMBDA {
      if constexpr (i < kInputs<Op> && kRole<Op, i> == Role::RepeatedInput)
        dense &= of[i].type == kTypeOf<Real> && of[i].stride == 0;
      else
        dense &= i == kSlotOf<Op, Role::MaskOutput> ? !of[i].at : of[i].is_dense();
    });
    return dense;
  }

  PKC_INLINE Streams group(int64_t g) const {
    Streams moved = *this;
    each_index<Count>([&](auto i) PKC_LAMBDA { moved.of[i].at += g * of[i].next_group; });
    return moved;
  }

  // Stores what `map` makes of the inputs. Only the first output is aligned, so only that one may bypass the cache.
  template <class Op, class W, class Live>
  PKC_INLINE void map(Live live, bool past_cache, auto map) {
    // Neither is const, which would make GCC 12 copy it through the stack.
    auto results = with_indices<kInputs<Op>>([&](auto... i) PKC_LAMBDA {
      W inputs[] = {input<W, kRole<Op, i>>(of[i], live)...};
      return tuple(map(inputs[i]...));
    });
    each_index<Count - kInputs<Op>>([&](auto i) PKC_LAMBDA {
      constexpr bool kIsMask = kRole<Op, kInputs<Op> + i> == Role::MaskOutput;
      Stream& out = of[kInputs<Op> + i];
      if constexpr (!kIsMask || !std::is_same_v<Live, Dense>)
        if (!kIsMask || out.at) out.store<kIsMask>(get<i>(results), live, i == 0 && past_cache);
    });
  }

 private:
  template <class W, Role R, class Live>
  static PKC_INLINE W input(Stream& stream, Live live) {
    if constexpr (R == Role::RepeatedInput && std::is_same_v<Live, Dense>)
      return load_reals(reinterpret_cast<Real*>(stream.at));
    else
      return stream.load<W, R == Role::MaskInput>(live);
  }
};

// Calls step(W(), live lanes) over `count` elements that follow each other through the lanes: unrolled where it can,
// and otherwise one vector at a time. The first step takes only `head` elements, if that is positive.
PKC_INLINE void sweep(int64_t count, int head, bool dense, auto step) {
  using Unrolled = typename Repeat<Vector, Io::kUnroll>::Type;
  constexpr int kStep = kLanes * Io::kUnroll;
  if constexpr (kLanes == 1) {
    // There is no head or tail, so one copy of the step serves.
    for (; count; --count) step(Vector(), Full{});
  } else {
    for (int live = head; count; live = 0) {
      if (live <= 0) {
        if constexpr (kIsFloat<Real>)
          if (dense)
            for (; count >= kStep; count -= kStep) step(Unrolled(), Dense{});
        for (; count >= kStep; count -= kStep) step(Unrolled(), Full{});
        if (!count) break;
        live = int(min<int64_t>(count, kLanes));
      }
      step(Vector(), live);
      count -= live;
    }
  }
}

}  // namespace pkc::PKC_TARGET
