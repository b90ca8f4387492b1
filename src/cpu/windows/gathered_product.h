// The inner loop of every convolution: one run of a product whose left factor is gathered through two lists of offsets.
#pragma once
#include "cpu/loops/tile.h"

namespace pkc::PKC_TARGET {

template <class T>
PKC_INLINE T* after(T* start, int64_t bytes) {
  return reinterpret_cast<T*>(uintptr_t(start) + bytes);
}

// What becomes of a chain: it is stored to be resumed, or is the first run's sum, or is added to the earlier runs'.
enum class Ending { Suspend, First, Add };

struct GatheredProduct {
  const Real* a;  // term k of row i lies rows[i] + terms[k] bytes after it
  const int64_t *rows, *terms;
  int64_t count, depth;
  // If so, each lane has its own a, and the panel is one vector wide. Otherwise a is one Real, and the panel is
  // kTileColumns wide.
  bool a_has_lanes;
  const Real* b;  // a panel
  int64_t columns;
  Real* y;  // row i has whole vectors y_rows[i] bytes after it
  const int64_t* y_rows;
  Ending ending;
  const Real* resumed = nullptr;  // suspended chains, which lie as y does
  Ahead ahead{};
};

void multiply_gathered(const GatheredProduct& product);

}  // namespace pkc::PKC_TARGET
