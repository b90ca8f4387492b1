// Matrix products. A linear layer and its gradients are this op on other axes.
#pragma once
#include "shapes/product.h"

namespace pkc::PKC_TARGET {

template <class C>
struct Matmul : ProductOp {
  using ProductOp::ProductOp;
};

}  // namespace pkc::PKC_TARGET
