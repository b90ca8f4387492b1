// Makes an op into a kernel on this build's lane type. Each family's generated source file uses PKC_KERNEL on its ops.
#pragma once
#include "cpu/loops/attention.h"
#include "cpu/loops/blocks.h"
#include "cpu/loops/estimated_sum.h"
#include "cpu/loops/map.h"
#include "cpu/loops/planes.h"
#include "cpu/loops/product.h"
#include "cpu/loops/quantized_product.h"
#include "cpu/loops/recurrence.h"
#include "cpu/loops/row.h"
#include "cpu/loops/scatter.h"
#include "cpu/loops/selection.h"
#include "cpu/loops/total.h"
#include "cpu/runtime/dispatch.h"
#include "cpu/windows/convolution.h"
#include "cpu/windows/pooling.h"

namespace pkc::PKC_TARGET {

template <class Op>
void run_op(const Call& call) {
  Op op = make_op<Op>(call);
  prepare(op, call);
  if constexpr (kIsUnused<Op, Real>) {
    __builtin_trap();
  } else if constexpr (kEstimatesSums && requires { Op::kIsPlainSum; }) {
    const auto binned = [&](const Call& part) { run_row_op(part, op); };
    const auto finish = [&](const BinnedSum<Vector, false>& sum, Vector& y) { y = op.results(sum); };
    op.is_bare(first_operands<Op>(call)) ? run_estimated_sums(call, op.count, {binned, finish}) : binned(call);
  } else if constexpr (Op::kShape == Shape::Row) {
    run_row_op(call, op);
  } else if constexpr (Op::kShape == Shape::Total) {
    run_total(call, op);
  } else if constexpr (Op::kShape == Shape::Scatter) {
    run_scatter(call, op);
  } else if constexpr (Op::kShape == Shape::Selection) {
    run_selection(call, op);
  } else if constexpr (Op::kShape == Shape::Product) {
    run_product(call, op.order);
  } else if constexpr (Op::kShape == Shape::Attention) {
    Op::kIsBackward ? run_attention_backward(call, op) : run_attention(call, op);
  } else if constexpr (Op::kShape == Shape::Recurrence) {
    run_recurrence(call, op);
  } else if constexpr (Op::kShape == Shape::Blocks) {
    run_blocks(call, op);
  } else if constexpr (Op::kShape == Shape::QuantizedProduct) {
    run_quantized_product(call, op.format);
  } else if constexpr (Op::kShape == Shape::Convolution) {
    run_convolution({call, op});
  } else if constexpr (Op::kShape == Shape::Pooling) {
    run_pooling(call, op);
  } else if constexpr (Op::kShape == Shape::Planes) {
    run_planes(call, op);
  } else {
    op.type = call.operand[0].type;
    if constexpr (Op::kShape == Shape::Column)
      run_columns(call, {map_piece<Op>, &op}, Op::kIsIdentity);
    else
      run_map(call, {map_piece<Op>, &op});
  }
}

}  // namespace pkc::PKC_TARGET

#define PKC_KERNEL(name) extern const cpu::Kernel k##name = {run_op<name<Real>>, &kDeclared<name<Real>>};
