// Loops count their work, and now and then ask whether the caller wants them to stop: see interrupt.h.
#pragma once
#include <cstdint>

#include "core/compiler.h"

namespace pkc::cpu {

void throw_if_interrupted();

// The most elements that a loop takes between two calls of `Progress::add`, give or take a row group.
constexpr int64_t kElementsBetweenChecks = 1 << 20;

class Progress {
 public:
  PKC_INLINE Progress() {}

  PKC_INLINE void add(int64_t elements) {
    done_ += elements;
    if (__builtin_expect(done_ < kElementsBetweenChecks, 1)) return;
    done_ = 0;
    throw_if_interrupted();
  }

 private:
  int64_t done_ = 0;
};

}  // namespace pkc::cpu
