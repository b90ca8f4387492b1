// How quantised weights lie in memory, for every backend. It is private, and is never stored.
//
// A panel is 16 rows, block after block. A line is 64 bytes, with a word for each of those rows, so a vector's lane is
// an output. A panel's block has the scales, the offsets, the lines of the integers, and the lines of each group's
// codes.
//
// A field of 3, 5 or 6 bits is split in two, so that each part fills its bytes. A part of b bits takes b lines for a
// group, with quad j in line j % b, and j / b * b bits up.
#pragma once
#include "core/element.h"
#include "math/quantized_formats.h"

namespace pkc::PKC_TARGET {

constexpr int kPanelRows = 16;
constexpr int kLineBytes = 4 * kPanelRows;

// Where the parts of a panel's block start, in bytes.
struct PanelLayout {
  int low_bits, high_bits, low_integer_bits;
  int group_bytes, scales = 0, offsets, integers, high_integers, groups, bytes;

  PKC_INLINE constexpr explicit PanelLayout(const Scheme& scheme)
      : low_bits(scheme.code_bits == 8 ? 8 : min(scheme.code_bits & 6, 4)),
        high_bits(scheme.code_bits - low_bits),
        low_integer_bits(scheme.factor_bits == 8 ? 8 : 4),
        group_bytes(scheme.code_bits * kLineBytes),
        offsets((scheme.scale_is_exponent() ? 1 : 2) * kPanelRows),
        integers(offsets + scheme.has_offset * 2 * kPanelRows),
        high_integers(integers + scheme.integers() * low_integer_bits / 32 * kLineBytes),
        groups(high_integers + (scheme.factor_bits == 6) * kLineBytes),
        bytes(groups + scheme.groups() * group_bytes) {}
};

// For a power of two, with no division, since the format is not always known to the compiler.
PKC_INLINE constexpr int line_of(int quad, int bits) { return quad & (bits - 1); }
PKC_INLINE constexpr int shift_of(int quad, int bits) { return quad & -bits; }

// The next two take a word or a vector of them. load(offset) gives those of the line at that offset.

// From the start of its group.
PKC_INLINE auto quad_of(const PanelLayout& layout, int j, auto load) {
  auto quad = load(line_of(j, layout.low_bits) * kLineBytes);
  quad = quad >> shift_of(j, layout.low_bits) & in_each_byte(layout.low_bits);
  if (!layout.high_bits) return quad;
  const auto high = load((layout.low_bits + line_of(j, layout.high_bits)) * kLineBytes);
  const int up = layout.low_bits - shift_of(j, layout.high_bits);
  return quad | ((up < 0 ? high >> -up : high << up) & in_each_byte(layout.high_bits) << layout.low_bits);
}

// Integers 4 j to 4 j + 3, in the bytes of a word, from the start of their block.
PKC_INLINE auto integers_of(const Scheme& scheme, int j, auto load) {
  const PanelLayout layout(scheme);
  if (scheme.factor_bits == 8) return load(layout.integers + j * kLineBytes);
  const auto low = load(layout.integers + j / 2 * kLineBytes) >> j % 2 * 4 & in_each_byte(4);
  if (scheme.factor_bits == 4) return low;
  const auto high = load(layout.high_integers);
  return low | ((j < 2 ? high << (4 - 2 * j) : high >> (2 * j - 4)) & in_each_byte(2) << 4);
}

// One row's part of a panel's block.
struct PanelLane {
  Scheme scheme;
  char* start;  // of the block
  int lane;

  PKC_INLINE char* word_at(int offset) const { return start + offset + 4 * lane; }
  PKC_INLINE char* half_at(int offset) const { return start + offset + 2 * lane; }

