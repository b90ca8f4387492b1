// Loads and stores of a few bytes that touch nothing past their end. Neon has no masked moves. AVX2's cover only
// 4-byte elements, and its masked stores are slow on AMD processors.
#pragma once
#include "cpu/simd/registers.h"

namespace pkc::PKC_TARGET {

typedef long long Bytes16 __attribute__((vector_size(16)));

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
PKC_INLINE Bytes16 load_up_to_16(const char* at, int bytes) {
  if (bytes == 8) return Bytes16{fetch<int64_t>(at), 0};
  if (bytes > 8) return Bytes16{fetch<int64_t>(at), int64_t(fetch<uint64_t>(at + bytes - 8) >> 8 * (16 - bytes))};
  const uint64_t word = bytes >= 4   ? load_ends<uint32_t>(at, bytes)
                        : bytes >= 2 ? load_ends<uint16_t>(at, bytes)
                                     : fetch<uint8_t>(at);
  return Bytes16{int64_t(word), 0};
}
PKC_INLINE void store_up_to_16(char* at, Bytes16 value, int bytes) {
  uint64_t word = uint64_t(value[0]);
  if (bytes > 8) {
    put(at, word);
    word = uint64_t(value[1]);
    at += 8;
    bytes -= 8;
  }
  if (bytes == 8)
    put(at, word);
  else if (bytes >= 4)
    store_ends<uint32_t>(at, word, bytes);
  else if (bytes >= 2)
    store_ends<uint16_t>(at, word, bytes);
  else
    put(at, uint8_t(word));
}

// The same for a vector of at most 16 bytes, which may be whole. Where `bytes` is a constant, one branch is left.
template <int Size>
  requires(Size <= 16)
PKC_INLINE Bytes16 load_vector(const char* at, int bytes) {
  return bytes == 16 ? fetch<Bytes16>(at) : load_up_to_16(at, bytes);
}
PKC_INLINE void store_vector(char* at, Bytes16 value, int bytes) {
  bytes == 16 ? put(at, value) : store_up_to_16(at, value, bytes);
}

}  // namespace pkc::PKC_TARGET
