#include "cpu/loops/fast_copy.h"

#include <algorithm>
#include <cstring>

#include "cpu/runtime/pool.h"

#ifdef __x86_64__
#include <immintrin.h>
#endif

namespace pkc::cpu {
namespace {

struct Copy {
  char* to;
  const char* from;
  int64_t stream_bytes;
  int streams;
  bool past_cache;
};

constexpr int kPrefetchBytes = 2048;

template <class CopyLine>
inline __attribute__((always_inline)) void each_line(const Copy copy, CopyLine copy_line) {
  const int64_t end = copy.streams * copy.stream_bytes;
  for (int64_t first = 0; first < copy.stream_bytes; first += kCopyLineBytes)
    for (int64_t at = first; at < end; at += copy.stream_bytes) {
      __builtin_prefetch(copy.from + at + kPrefetchBytes);
      if (!copy.past_cache) __builtin_prefetch(copy.to + at + kPrefetchBytes);
      copy_line(copy.to + at, copy.from + at);
    }
}

#ifdef __x86_64__
__attribute__((target("avx512f"))) void copy_with_avx512(const Copy copy) {
  each_line(copy, [&](char* to, const char* from) __attribute__((target("avx512f"))) {
    const __m512i line = _mm512_load_si512(from);
    copy.past_cache ? _mm512_stream_si512(reinterpret_cast<__m512i*>(to), line) : _mm512_store_si512(to, line);
  });
  _mm_sfence();
}

__attribute__((target("avx"))) void copy_with_avx(const Copy copy) {
  each_line(copy, [&](char* to, const char* from) __attribute__((target("avx"))) {
    for (int half = 0; half < 2; ++half) {
      const __m256i value = _mm256_load_si256(reinterpret_cast<const __m256i*>(from) + half);
      __m256i* at = reinterpret_cast<__m256i*>(to) + half;
      copy.past_cache ? _mm256_stream_si256(at, value) : _mm256_store_si256(at, value);
    }
  });
  _mm_sfence();
}
#endif

void copy_with_widest(const Copy copy) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f")) return copy_with_avx512(copy);
  if (__builtin_cpu_supports("avx")) return copy_with_avx(copy);
#endif
  each_line(copy, [](char* to, const char* from) { std::memcpy(to, from, kCopyLineBytes); });
}

}  // namespace

void fast_copy(char* to, const char* from, int64_t bytes, int streams, bool past_cache) {
  constexpr int64_t kLeastForAThread = 1 << 18;
  const int64_t parts = std::clamp<int64_t>(bytes / kLeastForAThread, 1, thread_count());
  const int64_t stream_bytes = bytes / (parts * streams * kCopyLineBytes) * kCopyLineBytes;
  const Copy first{to, from, stream_bytes, streams, past_cache};
  parallel_for(parts, &first, [](const void* context, int64_t part) {
    Copy copy = *static_cast<const Copy*>(context);
    const int64_t start = part * copy.streams * copy.stream_bytes;
    copy.to += start;
    copy.from += start;
    copy_with_widest(copy);
  });
  const int64_t done = parts * streams * stream_bytes;
  std::memcpy(to + done, from + done, size_t(bytes - done));
}

}  // namespace pkc::cpu
