// Loads and stores of a few bytes that touch nothing past their end. AVX2's masked moves cover only 4-byte elements,
// and its masked stores are slow on AMD processors.
#pragma once
#include "cpu/simd/x86.h"

namespace pkc::PKC_TARGET {

// Two overlapping pieces, the second ending at the last byte.
template <class Piece>
PKC_INLINE uint64_t load_ends(const char* at, int bytes) {
  const int last = bytes - int(sizeof(Piece));
  return fetch<Piece>(at) | uint64_t(fetch<Piece>(at + last)) << 8 * last;
}
template <class Piece>
PKC_INLINE void store_ends(char* at, uint64_t word, int bytes) {
  const int last = bytes - int(sizeof(Piece));
  put(at, Piece(word));
  put(at + last, Piece(word >> 8 * last));
}

// `bytes` is from 1 to 16, and the rest of the vector is 0.
PKC_INLINE __m128i load_up_to_16(const char* at, int bytes) {
  if (bytes > 8)
    return _mm_set_epi64x(int64_t(fetch<uint64_t>(at + bytes - 8) >> 8 * (16 - bytes)), fetch<int64_t>(at));
  const uint64_t word = bytes >= 4   ? load_ends<uint32_t>(at, bytes)
                        : bytes >= 2 ? load_ends<uint16_t>(at, bytes)
                                     : fetch<uint8_t>(at);
  return _mm_cvtsi64_si128(int64_t(word));
}
PKC_INLINE void store_up_to_16(char* at, __m128i value, int bytes) {
  uint64_t word = uint64_t(_mm_cvtsi128_si64(value));
  if (bytes > 8) {
    put(at, word);
    word = uint64_t(_mm_extract_epi64(value, 1));
    at += 8;
    bytes -= 8;
  }
  if (bytes >= 4)
    store_ends<uint32_t>(at, word, bytes);
  else if (bytes >= 2)
    store_ends<uint16_t>(at, word, bytes);
  else
    put(at, uint8_t(word));
}

// The same for a vector of `Size` bytes. Where `bytes` is a constant, only one branch is left.
template <int Size>
PKC_INLINE auto load_vector(const char* at, int bytes) {
  if constexpr (Size == 32) {
    if (bytes == 32) return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(at));
    if (bytes <= 16) return _mm256_zextsi128_si256(load_up_to_16(at, bytes));
    return _mm256_set_m128i(load_up_to_16(at + 16, bytes - 16), _mm_loadu_si128(reinterpret_cast<const __m128i*>(at)));
  } else {
    return bytes == 16 ? _mm_loadu_si128(reinterpret_cast<const __m128i*>(at)) : load_up_to_16(at, bytes);
  }
}

PKC_INLINE void store_vector(char* at, __m128i value, int bytes) {
  bytes == 16 ? put(at, value) : store_up_to_16(at, value, bytes);
}
PKC_INLINE void store_vector(char* at, __m256i value, int bytes) {
  if (bytes == 32) return put(at, value);
  store_vector(at, _mm256_castsi256_si128(value), min(bytes, 16));
  if (bytes > 16) store_up_to_16(at + 16, _mm256_extracti128_si256(value, 1), bytes - 16);
}

}  // namespace pkc::PKC_TARGET
