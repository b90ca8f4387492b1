// The copy, bit for bit, of elements of any type. It has no use for lanes, but to write past the cache.
#pragma once
#include "cpu/loops/schedule.h"

namespace pkc::PKC_TARGET {

template <int Size>
void copy_elements(char* to, int64_t to_step, const char* from, int64_t from_step, int64_t count) {
  if (to_step == Size && from_step == Size)
    memcpy(to, from, size_t(count * Size));
  else
    for (int64_t i = 0; i < count; ++i) memcpy(to + i * to_step, from + i * from_step, Size);
}

using FastCopy = void (*)(char* to, const char* from, int64_t bytes, int streams, bool past_cache);

// memcpy bypasses the cache only at sizes that suit its guess of the cache's, and then reads a single stream.
inline void copy_past_cache(FastCopy fast_copy, char* to, const char* from, int64_t bytes) {
  constexpr int kAlignment = 64, kStreams = 4;
  const int64_t head = min<int64_t>(-uintptr_t(to) % kAlignment, bytes);
  memcpy(to, from, size_t(head));
  fast_copy(to + head, from + head, bytes - head, kStreams, true);
}

// `fast_copy` is the backend's, or null if it cannot write past the cache.
inline void run_copy(const Call& call, FastCopy fast_copy) {
  const Operand& from = call.operand[0];
  const Operand& to = call.operand[1];
  if (from.data == to.data) return;
  const int size = size_of(from.type);
  constexpr decltype(&copy_elements<1>) kBySize[] = {copy_elements<1>, copy_elements<2>, copy_elements<4>,
                                                     copy_elements<8>};
  const auto move = kBySize[__builtin_ctz(size)];
  const bool past_cache = fast_copy && bypasses_cache(call) && call.rows == 1 && to.step == size && from.step == size;
  const int64_t tasks = task_count(call.rows * call.width * size / 8);
  if (past_cache) map_pages_ahead(call, tasks);
  split_elements(call, tasks, [&](int64_t first_row, int64_t end_row, int64_t begin, int64_t end) {
    constexpr int64_t kLongestPiece = 1 << 25;
    cpu::Progress progress;
    for (int64_t row = first_row; row < end_row; ++row)
      for (int64_t column = begin; column < end; column += kLongestPiece) {
        const int64_t count = min(kLongestPiece, end - column);
        progress.add(count);
        char* target = call.row_start(1, row) + column * to.step;
        const char* source = call.row_start(0, row) + column * from.step;
        past_cache ? copy_past_cache(fast_copy, target, source, count * size)
                   : move(target, to.step, source, from.step, count);
      }
  });
}

}  // namespace pkc::PKC_TARGET
