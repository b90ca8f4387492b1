// The operators that round nothing, and so need no contract: comparisons, choices, integer arithmetic and indexed
// moves. They stand for PyTorch's own in a recorded program.
#pragma once
#include "core/call.h"

namespace pkc::cpu {

// Of the inputs a, b, c and d, of which those that are not named are absent. The bindings' EXACT_NAMES has this order,
// and takes those before Offset for elementwise.
enum class Exact : int64_t {
  Convert,  // a, to an integer type in whose range it lies, or to a truth value
  Equal,
  NotEqual,
  Less,
  LessOrEqual,
  Maximum,  // like the next, it passes a NaN on, and may give either zero
  Minimum,
  Abs,
  Threshold,  // a <= b ? c : d
  Add,        // this and the next five take integers, and wrap round
  Subtract,
  Multiply,
  And,
  Or,
  Xor,
  Where,    // a ? b : c
  Offset,   // b, if present, + a * stride, where a is an index
  Gather,   // the element that lies a bytes after b's
  Scatter,  // b, written a bytes after the output's element, in order
};

// An index must be in [least, end) or be `ignored`, and a negative one counts from the end.
struct ExactParams {
  Exact operation;
  int64_t least, end, ignored, stride;
};

struct BadIndex {};

inline constexpr Declaration kOfExact{
    Shape::Map, 5, 4, 1, {Role::Input, Role::Input, Role::Input, Role::Input, Role::Output}, sizeof(ExactParams)};

// Throws BadIndex.
void run_exact(const Call& call);

}  // namespace pkc::cpu
