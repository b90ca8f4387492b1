// A tuple, and loops over constant indices. The standard library's are not device functions.
#pragma once
#include <type_traits>
#include <utility>

#include "core/compiler.h"

namespace pkc::PKC_TARGET {

// An index that can be a template's argument.
template <int I>
struct Int {
  PKC_INLINE constexpr operator int() const { return I; }
};

// Returns use(Int<0>(), Int<1>(), ...), with Count arguments.
template <int Count, int... I>
PKC_INLINE constexpr auto with_indices(auto use) {
  if constexpr (Count == 0)
    return use(Int<I>()...);
  else
    return with_indices<Count - 1, Count - 1, I...>(use);
}

// Calls use(Int<0>()), then use(Int<1>()), and so on.
template <int Count>
PKC_INLINE void each_index(auto use) {
  if constexpr (Count > 0) {
    each_index<Count - 1>(use);
    use(Int<Count - 1>());
  }
}

template <int I, class T>
struct Item {
  T value;
};
template <class Indices, class... T>
struct Items;
template <int... I, class... T>
struct Items<std::integer_sequence<int, I...>, T...> : Item<I, T>... {};

template <class... T>
struct Tuple : Items<std::make_integer_sequence<int, sizeof...(T)>, T...> {
  static constexpr int kSize = sizeof...(T);
};

template <class... T>
PKC_INLINE Tuple<T...> tuple(T... values) {
  return {{{values}...}};
}
// So that a function with one result need not wrap it.
template <class... T>
PKC_INLINE Tuple<T...> tuple(Tuple<T...> values) {
  return values;
}

template <int I, class T>
PKC_INLINE T& get(Item<I, T>& item) {
  return item.value;
}
template <int I, class T>
PKC_INLINE const T& get(const Item<I, T>& item) {
  return item.value;
}

template <int I, class T>
using ItemOf = std::remove_reference_t<decltype(get<I>(std::declval<T&>()))>;

}  // namespace pkc::PKC_TARGET
