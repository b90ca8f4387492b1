// The product loop shape, in the order that shapes/product.h fixes.
#pragma once
#include "shapes/product.h"

namespace pkc::PKC_TARGET {

void run_product(const Call& call, Order order);

}  // namespace pkc::PKC_TARGET
