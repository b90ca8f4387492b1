// How a lane type meets memory and its own lanes. This is the one-lane form; each vector type has its own.
#pragma once
#include "core/element.h"
#include "core/tuple.h"
#include "math/random.h"

namespace pkc::PKC_TARGET {

// The count of live lanes is an int, or this where all are live.
struct Full {};

template <class V>
PKC_INLINE int live_count(auto count) {
  if constexpr (std::is_base_of_v<Full, decltype(count)>)
    return Lanes<V>::kCount;
  else
    return count;
}

template <class V>
PKC_INLINE void accumulate(V& sum, V a, V b) {
  sum = fma(a, b, sum);
}
// The same for a factor in memory that no other vector needs.
template <class V>
PKC_INLINE void accumulate_from(V& sum, const void* a, V b) {
  accumulate(sum, V(fetch<Scalar<V>>(static_cast<const char*>(a))), b);
}

template <class V>
struct Memory {
  static constexpr int kUnroll = 1;
  static constexpr bool kStoresPastCache = false;  // whether `store_past_cache` differs from `store`
  static constexpr bool kMasksEveryType = true;    // whether a part of a vector of any type takes one instruction

  template <Type T>
  static PKC_INLINE V load(const char* at, auto) {
    if constexpr (T == Type::BFloat16)
      return from_bfloat16(fetch<uint16_t>(at));
    else if constexpr (T == Type::Float16)
      return from_float16(fetch<uint16_t>(at));
    else if constexpr (T == Type::Bool)
      return V(*at != 0);
    else
      return fetch<V>(at);
  }

  template <Type T>
  static PKC_INLINE void store(char* at, V value, auto) {
    if constexpr (T == Type::BFloat16)
      put(at, to_bfloat16(value));
    else if constexpr (T == Type::Float16)
      put(at, to_float16(value));
    else if constexpr (T == Type::Bool)
      *at = value != 0;
    else
      put(at, value);
  }

  // `at` is aligned to the size of the store. `fence` must follow before another thread reads it.
  template <Type T>
  static PKC_INLINE void store_past_cache(char* at, V value) {
    store<T>(at, value, Full{});
  }
  static PKC_INLINE void fence() {}

  static PKC_INLINE bool first_lanes(int) { return true; }
  static PKC_INLINE void transpose(V (&)[1]) {}

  // The random stream's counters for one vector of elements.
  struct Counters {
    uint64_t counter;

    Counters(uint64_t first, uint64_t) : counter(first) {}
    PKC_INLINE void advance(uint64_t amount) { counter += amount; }
    PKC_INLINE bool toss(Coins coins) const { return coins.toss(counter); }
  };
};

}  // namespace pkc::PKC_TARGET
