// The CPU backends, as the Cython layer sees them.
#pragma once
#include "ops/call.h"

namespace pkc::cpu {

enum class Backend : int { Scalar, Avx2, Avx512 };

// What this processor or build lacks for the backend, or null if it can run.
const char* missing_feature(Backend backend);

void run(Backend backend, const Call& call);

struct LabelCheck {
  int64_t counted;      // the labels that are not ignored
  const char* refused;  // the first that is neither ignored nor a class, or null
};
// The labels are the call's data.
LabelCheck check_labels(const Call& call);

double read_number(const char* at, Type type);

// Whether the value still is, once rounded to the computing type.
bool is_positive_and_finite(double value, bool in_double);

// Asks for huge pages under a large new array, as NumPy does for its own. Small ones would each cost a fault.
void expect_large_array(char* data, int64_t bytes);

}  // namespace pkc::cpu
