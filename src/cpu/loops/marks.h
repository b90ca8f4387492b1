// Finds the lines of a product's factors that hold probabilities, whose results are each one chain.
#pragma once
#include "cpu/io/panels.h"

namespace pkc::PKC_TARGET {

// Counts such rows of `lines`. Rows of zeros are left out, since they give the same bits in either order.
// `marks`, if given, gets 1 for each such row, and 0 for the others and up to a whole vector.
int64_t mark_probabilities(const Matrix& lines, int64_t count, int64_t depth, Real* marks = nullptr);

}  // namespace pkc::PKC_TARGET
