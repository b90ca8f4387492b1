// How a lane type meets memory and its own lanes. This is the one-lane form; each vector type has its own.
#pragma once
#include "core/element.h"
#include "ops/dropout.h"

namespace pkc::PKC_TARGET {

// The count of live lanes is an int, or this where all are live.
struct Full {};

template <int Distance, class V>
V swap_lanes(V);  // only vectors have lanes to swap

template <class V>
struct Memory {
  static constexpr int kUnroll = 2;

  template <Type T, class Count>
  static PKC_INLINE V load(const char* at, Count) {
    if constexpr (T == Type::BFloat16)
      return from_bfloat16(fetch<uint16_t>(at));
    else if constexpr (T == Type::Float16)
      return from_float16(fetch<uint16_t>(at));
    else if constexpr (T == Type::Bool)
      return V(*at != 0);
    else
      return fetch<V>(at);
  }

  template <Type T, class Count>
  static PKC_INLINE void store(char* at, V value, Count) {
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
  static PKC_INLINE bool any(bool mask) { return mask; }
  static PKC_INLINE void transpose(V (&)[1]) {}

  // Dropout's counters for one vector of elements.
  struct Counters {
    uint64_t counter;

    Counters(uint64_t first, uint64_t) : counter(first) {}
    PKC_INLINE void advance(uint64_t amount) { counter += amount; }
    PKC_INLINE bool keep(uint64_t seed, uint32_t threshold) const { return dropout_keeps(counter, seed, threshold); }
  };
};

}  // namespace pkc::PKC_TARGET
