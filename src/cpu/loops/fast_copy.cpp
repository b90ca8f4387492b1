// Ways to copy and to read memory. The benchmark takes the fastest as its ceilings, and a large copy uses one.
#include "cpu/io/port.h"

namespace pkc::PKC_TARGET {

constexpr int64_t kAhead = 2048;  // bytes

static int64_t parts_for(int64_t bytes) {
  constexpr int64_t kLeastForAThread = 1 << 18;
  return max<int64_t>(1, min<int64_t>(bytes / kLeastForAThread, cpu::thread_count()));
}

static void copy_streams(char* to, const char* from, int64_t stream_bytes, int streams, bool past_cache) {
  for (int64_t first = 0; first < stream_bytes; first += kCacheLine)
    for (int64_t line = first; line < streams * stream_bytes; line += stream_bytes) {
      __builtin_prefetch(from + line + kAhead);
      if (!past_cache) __builtin_prefetch(to + line + kAhead);
      PKC_UNROLL
      for (size_t k = 0; k < kCacheLine; k += sizeof(Vector)) {
        const Vector value = fetch<Vector>(from + line + k);
        past_cache ? Io::store_past_cache<kTypeOf<Real>>(to + line + k, value) : put(to + line + k, value);
      }
    }
  Io::fence();
}

void fast_copy(char* to, const char* from, int64_t bytes, int streams, bool past_cache) {
  const int64_t parts = parts_for(bytes);
  const int64_t stream_bytes = bytes / (parts * streams * kCacheLine) * kCacheLine;
  const int64_t part_bytes = streams * stream_bytes;
  split(parts, parts, 1, [&](int64_t part, int64_t, int64_t) {
    copy_streams(to + part * part_bytes, from + part * part_bytes, stream_bytes, streams, past_cache);
  });
  memcpy(to + parts * part_bytes, from + parts * part_bytes, size_t(bytes - parts * part_bytes));
}

static void read_streams(const char* from, int64_t stream_bytes, int streams) {
  constexpr int64_t kStep = 4 * kCacheLine;
  constexpr int kChains = 4;
  Bits<Vector> sums[kChains] = {};
  for (int64_t first = 0; first + kStep <= stream_bytes; first += kStep)
    for (const char* at = from + first; at < from + streams * stream_bytes; at += stream_bytes) {
      PKC_UNROLL
      for (size_t k = 0; k < kStep / sizeof(Vector); ++k) {
        if (k * sizeof(Vector) % kCacheLine == 0) __builtin_prefetch(at + k * sizeof(Vector) + kAhead);
        sums[k % kChains] = sums[k % kChains] + bits(fetch<Vector>(at + k * sizeof(Vector)));
      }
    }
  const Bits<Vector> sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  asm volatile("" : : "m"(sum));  // or the compiler would drop the loads
}

void fast_read(const char* from, int64_t bytes, int streams) {
  const int64_t parts = parts_for(bytes);
  const int64_t stream_bytes = bytes / (parts * streams * kCacheLine) * kCacheLine;
  split(parts, parts, 1, [&](int64_t part, int64_t, int64_t) {
    read_streams(from + part * streams * stream_bytes, stream_bytes, streams);
  });
}

}  // namespace pkc::PKC_TARGET
