// Loads and stores of a few bytes that touch nothing past their end. AVX2's masked moves cover only 4-byte elements,
// and its masked stores are slow on AMD processors.
#pragma once
#include <immintrin.h>

#include "cpu/simd/scalar.h"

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
  put(at, Piece(word)), put(at + last, Piece(word >> 8 * last));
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
  if (bytes > 8) put(at, word), word = uint64_t(_mm_extract_epi64(value, 1)), at += 8, bytes -= 8;
  if (bytes >= 4)
    store_ends<uint32_t>(at, word, bytes);
  else if (bytes >= 2)
    store_ends<uint16_t>(at, word, bytes);
  else
    put(at, uint8_t(word));
}

// A vector of `Bytes` in all, of which `count` elements of `Size` bytes are live.
template <int Bytes, int Size, class Count>
PKC_INLINE auto load_vector(const char* at, Count count) {
  const auto* whole = reinterpret_cast<const __m128i*>(at);
  if constexpr (std::is_same_v<Count, Full>) {
    if constexpr (Bytes == 32)
      return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(at));
    else if constexpr (Bytes == 16)
      return _mm_loadu_si128(whole);
    else
      return load_up_to_16(at, Bytes);
  } else if constexpr (Bytes == 32) {
    if (count * Size == 32) return load_vector<Bytes, Size>(at, Full{});
    if (count * Size <= 16) return _mm256_zextsi128_si256(load_up_to_16(at, count * Size));
    return _mm256_set_m128i(load_up_to_16(at + 16, count * Size - 16), _mm_loadu_si128(whole));
  } else {
    return load_up_to_16(at, count * Size);
  }
}

template <int Bytes, int Size, class Vector, class Count>
PKC_INLINE void store_vector(char* at, Vector value, Count count) {
  auto* whole = reinterpret_cast<__m128i*>(at);
  if constexpr (std::is_same_v<Count, Full>) {
    if constexpr (Bytes == 32)
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(at), value);
    else if constexpr (Bytes == 16)
      _mm_storeu_si128(whole, value);
    else
      store_up_to_16(at, value, Bytes);
  } else if constexpr (Bytes == 32) {
    if (count * Size == 32) return store_vector<Bytes, Size>(at, value, Full{});
    if (count * Size <= 16) return store_up_to_16(at, _mm256_castsi256_si128(value), count * Size);
    _mm_storeu_si128(whole, _mm256_castsi256_si128(value));
    store_up_to_16(at + 16, _mm256_extracti128_si256(value, 1), count * Size - 16);
  } else {
    store_up_to_16(at, value, count * Size);
  }
}

}  // namespace pkc::PKC_TARGET
