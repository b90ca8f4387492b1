// A group keeps each row's values in one lane, and column_per_lane.h gives a row all the lanes. These go between the
// two. Woven rows, whose elements alternate in memory, take the lanes in turn: lane i has row i % woven.
#pragma once
#include "cpu/simd/vector.h"
#include "shapes/reducers.h"

namespace pkc::PKC_TARGET {

// What the lanes need of a group's values while they take its row i. Woven rows' are in their lanes already.
template <class S>
PKC_INLINE S for_row(const S& all, int i, int woven) {
  S spread;
  each_index<kWords<S>>([&](int word) PKC_LAMBDA {
    set_word(spread, word, woven > 1 ? word_of(all, word) : Vector(real_of(all, word, i)));
  });
  return spread;
}

// Lane i holds row i % Rows, merged over the aligned Rows lanes around it. Each level merges two halves that have
// traded every other block of lanes, so a whole group takes kLanes - 1 merges.
template <int Rows, bool OneRow, class Reducers>
PKC_INLINE Reducers merge_blocks(const Reducers* rows) {
  if constexpr (Rows == 1) {
    return rows[0];
  } else {
    constexpr int kHalf = Rows / 2;
    Reducers lower = merge_blocks<kHalf, OneRow>(rows);
    Reducers upper = OneRow ? lower : merge_blocks<kHalf, false>(rows + kHalf);
    const Mask<Vector> is_upper = lanes_with_bit<kHalf>();
    each_index<kWords<Reducers>>([&](int word) PKC_LAMBDA {
      const Vector kept = OneRow ? word_of(lower, word) : select(is_upper, word_of(upper, word), word_of(lower, word));
      const Vector traded = OneRow ? kept : select(is_upper, word_of(lower, word), word_of(upper, word));
      set_word(lower, word, kept);
      set_word(upper, word, swap_lanes<kHalf>(traded));
    });
    merge(lower, upper);
    return lower;
  }
}

// Gives lane i the merge of row i's lanes, or every lane that of the one row.
template <class Reducers>
__attribute__((noinline)) void merge_lanes(const Reducers* rows, bool one_row, Reducers& merged) {
  Reducers all = one_row ? merge_blocks<kLanes, true>(rows) : merge_blocks<kLanes, false>(rows);
  settle(all, 0);
  merged = all;
}

// Gives lane i the merge of all the lanes of row i % woven.
template <class Reducers>
__attribute__((noinline)) void merge_woven(Reducers all, int woven, Reducers& merged) {
  each_index<__builtin_ctz(kLanes)>([&](auto level) PKC_LAMBDA {
    constexpr int kDistance = 1 << level;
    if (kDistance < woven) return;
    Reducers others;
    each_index<kWords<Reducers>>([&](int word)
                                     PKC_LAMBDA { set_word(others, word, swap_lanes<kDistance>(word_of(all, word))); });
    merge(all, others);
  });
  settle(all, 0);
  merged = all;
}

// Gives lane i what lane i % woven has.
template <class S>
__attribute__((noinline)) void weave(S& all, int woven) {
  for (int word = 0; word < kWords<S>; ++word)
    set_word(all, word, from_lanes([&](int lane) PKC_LAMBDA { return real_of(all, word, lane & (woven - 1)); }));
}

}  // namespace pkc::PKC_TARGET
