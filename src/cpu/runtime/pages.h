// Advice to the system about a new array's pages. None changes what they hold, so none need be followed.
#pragma once
#include <sys/mman.h>
#include <unistd.h>

#include <cstdint>

namespace pkc::cpu {

// For the pages that start within these bytes.
inline void advise(char* data, int64_t bytes, int advice) {
  const int64_t before_page = -uintptr_t(data) % uintptr_t(sysconf(_SC_PAGESIZE));
  if (bytes > before_page) madvise(data + before_page, size_t(bytes - before_page), advice);
}

// Asks for huge pages under a large new array, as NumPy does for its own. Small ones would each cost a fault.
inline void expect_large_array([[maybe_unused]] char* data, [[maybe_unused]] int64_t bytes) {
#ifdef __linux__
  constexpr int64_t kLarge = 4 << 20;
  if (bytes >= kLarge) advise(data, bytes, MADV_HUGEPAGE);
#endif
}

// Takes the faults of a first write now, on this thread.
inline void map_for_writing([[maybe_unused]] char* data, [[maybe_unused]] int64_t bytes) {
#ifdef __linux__
  constexpr int kPopulateWrite = 23;  // MADV_POPULATE_WRITE, which headers from before Linux 5.14 lack
  advise(data, bytes, kPopulateWrite);
#endif
}

}  // namespace pkc::cpu
