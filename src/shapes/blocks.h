// An op on each block of each row of quantised weights, by itself. It provides run(call, row, block).
//
// In its Call, the first axis that counts rows is the weights' rows, and the second is the panels. An operand lies
// along one of them. `width` is the weights in a row.
#pragma once
#include "core/matrix.h"
#include "math/quantized_panels.h"

namespace pkc {

struct QuantizedParams {
  Quantized format;
  int64_t outputs;  // the rows of the weights, without those that only fill a panel
};

}  // namespace pkc

namespace pkc::PKC_TARGET {

struct QuantizedOp : QuantizedParams {
  using Params = QuantizedParams;
  static constexpr bool kIsAlwaysFloat = true;

  explicit QuantizedOp(Params params) : QuantizedParams(params) {}
};

struct BlocksOp : QuantizedOp {
  static constexpr Shape kShape = Shape::Blocks;
  using QuantizedOp::QuantizedOp;
};

PKC_INLINE int panel_bytes_of(Quantized format) { return PanelLayout(scheme_of(format)).bytes; }

PKC_INLINE Matrix rows_of(const Operand& operand) {
  return {operand.data, operand.type, operand.stride[0], operand.step};
}

PKC_INLINE PanelLane lane_of(const Scheme& scheme, const Operand& panels, int64_t row, int64_t block) {
  return lane_of(scheme, panels.data, panels.stride[1], row, block);
}

}  // namespace pkc::PKC_TARGET
