// Shares out items of work among threads that each have scratch memory.
#pragma once
#include <atomic>
#include <memory>
#include <utility>

#include "cpu/loops/schedule.h"

namespace pkc::PKC_TARGET {

// How many threads so many multiply-adds repay.
PKC_INLINE int64_t threads_for(double multiply_adds) {
  constexpr double kEach = 1 << 18;
  return multiply_adds < 2 * kEach ? 1 : int64_t(min<double>(cpu::thread_count(), multiply_adds / kEach));
}

// Lays out arrays in scratch memory. With none, it only measures how much they need.
class Arena {
 public:
  explicit Arena(char* memory = nullptr) : memory_(memory) {}

  template <class T>
  T* take(int64_t rows, int64_t columns) {
    const int64_t start = used_;
    if (double(rows) * double(columns) * sizeof(T) > 0x1p56) throw std::bad_alloc();
    used_ += ceil_div(rows * columns * int64_t(sizeof(T)), 64) * 64;
    return memory_ ? reinterpret_cast<T*>(memory_ + start) : nullptr;
  }
  int64_t used() const { return used_; }

 private:
  char* memory_;
  int64_t used_ = 0;
};

// The memory of one call. Its thread keeps it for the next, unless it is large: malloc may give it back to the system,
// and mapping it again can take as long as a product of one row does.
class CallMemory {
 public:
  explicit CallMemory(int64_t bytes) : block_(std::exchange(kept(), {})) {
    if (block_.bytes >= bytes) return;
    block_ = {};
    block_ = {std::unique_ptr<char[]>(new char[bytes]), bytes};
  }
  ~CallMemory() {
    constexpr int64_t kMostKeptForAThread = 4 << 20;
    if (block_.bytes <= kMostKeptForAThread * cpu::thread_count()) kept() = std::move(block_);
  }

  char* get() const { return block_.start.get(); }

 private:
  struct Block {
    std::unique_ptr<char[]> start;
    int64_t bytes = 0;
  };

  // It is empty during a call, since a signal's handler may make another.
  static Block& kept() {
    static thread_local Block block;
    return block;
  }

  Block block_;
};

// Calls work(item, scratch) for each item. All the scratch is allocated first, so a failure leaves nothing written.
inline void share_out(int64_t items, int64_t threads, int64_t scratch_bytes, Callback<int64_t, char*> work) {
  constexpr int64_t kLine = 64;
  threads = min(threads, items);
  const int64_t each = ceil_div(scratch_bytes, kLine) * kLine;
  int64_t bytes;
  if (__builtin_mul_overflow(each, threads, &bytes) || bytes > INT64_MAX - kLine) throw std::bad_alloc();
  const CallMemory memory(bytes + kLine);
  char* scratch = memory.get() + -uintptr_t(memory.get()) % kLine;
  if (threads == 1) {
    for (int64_t item = 0; item < items; ++item) work(item, scratch);
    return;
  }
  std::atomic<int64_t> next{0};
  split(threads, threads, 1, [&](int64_t thread, int64_t, int64_t) {
    for (int64_t item; (item = next.fetch_add(1, std::memory_order_relaxed)) < items;)
      work(item, scratch + thread * each);
  });
}

}  // namespace pkc::PKC_TARGET
