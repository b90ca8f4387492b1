// Heapsort, which needs no memory and no recursion, and so also runs on one thread of a GPU.
#pragma once
#include "core/lane.h"

namespace pkc::PKC_TARGET {

// Puts `key` into the heap below `root`, whose own key is no longer needed.
PKC_INLINE void sift_down(uint64_t* keys, int64_t count, int64_t root, uint64_t key) {
  for (int64_t child = 2 * root + 1; child < count; child = 2 * root + 1) {
    child += child + 1 < count && keys[child] < keys[child + 1];
    if (keys[child] <= key) break;
    keys[root] = keys[child];
    root = child;
  }
  keys[root] = key;
}

PKC_OUTLINE void sort_keys(uint64_t* keys, int64_t count) {
  for (int64_t root = count / 2 - 1; root >= 0; --root) sift_down(keys, count, root, keys[root]);
  for (int64_t last = count - 1; last > 0; --last) {
    const uint64_t key = keys[last];
    keys[last] = keys[0];
    sift_down(keys, last, 0, key);
  }
}

}  // namespace pkc::PKC_TARGET