  PKC_INLINE uint32_t stored_quad(int group, int j) const {
    const PanelLayout layout(scheme);
    const char* lines = word_at(layout.groups + group * layout.group_bytes);
    return quad_of(layout, j, [&](int offset) PKC_LAMBDA { return fetch<uint32_t>(lines + offset); });
  }
  PKC_INLINE uint32_t codes(int group, int j) const {
    const uint32_t quad = stored_quad(group, j);
    return scheme.table == CodeTable::None ? quad : looked_up(scheme.table, quad);
  }
  PKC_INLINE int32_t integer(int i) const {
    const uint32_t four =
        integers_of(scheme, i / 4, [&](int offset) PKC_LAMBDA { return fetch<uint32_t>(word_at(offset)); });
    return int32_t(four >> i % 4 * 8 & 0xff) - scheme.factor_zero;
  }
  PKC_INLINE int32_t factor(int span) const { return scheme.has_factors() ? integer(span) : 1; }
  PKC_INLINE int32_t minimum(int span) const { return scheme.has_factors() ? integer(scheme.spans() + span) : 1; }

  PKC_INLINE uint32_t stored_scale() const {
    const int scales = PanelLayout(scheme).scales;
    return scheme.scale_is_exponent() ? uint8_t(start[scales + lane]) : fetch<uint16_t>(half_at(scales));
  }
  PKC_INLINE uint32_t stored_offset() const {
    return scheme.has_offset ? fetch<uint16_t>(half_at(PanelLayout(scheme).offsets)) : 0;
  }
  PKC_INLINE float scale() const {
    return scheme.scale_is_exponent() ? from_bits(power_of(stored_scale())) : from_float16(uint16_t(stored_scale()));
  }
  PKC_INLINE float offset() const {
    const float stored = from_float16(uint16_t(stored_offset()));
    return scheme.has_factors() ? -stored : stored;
  }

  PKC_INLINE void read(OpenBlock& block) const {
    block.scale = stored_scale();
    block.offset = stored_offset();
    for (int i = 0; i < scheme.integers(); ++i) block.integer[i] = uint32_t(integer(i) + scheme.factor_zero);
    for (int i = 0; i < scheme.groups() * kQuads; ++i) block.quad[i] = stored_quad(i / kQuads, i % kQuads);
  }

  PKC_INLINE void write(const OpenBlock& block) const {
    const PanelLayout layout(scheme);
    if (scheme.scale_is_exponent())
      start[layout.scales + lane] = char(block.scale);
    else
      put(half_at(layout.scales), uint16_t(block.scale));
    if (scheme.has_offset) put(half_at(layout.offsets), uint16_t(block.offset));
    for (int g = 0; g < scheme.groups(); ++g) {
      const int lines = layout.groups + g * layout.group_bytes;
      write_part(block.quad + g * kQuads, 0, layout.low_bits, lines);
      write_part(block.quad + g * kQuads, layout.low_bits, layout.high_bits, lines + layout.low_bits * kLineBytes);
    }
    write_integers(block, 0, layout.low_integer_bits, layout.integers);
    if (scheme.factor_bits == 6) write_integers(block, 4, 2, layout.high_integers);
  }

 private:
  PKC_INLINE void write_part(const uint32_t* quad, int place, int bits, int lines) const {
    for (int line = 0; line < bits; ++line) {
      uint32_t word = 0;
      for (int j = line; j < kQuads; j += bits) word |= (quad[j] >> place & in_each_byte(bits)) << (j - line);
      put(word_at(lines + line * kLineBytes), word);
    }
  }

  PKC_INLINE void write_integers(const OpenBlock& block, int place, int bits, int lines) const {
    for (int i = 0; i < scheme.integers(); lines += kLineBytes) {
      uint32_t word = 0;
      for (int shift = 0; shift < 8 && i < scheme.integers(); shift += bits)
        for (int byte = 0; byte < 4; ++byte)
          word |= (block.integer[i++] >> place & ((1u << bits) - 1)) << (8 * byte + shift);
      put(word_at(lines), word);
    }
  }
};

// `panels` has a panel's start every `stride` bytes.
PKC_INLINE PanelLane lane_of(const Scheme& scheme, char* panels, int64_t stride, int64_t row, int64_t block) {
  return {scheme, panels + row / kPanelRows * stride + block * PanelLayout(scheme).bytes, int(row % kPanelRows)};
}

}  // namespace pkc::PKC_TARGET
