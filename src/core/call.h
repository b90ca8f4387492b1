// One launch of one op, as the Cython layer hands it to a backend. Kernels trust all of it.
#pragma once
#include <cstdint>

#include "core/compiler.h"

namespace pkc {

// clang-format off
enum class Type : int {
  Absent, Float32, BFloat16, Float16, Float64, Bool, Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64
};
// clang-format on

// One hexadecimal digit a type, from the right.
PKC_INLINE constexpr int size_of(Type type) { return int(0x84218421182240ULL >> (4 * int(type))) & 15; }

enum class Shape : int {
  Map,
  Column,
  Row,
  Total,
  Scatter,
  Selection,
  Product,
  Attention,
  Recurrence,
  Blocks,
  QuantizedProduct,
  Convolution,
  Pooling,
  Planes
};

// What an operand is to its op. The loops move the first six, and hand the others to the op as they are.
enum class Role : int {
  Input,          // a value for each element; if it is absent, they are 0
  MaskInput,      // the same, with a fast path for booleans
  ColumnInput,    // a value for each column, the same in every row
  RepeatedInput,  // a value for each row, the same in every column
  Output,         // a result for each element
  MaskOutput,     // the same, of booleans; it may be absent
  ColumnSums,     // a result for each column
  RowResult,      // one result for each row, which the op's `results` gives; it may be absent
  RowOutput,      // a few values for each row, which the op writes itself
  Total,          // a few values for the whole call, likewise
  RowInput,       // a few values for each row, which the op reads itself
  Constant,       // a few values for the whole call, likewise
  Index,          // no values: its strides give each element's index in the random stream
};

PKC_INLINE constexpr bool is_input(Role role) { return role <= Role::RepeatedInput; }
PKC_INLINE constexpr bool is_output(Role role) { return role == Role::Output || role == Role::MaskOutput; }
PKC_INLINE constexpr bool is_written(Role role) { return Role::Output <= role && role <= Role::Total; }

constexpr int kMaxRank = 24;      // axes that remain after all that can merge have merged
constexpr int kMaxOperands = 16;  // which fill the 4 KB that a GPU's kernel may take as parameters

// An op's operands: its inputs, of which the first is the data, then its outputs, then any others.
struct Declaration {
  Shape shape;
  int operands, inputs, outputs;
  Role role[kMaxOperands];
  int params_bytes;

  // Of the first operand in this role, or -1.
  PKC_INLINE constexpr int slot_of(Role wanted) const {
    for (int slot = 0; slot < operands; ++slot)
      if (role[slot] == wanted) return slot;
    return -1;
  }
};

struct Operand {
  char* data;
  Type type;
  int64_t length;            // values in a row
  int64_t step;              // bytes from one to the next
  int64_t stride[kMaxRank];  // bytes along each axis that counts rows
};

constexpr int kCopy = -1, kExact = -2;  // the ops that the core has itself, of which a GPU has only the first

template <int Operands>
struct CallWith {
  int op;                       // its place in core/op_list.txt, or one of those two
  const Declaration* declared;  // in host memory, like the next
  const void* params;           // the op's `Params`
  char* workspace;              // scratch memory, for a GPU
  bool in_double;               // the computing type
  bool fresh_out;  // the first output's pages are new, so the system has just pulled them through the cache
  int rank;        // at least 1
  int64_t rows, width;
  int64_t row_values;  // in the longest RowInput; or for a product, as many elements as would take a row's time
  int64_t shape[kMaxRank];
  Operand operand[Operands];

  PKC_INLINE bool has(int slot) const { return operand[slot].type != Type::Absent; }

  // Unsigned, because an Index wraps around.
  PKC_INLINE int64_t row_offset(int slot, int64_t row) const {
    return int64_t(rank == 1 ? uint64_t(row) * uint64_t(operand[slot].stride[0]) : offset_over_axes(slot, row));
  }

  PKC_INLINE char* row_start(int slot, int64_t row) const { return operand[slot].data + row_offset(slot, row); }

  // A GPU's 64-bit division is too long to repeat at each use.
  PKC_PURE PKC_OUTLINE_ON_GPU uint64_t offset_over_axes(int slot, int64_t row) const {
    uint64_t offset = 0;
    PKC_NO_UNROLL
    for (int axis = rank - 1; axis > 0; --axis) {
      offset += uint64_t(row % shape[axis]) * uint64_t(operand[slot].stride[axis]);
      row /= shape[axis];
    }
    return offset + uint64_t(row) * uint64_t(operand[slot].stride[0]);
  }
};

using Call = CallWith<kMaxOperands>;

}  // namespace pkc
