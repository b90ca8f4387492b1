// Where each field of a block lies in GGUF's bytes. One description serves to read a block and to write it.
#pragma once
#include "math/quantized_formats.h"

namespace pkc::PKC_TARGET {

// Moves bits between the two forms. The one that is written must start as zeros. GGUF's words are not aligned.
template <bool Reads>
struct GgufMover {
  uint8_t* bytes;

  // The bits of `mask` lie `shift` up in the `Size` bytes at `at`, and `place` up in `field`.
  template <int Size>
  PKC_INLINE void move(uint32_t& field, int place, uint32_t mask, int at, int shift) const {
    uint32_t word = 0;
    memcpy(&word, bytes + at, Size);
    if constexpr (Reads) {
      field |= (word >> shift & mask) << place;
    } else {
      word |= (field >> place & mask) << shift;
      memcpy(bytes + at, &word, Size);
    }
  }

  PKC_INLINE void half(uint32_t& field, int at) const { move<2>(field, 0, 0xffff, at, 0); }
  PKC_INLINE void integer(uint32_t& field, int place, int bits, int at, int shift) const {
    move<1>(field, place, (1u << bits) - 1, at, shift);
  }
  // Some bits of so many quads, which lie in consecutive words.
  PKC_INLINE void quads(uint32_t* quad, int count, int place, int bits, int at, int shift) const {
    for (int i = 0; i < count; ++i) move<4>(quad[i], place, in_each_byte(bits), at + 4 * i, shift);
  }
  // A group whose second half is in the upper four bits of its first's bytes.
  PKC_INLINE void nibbles(uint32_t* quad, int at) const {
    quads(quad, 4, 0, 4, at, 0);
    quads(quad + 4, 4, 0, 4, at, 4);
  }
  // A word with a bit for each weight. The products move four neighbouring bits to four bytes, and back.
  PKC_INLINE void fifth_bits(uint32_t* quad, int at) const {
    for (int i = 0; i < kQuads; ++i) {
      uint32_t four = Reads ? 0 : (quad[i] >> 4 & in_each_byte(1)) * 0x10204080u >> 28;
      integer(four, 0, 4, at + i / 2, i % 2 * 4);
      if constexpr (Reads) quad[i] |= (four * 0x00204081u & in_each_byte(1)) << 4;
    }
  }
};

template <bool Reads>
PKC_INLINE void move_small_block(Quantized format, OpenBlock& block, GgufMover<Reads> mover) {
  const Scheme scheme = scheme_of(format);
  if (scheme.scale_is_exponent())
    mover.integer(block.scale, 0, 8, 0, 0);
  else
    mover.half(block.scale, 0);
  if (scheme.has_offset) mover.half(block.offset, 2);
  if (scheme.code_bits == 8) return mover.quads(block.quad, kQuads, 0, 8, 2, 0);
  if (scheme.code_bits == 5) mover.fifth_bits(block.quad, scheme.gguf_bytes - 20);
  mover.nibbles(block.quad, scheme.gguf_bytes - 16);
}

// Group g of a large block, with its integers. The first group also takes the scale and the offset.
template <bool Reads>
PKC_INLINE void move_group(Quantized format, OpenBlock& block, int g, GgufMover<Reads> mover) {
  uint32_t* quad = block.quad + g * kQuads;
  uint32_t* integer = block.integer;
  const auto floats = [&](int at) PKC_LAMBDA {
    if (g == 0) mover.half(block.scale, at);
    if (g == 0 && scheme_of(format).has_offset) mover.half(block.offset, at + 2);
  };
  const auto two_bits = [&](int place, int at)
                            PKC_LAMBDA { mover.quads(quad, kQuads, place, 2, at + g / 4 * 32, g % 4 * 2); };
  switch (format) {
    case Quantized::Q2_K:
      floats(80);
      two_bits(0, 16);
      for (int s = 2 * g; s < 2 * g + 2; ++s) {
        mover.integer(integer[s], 0, 4, s, 0);
        mover.integer(integer[16 + s], 0, 4, s, 4);
      }
      return;
    case Quantized::Q3_K:
      floats(108);
      two_bits(0, 32);
      mover.quads(quad, kQuads, 2, 1, 0, g);
      for (int s = 2 * g; s < 2 * g + 2; ++s) {
        mover.integer(integer[s], 0, 4, 96 + s % 8, s / 8 * 4);
        mover.integer(integer[s], 4, 2, 104 + s % 4, s / 4 * 2);
      }
      return;
    case Quantized::Q6_K:
      floats(208);
      mover.quads(quad, kQuads, 0, 4, g / 4 * 64 + g % 2 * 32, g % 4 / 2 * 4);
      two_bits(4, 128);
      for (int s = 2 * g; s < 2 * g + 2; ++s) mover.integer(integer[s], 0, 8, 192 + s, 0);
      return;
    case Quantized::IQ4_XS:
      floats(0);
      mover.nibbles(quad, 8 + 16 * g);
      mover.integer(integer[g], 0, 4, 4 + g / 2, g % 2 * 4);
      mover.integer(integer[g], 4, 2, 2 + g / 4, g % 4 * 2);
      return;
    default:  // Q4_K and Q5_K
      floats(0);
      mover.quads(quad, kQuads, 0, 4, (format == Quantized::Q5_K ? 48 : 16) + g / 2 * 32, g % 2 * 4);
      if (format == Quantized::Q5_K) mover.quads(quad, kQuads, 4, 1, 16, g);
      for (int is_minimum = 0; is_minimum < 2; ++is_minimum) {
        uint32_t& field = integer[8 * is_minimum + g];
        if (g < 4) {
          mover.integer(field, 0, 6, 4 + 4 * is_minimum + g, 0);
        } else {
          mover.integer(field, 0, 4, 8 + g, 4 * is_minimum);
          mover.integer(field, 4, 2, 4 * is_minimum + g, 6);
        }
      }
  }
}

template <bool Reads>
PKC_INLINE void move_block(Quantized format, OpenBlock& block, GgufMover<Reads> mover) {
  if (scheme_of(format).block == kGroup) return move_small_block(format, block, mover);
  PKC_NO_UNROLL
  for (int g = 0; g < 8; ++g) move_group(format, block, g, mover);
}

// GGUF stores a field of 8 bits with a sign. Here every field has none, and a zero instead.
PKC_INLINE void flip_signs(const Scheme& scheme, OpenBlock& block) {
  for (int i = 0; scheme.code_bits == 8 && i < kQuads; ++i) block.quad[i] ^= 0x80808080;
  for (int i = 0; scheme.factor_bits == 8 && i < scheme.integers(); ++i) block.integer[i] ^= 0x80;
}

// Only the fields that the format has.
PKC_INLINE void clear(const Scheme& scheme, OpenBlock& block) {
  block.scale = block.offset = 0;
  for (int i = 0; i < scheme.integers(); ++i) block.integer[i] = 0;
  for (int g = 0; g < scheme.groups(); ++g) memset(block.quad + g * kQuads, 0, kGroup);
}

PKC_INLINE void read_gguf(Quantized format, char* bytes, OpenBlock& block) {
  clear(scheme_of(format), block);
  move_block(format, block, GgufMover<true>{reinterpret_cast<uint8_t*>(bytes)});
  flip_signs(scheme_of(format), block);
}

// It spoils `block`.
PKC_INLINE void write_gguf(Quantized format, OpenBlock& block, char* bytes) {
  memset(bytes, 0, scheme_of(format).gguf_bytes);
  flip_signs(scheme_of(format), block);
  move_block(format, block, GgufMover<false>{reinterpret_cast<uint8_t*>(bytes)});
}

}  // namespace pkc::PKC_TARGET
