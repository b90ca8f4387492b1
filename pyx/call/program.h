// A function's Calls as a list of words, to run later on arrays that do not exist yet.
//
// While a function is recorded, each array is a numbered buffer at an address that holds its number. Running the words
// puts the real addresses in their place.
#pragma once
#include <cstring>
#include <span>
#include <vector>

#include "cpu/runtime/dispatch.h"

namespace pkc {

constexpr int kBufferBits = 48;
constexpr int kMostParamsWords = 16;

inline char* address_of_buffer(int64_t number) { return reinterpret_cast<char*>((number + 1) << kBufferBits); }

// Calls move(field) for each field of the call that is in use. `move` may set it, and so it sets the later counts.
inline void each_field(Call& call, int64_t (&params)[kMostParamsWords], auto move) {
  move(call.op);
  call.declared = cpu::declaration_of(call.op);
  move(call.workspace);
  move(call.in_double);
  move(call.fresh_out);
  move(call.rank);
  move(call.rows);
  move(call.width);
  move(call.row_values);
  for (int axis = 0; axis < call.rank; ++axis) move(call.shape[axis]);
  for (Operand& operand : std::span(call.operand, call.declared->operands)) {
    move(operand.data);
    move(operand.type);
    move(operand.length);
    move(operand.step);
    for (int axis = 0; axis < call.rank; ++axis) move(operand.stride[axis]);
  }
  for (int word = 0; 8 * word < call.declared->params_bytes; ++word) move(params[word]);
}

inline void record_call(Call call, std::vector<int64_t>& words) {
  int64_t params[kMostParamsWords] = {};
  if (call.params) std::memcpy(params, call.params, size_t(call.declared->params_bytes));
  each_field(call, params, [&](auto field) { words.push_back(int64_t(field)); });
}

// Calls run(call) for each recorded one, with buffer(number) as the start of each array.
inline void replay(std::span<const int64_t> words, auto buffer, auto run) {
  for (auto word = words.begin(); word != words.end();) {
    int64_t params[kMostParamsWords];
    Call call{.params = params};
    each_field(call, params, [&]<class Field>(Field& field) {
      const int64_t value = *word++;
      if constexpr (std::is_same_v<Field, char*>)
        field = value ? buffer((value >> kBufferBits) - 1) + value % (int64_t(1) << kBufferBits) : nullptr;
      else
        field = Field(value);
    });
    run(call);
  }
}

}  // namespace pkc
