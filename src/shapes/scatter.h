// A scatter op adds each row of its data to one row of a table. It has:
//
//   int64_t destination(Operands) const    the table's row, or kNowhere
//
// Each row of the table is a sum from +0, in the computing type and in the order of the data's rows. So the loops first
// link the rows that share a destination, and then follow each list. If the table has earlier values, each sum is added
// to its own last, and a row with no terms stays as it was.
#pragma once
#include "core/operands.h"

namespace pkc::PKC_TARGET {

constexpr int64_t kNowhere = -1;
constexpr int64_t kOutOfRange = INT64_MIN;  // the whole table is then NaN. A GPU's indices, and JAX's, go unchecked.

struct ScatterOp {
  static constexpr Shape kShape = Shape::Scatter;
  struct Operands {
    Input data;
    RowInput index;
    Total table;       // dense
    Total links;       // scratch: an int64 for each row of the table and of the data, and one more
    Constant earlier;  // absent, or the table itself
  };
};

struct Links {
  int64_t table_rows;
  int64_t *first, *next;  // a row of the data, or kNowhere
  int64_t* is_spoilt;

  PKC_INLINE Links(const ScatterOp::Operands& all, int64_t rows)
      : table_rows(all.links.length - rows - 1),
        first(reinterpret_cast<int64_t*>(all.links.start)),
        next(first + table_rows),
        is_spoilt(next + rows) {}

  // The data's rows come last to first.
  PKC_INLINE void add(int64_t row, int64_t destination) const {
    next[row] = first[destination];
    first[destination] = row;
  }
};

}  // namespace pkc::PKC_TARGET
