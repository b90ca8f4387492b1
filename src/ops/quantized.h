// Quantised weights: making them, packing them into panels and back, expanding them, and their product.
#pragma once
#include "math/gguf_blocks.h"
#include "shapes/quantized_product.h"

namespace pkc::PKC_TARGET {

// From floats to GGUF's bytes, for a format with blocks of 32 and no table. Each step rounds as in GGUF's own
// quantiser. A value that is not finite makes its block's scale NaN.
template <class C>
struct Quantize : BlocksOp {
  using BlocksOp::BlocksOp;
  struct Operands {
    Input weight;
    Output blocks;
  };

  PKC_INLINE void run(const auto& call, int64_t row, int64_t number) const {
    const Scheme scheme = scheme_of(format);
    const Matrix weights = rows_of(call.operand[0]).from(row, number * kGroup);
    float x[kGroup];
    for (int k = 0; k < kGroup; ++k) x[k] = read<float>(weights.at(0, k), weights.type);
    float extreme = x[0], least = x[0], most = x[0];
    bool are_finite = true;
    for (const float each : x) {
      extreme = abs(each) > abs(extreme) ? each : extreme;
      least = each < least ? each : least;
      most = each > most ? each : most;
      are_finite &= is_finite(each);
    }
    float scale = scheme.code_bits == 8 ? abs(extreme) / 127 : extreme / float(-scheme.largest());
    if (scheme.has_offset) scale = (most - least) / float(scheme.largest());
    const float inverse = scale == 0 ? 0 : 1 / scale;

    OpenBlock block;
    clear(scheme, block);
    block.scale = to_float16(are_finite ? scale : Format<float>::kNan);
    block.offset = to_float16(least);
    for (int k = 0; k < kGroup; ++k)
      block.quad[k / 4] |= code_of(scheme, (scheme.has_offset ? x[k] - least : x[k]) * inverse) << k % 4 * 8;
    write_gguf(format, block, rows_of(call.operand[1]).at(row, number * scheme.gguf_bytes));
  }

  // Under a scale so small that its inverse overflows, GGUF stores zeros.
  static PKC_INLINE uint32_t code_of(const Scheme& scheme, float scaled) {
    if (!is_finite(scaled)) return scheme.code_bits == 8 ? 128 : 0;
    if (scheme.code_bits < 8) return min(uint32_t(scaled + (float(scheme.zero) + 0.5f)), (1u << scheme.code_bits) - 1);
    const int32_t whole = int32_t(scaled);
    return uint32_t(128 + whole + int32_t(2 * (scaled - float(whole))));  // halves go away from 0
  }
};

// The call's rows fill whole panels. Those beyond the weights' own get zeros.
template <class C>
struct PackPanels : BlocksOp {
  using BlocksOp::BlocksOp;
  struct Operands {
    Input blocks;
    Output panels;
  };

  PKC_INLINE void run(const auto& call, int64_t row, int64_t number) const {
    const Scheme scheme = scheme_of(format);
    OpenBlock block;
    if (row < outputs)
      read_gguf(format, rows_of(call.operand[0]).at(row, number * scheme.gguf_bytes), block);
    else
      clear(scheme, block);
    lane_of(scheme, call.operand[1], row, number).write(block);
  }
};

template <class C>
struct UnpackPanels : BlocksOp {
  using BlocksOp::BlocksOp;
  struct Operands {
    Input panels;
    Output blocks;
  };

  PKC_INLINE void run(const auto& call, int64_t row, int64_t number) const {
    const Scheme scheme = scheme_of(format);
    OpenBlock block;
    lane_of(scheme, call.operand[0], row, number).read(block);
    write_gguf(format, block, rows_of(call.operand[1]).at(row, number * scheme.gguf_bytes));
  }
};

// To contiguous rows of float32: all of them, or those at some indices. An index out of range gives NaN.
template <class C>
struct Dequantize : BlocksOp {
  using BlocksOp::BlocksOp;
  struct Operands {
    Input panels, index;
    Output weight;
  };

  PKC_INLINE void run(const auto& call, int64_t row, int64_t number) const {
    const Scheme scheme = scheme_of(format);
    const Matrix index = rows_of(call.operand[1]);
    const int64_t source = index.present() ? read_integer(index.at(row, 0), index.type) : row;
    const bool is_inside = 0 <= source && source < outputs;
    const PanelLane lane = lane_of(scheme, call.operand[0], is_inside ? source : 0, number);
    const float scale = is_inside ? lane.scale() : Format<float>::kNan;
    const float offset = lane.offset();
    float* to = reinterpret_cast<float*>(rows_of(call.operand[2]).at(row, number * scheme.block));
    PKC_NO_UNROLL
    for (int half = 0; half < 2 * scheme.groups(); ++half, to += 16) {
      const int span = scheme.span == kGroup ? half / 2 : half;
      const float times = scale * float(lane.factor(span));
      const float plus = scheme.has_offset ? offset * float(lane.minimum(span)) : -0.f;  // which keeps either zero
      for (int j = 0; j < 4; ++j) {
        const uint32_t codes = lane.codes(half / 2, half % 2 * 4 + j);
        PKC_UNROLL
        for (int k = 0; k < 4; ++k) to[4 * j + k] = times * float(int(codes >> 8 * k & 0xff) - scheme.zero) + plus;
      }
    }
  }
};

template <class C>
struct QuantizedLinear : QuantizedProductOp {
  using QuantizedProductOp::QuantizedProductOp;
};

}  // namespace pkc::PKC_TARGET
