// GGUF's quantised formats, as one table. A row of weights is cut into blocks, and a block into groups of 32:
//
//   weight = scale * factor * (code - zero) + offset * minimum
//
// A block of 32 has only its scale and perhaps its offset. One of 256 also has an integer factor, and perhaps an
// integer minimum, for each span of 16 or 32 weights. There the offset is stored negated.
#pragma once
#include "core/lane.h"

namespace pkc {

// In the order of QUANTIZED_NAMES, in pyx/ops/quantized.pxi.
enum class Quantized : int { Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q2_K, Q3_K, Q4_K, Q5_K, Q6_K, IQ4_NL, IQ4_XS, MXFP4 };
constexpr int kQuantizedFormats = 13;

}  // namespace pkc

namespace pkc::PKC_TARGET {

constexpr int kGroup = 32;
constexpr int kQuads = 8;  // in a group. A quad is the codes of four neighbouring weights, in the bytes of one word.

// What the stored four bits of a code stand for, if they are not the code itself.
enum class CodeTable : int { None, NonLinear, Float4 };

struct Scheme {
  int gguf_bytes, block;
  int code_bits, zero;
  bool has_offset;
  int span = kGroup, factor_bits = 0, factor_zero = 0;
  CodeTable table = CodeTable::None;

  PKC_INLINE constexpr int groups() const { return block / kGroup; }
  PKC_INLINE constexpr bool has_factors() const { return factor_bits > 0; }
  PKC_INLINE constexpr int spans() const { return block / span; }
  // The factors, and then any minimums.
  PKC_INLINE constexpr int integers() const { return has_factors() ? spans() * (1 + has_offset) : 0; }
  PKC_INLINE constexpr bool scale_is_exponent() const { return table == CodeTable::Float4; }
  // Of code - zero, in size.
  PKC_INLINE constexpr int largest() const { return zero ? zero : (1 << code_bits) - 1; }
};

PKC_INLINE constexpr Scheme scheme_of(Quantized format) {
  switch (format) {
    case Quantized::Q8_0: return {34, 32, 8, 128, false};
    case Quantized::Q4_0: return {18, 32, 4, 8, false};
    case Quantized::Q4_1: return {20, 32, 4, 0, true};
    case Quantized::Q5_0: return {22, 32, 5, 16, false};
    case Quantized::Q5_1: return {24, 32, 5, 0, true};
    case Quantized::Q2_K: return {84, 256, 2, 0, true, 16, 4};
    case Quantized::Q3_K: return {110, 256, 3, 4, false, 16, 6, 32};
    case Quantized::Q4_K: return {144, 256, 4, 0, true, 32, 6};
    case Quantized::Q5_K: return {176, 256, 5, 0, true, 32, 6};
    case Quantized::Q6_K: return {210, 256, 6, 32, false, 16, 8, 128};
    case Quantized::IQ4_NL: return {18, 32, 4, 128, false, 32, 0, 0, CodeTable::NonLinear};
    case Quantized::IQ4_XS: return {136, 256, 4, 128, false, 32, 6, 32, CodeTable::NonLinear};
    default: return {17, 32, 4, 12, false, 32, 0, 0, CodeTable::Float4};
  }
}

// Eight of a table's 16 codes, with the first in the lowest byte. Less their zero, they are:
//   NonLinear   -127 -104 -83 -65 -49 -35 -22 -10   1 13 25 38 53 69 89 113
//   Float4      0 1 2 3 4 6 8 12   0 -1 -2 -3 -4 -6 -8 -12
PKC_INLINE constexpr uint64_t half_of_table(CodeTable table, bool is_upper) {
  if (table == CodeTable::NonLinear) return is_upper ? 0xf1d9c5b5a6998d81 : 0x766a5d4f3f2d1801;
  return is_upper ? 0x00040608090a0b0c : 0x181412100f0e0d0c;
}

PKC_INLINE uint32_t looked_up(CodeTable table, uint32_t quad) {
  uint32_t codes = 0;
  PKC_UNROLL
  for (int shift = 0; shift < 32; shift += 8)
    codes |= uint32_t(uint8_t(half_of_table(table, quad >> shift & 8) >> 8 * (quad >> shift & 7))) << shift;
  return codes;
}

// The bits of MXFP4's scale, 2^(exponent - 128), for a word or a vector of them.
template <class Word>
PKC_INLINE Word power_of(Word exponent) {
  return exponent < 2 ? (exponent + 1) << 21 : (exponent - 1) << 23;
}

// One block of one row, with each field on its own.
struct OpenBlock {
  uint32_t scale, offset;  // their stored bits
  uint32_t integer[32];
  uint32_t quad[8 * kQuads];
};

// A mask of so many bits in each byte.
PKC_INLINE constexpr uint32_t in_each_byte(int bits) { return ((1u << bits) - 1) * 0x01010101u; }

}  // namespace pkc::PKC_TARGET
