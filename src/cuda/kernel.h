// Makes an op into a launcher of its kernels. Each family's generated source file uses PKC_KERNEL on its ops.
#pragma once
#include "cuda/kernels/attention.h"
#include "cuda/kernels/blocks.h"
#include "cuda/kernels/column.h"
#include "cuda/kernels/convolution.h"
#include "cuda/kernels/map.h"
#include "cuda/kernels/planes.h"
#include "cuda/kernels/pooling.h"
#include "cuda/kernels/product.h"
#include "cuda/kernels/quantized_product.h"
#include "cuda/kernels/recurrence.h"
#include "cuda/kernels/row_launch.h"
#include "cuda/kernels/scatter.h"
#include "cuda/kernels/selection.h"
#include "cuda/kernels/total.h"

namespace pkc::PKC_TARGET {

template <template <class> class AnyOp>
void launch_op(const Call& call, Queue queue) {
  with_kernel_type(call, [&](auto tag) {
    constexpr Type T = decltype(tag)::value;
    using Op = AnyOp<Computed<T>>;
    const Op op = make_op<Op>(call);
    const CallFor<Op> own = with_own_operands<kOperands<Op>>(call);
    if constexpr (kIsUnused<Op, Computed<T>>)
      __builtin_trap();
    else if constexpr (Op::kShape == Shape::Map)
      launch_map<Op, T>(own, op, queue);
    else if constexpr (Op::kShape == Shape::Column)
      launch_columns<Op, T>(own, op, queue);
    else if constexpr (Op::kShape == Shape::Row)
      launch_rows<Op, T>(own, op, queue);
    else if constexpr (Op::kShape == Shape::Scatter)
      launch_scatter<Op, T>(own, op, queue);
    else if constexpr (Op::kShape == Shape::Selection)
      launch_selection<Op, T>(own, op, queue);
    else if constexpr (Op::kShape == Shape::Product)
      with_factor_type<T>(call, [&](auto of_all) { launch_product<Op, Computed<T>, of_all.value>(own, op, queue); });
    else if constexpr (Op::kShape == Shape::Attention)
      with_factor_type<T>(call, [&](auto of_all) { launch_attention<Op, Computed<T>, of_all.value>(own, op, queue); });
    else if constexpr (Op::kShape == Shape::Recurrence)
      launch_recurrence<Op, Computed<T>>(own, op, queue);
    else if constexpr (Op::kShape == Shape::Blocks)
      launch_blocks(own, op, queue);
    else if constexpr (Op::kShape == Shape::QuantizedProduct)
      launch_quantized_product(own, op, queue);
    else if constexpr (Op::kShape == Shape::Convolution)
      launch_convolution<Computed<T>>({call, op}, queue);
    else if constexpr (Op::kShape == Shape::Pooling)
      launch_pooling<Computed<T>>(own, op, queue);
    else if constexpr (Op::kShape == Shape::Planes)
      launch_planes<Computed<T>>(own, op, queue);
    else
      launch_total(own, op, queue);
  });
}

}  // namespace pkc::PKC_TARGET

#define PKC_KERNEL(name) \
  void launch##name(const Call& call, Queue queue) { launch_op<name>(call, queue); }
