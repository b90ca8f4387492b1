// The convolution loop shape, in the order that shapes/convolution.h fixes.
#pragma once
#include "shapes/convolution.h"

namespace pkc::PKC_TARGET {

void run_convolution(const ConvolutionArrays& arrays);

}  // namespace pkc::PKC_TARGET
