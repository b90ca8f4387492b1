// Convolution. Its gradients and its transpose are other forms of the one op.
#pragma once
#include "shapes/convolution.h"

namespace pkc::PKC_TARGET {

template <class C>
struct Convolution : ConvolutionOp {
  using ConvolutionOp::ConvolutionOp;
};

}  // namespace pkc::PKC_TARGET
