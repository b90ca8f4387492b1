// The CPU backends, as the Cython layer sees them.
#pragma once
#include "core/call.h"

namespace pkc::cpu {

enum class Backend : int { Scalar, Avx2, Avx512 };

// What this processor or build lacks for the backend, or null if it can run.
const char* missing_feature(Backend backend);

// Asked now and then, on the calling thread, during a long call. It may be null.
using ShouldStop = bool (*)();

// Like `check_labels`, it returns false if it was stopped, with only a part of its work done.
bool run(Backend backend, const Call& call, ShouldStop should_stop);

struct LabelCheck {
  int64_t counted;      // the labels that are not ignored
  const char* refused;  // the first that is neither ignored nor a class, or null
};
// The labels are the call's data.
bool check_labels(const Call& call, ShouldStop should_stop, LabelCheck& check);

double read_number(const char* at, Type type);

// Whether the value still is, once rounded to the computing type.
bool stays_finite(double value, bool in_double);
bool stays_positive(double value, bool in_double);

// Asks for huge pages under a large new array, as NumPy does for its own. Small ones would each cost a fault.
void expect_large_array(char* data, int64_t bytes);

}  // namespace pkc::cpu
