// Checks the range of indices before an op uses them.
#pragma once
#include "core/element.h"
#include "cpu/loops/schedule.h"
#include "cpu/runtime/dispatch.h"

namespace pkc::PKC_TARGET {

constexpr int kIndexBlock = 32;

// With no branch and no 64-bit comparison, so that the baseline's vectors can do it.
inline bool all_in_range(const char* indices, int64_t end) {
  uint64_t signs = 0;
  for (int i = 0; i < kIndexBlock; ++i) {
    const uint64_t index = fetch<uint64_t>(indices + i * sizeof index);
    signs |= index | (uint64_t(end) - 1 - index);
  }
  return int64_t(signs) >= 0;
}

inline cpu::IndexCheck checked_indices(const Call& call, int64_t end, int64_t ignored) {
  const Type type = call.operand[0].type;
  const int64_t step = call.operand[0].step;
  const bool quick = type == Type::Int64 && step == sizeof(int64_t) && uint64_t(ignored) >= uint64_t(end);
  cpu::IndexCheck check{end, ignored, call.rows * call.width, nullptr};
  each_piece(call, [&](const char* at, int64_t count) {
    for (int64_t i = 0; i < count; ++i) {
      while (quick && i % kIndexBlock == 0 && i + kIndexBlock < count && all_in_range(at + i * step, end))
        i += kIndexBlock;
      const int64_t index = read_integer(at + i * step, type);
      if (__builtin_expect(index == ignored, 0))
        --check.counted;
      else if (__builtin_expect(uint64_t(index) >= uint64_t(end), 0) && !check.refused)
        check.refused = at + i * step;
    }
  });
  return check;
}

}  // namespace pkc::PKC_TARGET
