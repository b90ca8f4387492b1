// A linear layer whose weights are quantised. Each block of a row of x is rounded to 8 bits:
//
//   step     = its largest magnitude / 127, and at least the least float. It is NaN if a value is not finite.
//   rounded  = x / step, to the nearest even integer in [-127, 127]
//   dot      = the sum of rounded * factor * (code - zero)         an exact integer
//   rest     = the sum of rounded * minimum                        likewise, and below 2^24
//   total    = fma(fma(rest, offset, float(dot) * scale), step, total)
//
// The last is one chain over the blocks, from +0, and the bias is added after it. The step comes last, so under a
// float16 scale no step, however tiny or huge, can underflow or overflow a term that is in range. Integer sums have no
// order, so any instruction may make them.
//
// Its Call has the axes of shapes/blocks.h, with the rows of x first. `width` is the outputs.
#pragma once
#include "shapes/blocks.h"

namespace pkc::PKC_TARGET {

struct QuantizedProductOp : QuantizedOp {
  static constexpr Shape kShape = Shape::QuantizedProduct;
  using QuantizedOp::QuantizedOp;

  struct Operands {
    Input x, panels;
    ColumnInput bias;
    Output y;
  };
};

PKC_INLINE float step_of(float largest) { return nan_unless_finite(largest, max(largest / 127, 0x1p-149f)); }

// ---- The same, for one output at a time. The scalar backend and the GPU use these.

struct RoundedGroup {
  uint32_t quad[kQuads];
  int32_t sum[2];  // of each half
  float step;
};

// Group g of a row. value(k) is the row's k-th.
PKC_INLINE RoundedGroup rounded_group(int block, int64_t g, auto value) {
  const int64_t first = g * kGroup;
  const int64_t start = first - first % block;
  float largest = 0;
  for (int k = 0; k < block; ++k) largest = max_magnitude(largest, abs(value(start + k)));
  RoundedGroup group{{}, {}, step_of(largest)};
  for (int k = 0; k < kGroup && is_finite(largest); ++k) {
    const float held = min(max(value(first + k) / group.step, -127.f), 127.f);
    const int32_t rounded = int32_t(bits(held + Format<float>::kRounder) - bits(Format<float>::kRounder));
    group.quad[k / 4] |= uint32_t(uint8_t(rounded)) << k % 4 * 8;
    group.sum[k / 16] += rounded;
  }
  return group;
}

// sum + the products of the two words' signed bytes.
PKC_INLINE int32_t add_dot(int32_t sum, uint32_t a, uint32_t b) {
#ifdef __CUDA_ARCH__
  return __dp4a(int(a), int(b), sum);
#else
  for (int shift = 0; shift < 32; shift += 8) sum += int8_t(a >> shift) * int8_t(b >> shift);
  return sum;
#endif
}

// What one block adds to an output before the step, for each of `rows` rows of x. Row r's groups are at x + r * stride.
template <int MostRows>
PKC_INLINE void block_terms(const PanelLane& lane, const RoundedGroup* x, int64_t stride, int rows,
                            float (&terms)[MostRows]) {
  const Scheme& scheme = lane.scheme;
  // Codes of 8 bits lose their zero here, so that every code fits a signed byte.
  const uint32_t signs = scheme.zero == 128 ? 0x80808080 : 0;
  const int32_t zero = scheme.zero % 128;
  int32_t dot[MostRows] = {}, rest[MostRows] = {};
  PKC_NO_UNROLL
  for (int half = 0; half < 2 * scheme.groups(); ++half) {
    const int span = scheme.span == kGroup ? half / 2 : half;
    const int32_t factor = lane.factor(span);
    const int32_t minimum = scheme.has_offset ? lane.minimum(span) : 0;
    const int first = half % 2 * 4;
    uint32_t codes[4];
    PKC_UNROLL
    for (int j = 0; j < 4; ++j) codes[j] = lane.codes(half / 2, first + j) ^ signs;
    PKC_UNROLL
    for (int r = 0; r < MostRows; ++r) {
      if (r >= rows) continue;
      const RoundedGroup& group = x[r * stride + half / 2];
      int32_t sum = -zero * group.sum[half % 2];
      PKC_UNROLL
      for (int j = 0; j < 4; ++j) sum = add_dot(sum, codes[j], group.quad[first + j]);
      dot[r] += factor * sum;
      rest[r] += minimum * group.sum[half % 2];
    }
  }
  PKC_UNROLL
  for (int r = 0; r < MostRows; ++r) {
    terms[r] = float(dot[r]) * lane.scale();
    if (scheme.has_offset) terms[r] = fma(float(rest[r]), lane.offset(), terms[r]);
  }
}

}  // namespace pkc::PKC_TARGET
