// A loop's buffers take over 100 KB, and a thread's whole stack may be no larger. So loops live in blocks that each
// thread keeps and reuses, which also spares a short call the allocator.
#pragma once
#include <cstddef>
#include <new>

#include "core/compiler.h"

namespace pkc::cpu {

constexpr size_t kBlockBytes = 192 << 10, kBlockAlignment = 64;

void* take_block();
void return_block(void* block);

template <class T>
class OffStack {
 public:
  static_assert(sizeof(T) <= kBlockBytes && alignof(T) <= kBlockAlignment);

  PKC_INLINE explicit OffStack(const auto&... arguments) {
    void* block = take_block();
    // Empty parentheses would zero the buffers.
    if constexpr (sizeof...(arguments) == 0)
      object_ = new (block) T;
    else
      object_ = new (block) T(arguments...);
  }
  PKC_INLINE ~OffStack() {
    object_->~T();
    return_block(object_);
  }
  OffStack(const OffStack&) = delete;

  PKC_INLINE T& operator*() const { return *object_; }
  PKC_INLINE T* operator->() const { return object_; }

 private:
  T* object_;
};

}  // namespace pkc::cpu
