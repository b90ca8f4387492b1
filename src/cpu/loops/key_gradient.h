// dk or dv of attention, which are sums over all the queries of a group of heads.
//
// Blocks of queries continue each key's chain in their order. The keys are cut into segments, and a block may take a
// segment once the block before it has left it. So several threads can follow each other along the keys.
#pragma once
#include <atomic>
#include <thread>

#include "cpu/loops/query_block.h"

namespace pkc::PKC_TARGET {

// Where a block of queries stands in the order of the sums.
struct Turn {
  int64_t number;  // counted from 0 among the blocks that share a KeyGradient
  int64_t member;  // its head, within the group
  bool starts_group, ends_head, ends_group;
};

class KeyGradient {
 public:
  // The first head's chains run in the total itself, and each later one's are added to it.
  struct Sums {
    Real *total, *later;

    Sums() = default;
    Sums(Arena& arena, const AttentionSizes& sizes, int64_t width)
        : total(arena.take<Real>(sizes.keys, whole_panels(width))),
          later(arena.take<Real>(sizes.group_size > 1 ? sizes.keys : 0, whole_panels(width))) {}
  };

  KeyGradient(const AttentionSizes& sizes, int64_t width, int64_t threads)
      : keys_(sizes.keys),
        pitch_(whole_panels(width)),
        segment_(threads == 1 ? keys_ : kBlockQueries * ceil_div(keys_, kBlockQueries * min(2 * threads, kMost))),
        has_later_(sizes.group_size > 1) {}

  // For each segment, calls extend(keys, chains), and after a group's last block finish(keys, totals). Both arrays
  // start at key 0. The first block's `own` sums serve them all. They are in its thread's scratch, which lasts for the
  // call, and the other threads never touch theirs, so the system maps no memory for those.
  void take_turn(Turn turn, Sums own, Callback<Span, Real*> extend, Callback<Span, Real*> finish) {
    if (turn.number == 0) sums_ = own;
    for (int64_t key = 0; key < keys_; key += segment_) {
      std::atomic<int64_t>& next = next_[key / segment_];
      while (next.load(std::memory_order_acquire) != turn.number) {
        cpu::throw_if_interrupted();
        std::this_thread::yield();
      }
      const Span keys{key, min(key + segment_, keys_)};
      if (turn.starts_group) clear(keys);
      extend(keys, turn.member ? sums_.later : sums_.total);
      if (turn.ends_head && turn.member) add_head(keys);
      if (turn.ends_group) finish(keys, sums_.total);
      next.store(turn.number + 1, std::memory_order_release);
    }
  }

 private:
  static constexpr int64_t kMost = 32;  // segments

  void clear(Span keys) {
    const size_t bytes = (keys.end - keys.begin) * pitch_ * sizeof(Real);
    memset(sums_.total + keys.begin * pitch_, 0, bytes);
    if (has_later_) memset(sums_.later + keys.begin * pitch_, 0, bytes);
  }

  void add_head(Span keys) {
    const auto [total, later] = sums_;
    for (int64_t i = keys.begin * pitch_, end = keys.end * pitch_; i < end; i += kLanes) {
      store_reals(total + i, load_reals(total + i) + load_reals(later + i));
      store_reals(later + i, 0);
    }
  }

  const int64_t keys_, pitch_, segment_;
  const bool has_later_;
  Sums sums_;
  std::atomic<int64_t> next_[kMost] = {};  // the block whose turn it is, in each segment
};

}  // namespace pkc::PKC_TARGET
