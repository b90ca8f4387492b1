#include "cpu/runtime/top_indices.h"

#include <algorithm>
#include <vector>

#include "core/element.h"
#include "cpu/loops/schedule.h"

namespace pkc::cpu {
namespace {
using namespace PKC_TARGET;

struct Candidate {
  int64_t key, index;

  bool operator<(Candidate other) const { return key > other.key || (key == other.key && index < other.index); }
};

// An integer in the order of the value's bits. Both zeros have one key, and so have all NaNs.
template <class Word>
int64_t key_of(Word word, int64_t infinity) {
  const int64_t size = word & (Word(-1) >> 1);
  return size > infinity ? infinity + 1 : std::make_signed_t<Word>(word) < 0 ? -size : size;
}

// It keeps the values that beat the last of the best so far, and sorts them out whenever its list is full.
template <class Word>
void select_rows(const Call& call, int64_t first, int64_t end, Word infinity) {
  const int64_t sign = *static_cast<const int64_t*>(call.params) ? 1 : -1;
  const int64_t count = call.operand[1].length, width = call.width, step = call.operand[0].step;
  std::vector<Candidate> list(min(width, 2 * count + 16));
  Progress progress;
  for (int64_t row = first; row < end; ++row) {
    const char* x = call.row_start(0, row);
    auto next = list.begin();
    int64_t least = INT64_MIN;
    for (int64_t index = 0; index < width; ++index) {
      const int64_t key = sign * key_of(fetch<Word>(x + index * step), int64_t(infinity));
      if (PKC_LIKELY(key <= least)) continue;
      if (next == list.end()) {
        next = list.begin() + count;
        std::nth_element(list.begin(), next - 1, list.end());
        least = next[-1].key;
      }
      *next++ = {key, index};
    }
    if (count > 16) std::nth_element(list.begin(), list.begin() + count - 1, next);
    count > 16 ? std::sort(list.begin(), list.begin() + count)
               : std::partial_sort(list.begin(), list.begin() + count, next);
    char* places = call.row_start(1, row);
    for (int64_t i = 0; i < count; ++i) put(places + i * call.operand[1].step, list[i].index);
    progress.add(width);
  }
}

}  // namespace

void run_top_indices(const Call& call) {
  split(call.rows, task_count(4 * call.rows * call.width), 1, [&](int64_t, int64_t first, int64_t end) {
    switch (call.operand[0].type) {
      case Type::Float32: return select_rows(call, first, end, bits(Format<float>::kInfinity));
      case Type::Float64: return select_rows(call, first, end, bits(Format<double>::kInfinity));
      case Type::BFloat16: return select_rows(call, first, end, to_bfloat16(Format<float>::kInfinity));
      default: return select_rows(call, first, end, to_float16(Format<float>::kInfinity));
    }
  });
}

}  // namespace pkc::cpu
