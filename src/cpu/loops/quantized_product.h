// The loop shape of a product with quantised weights.
#pragma once
#include "shapes/quantized_product.h"

namespace pkc::PKC_TARGET {

void run_quantized_product(const Call& call, Quantized format);

}  // namespace pkc::PKC_TARGET
