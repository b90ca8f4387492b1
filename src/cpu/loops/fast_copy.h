// The benchmark's ceiling: ways to copy memory, of which it takes the fastest on each machine and size.
#pragma once
#include <cstdint>

namespace pkc::cpu {

constexpr int kCopyLineBytes = 64;

// Both arrays start on a cache line. The copy runs on `streams` parts in turn, since some processors fetch ahead
// further that way, and its stores may bypass the cache.
void fast_copy(char* to, const char* from, int64_t bytes, int streams, bool past_cache);

}  // namespace pkc::cpu
