// A matrix product, y = a b + bias, whose op has these `Operands` and nothing else.
//
// k is cut into runs of kRun from its start. A run is one chain sum = fma(a[k], b[k], sum) from +0, in order of k. The
// runs' sums are added in order from +0, and the bias is added last. So a loop may tile the rows and columns as it
// likes, and may pad k with zeros.
//
// Attention's weights times its values are one chain, since the borders of runs would move with left padding. The order
// ByValues finds them: a result is one chain if its row of a or its column of b holds probabilities, as
// math/probabilities.h defines them, and else has runs. In the first run, the two orders take the same steps.
//
// In its Call, the last two axes that count rows are the result's rows and then k. The others are the batch.
#pragma once
#include "core/matrix.h"

namespace pkc::PKC_TARGET {

constexpr int kRun = 256;

enum class Order { Runs, OneChain, ByValues };

struct ProductOp {
  static constexpr Shape kShape = Shape::Product;
  using Params = Order;  // Runs or ByValues

  struct Operands {
    Input a, b;
    ColumnInput bias;
    Output y;
  };

  Order order;

  explicit ProductOp(Params order) : order(order) {}
};

struct Factors {
  int64_t rows, columns, depth;
  Matrix a, b;
};

// One product of a call's batch.
struct Product : Factors {
  Matrix bias, y;  // the bias repeats along one axis

  PKC_INLINE Product(const auto& call, int64_t batch) {
    const int row_axis = call.rank - 2;
    const int depth_axis = call.rank - 1;
    rows = call.shape[row_axis];
    columns = call.width;
    depth = call.shape[depth_axis];
    const Operand* all = call.operand;
    a = {all[0].data, all[0].type, all[0].stride[row_axis], all[0].stride[depth_axis]};
    b = {all[1].data, all[1].type, all[1].stride[depth_axis], all[1].step};
    bias = {all[2].data, all[2].type, 0, all[2].step};
    y = {all[3].data, all[3].type, all[3].stride[row_axis], all[3].step};
    PKC_NO_UNROLL
    for (int axis = row_axis - 1; axis >= 0; --axis) {
      const int64_t index = axis ? batch % call.shape[axis] : batch;
      batch = axis ? batch / call.shape[axis] : 0;
      a.data += index * all[0].stride[axis];
      b.data += index * all[1].stride[axis];
      y.data += index * all[3].stride[axis];
    }
  }

  // The same bits, as y' = b' a'.
  PKC_INLINE void transpose() {
    const Product old = *this;
    rows = old.columns;
    columns = old.rows;
    a = old.b.transposed();
    b = old.a.transposed();
    bias = old.bias.transposed();
    y = old.y.transposed();
  }

  // The part that gives a block of y.
  PKC_INLINE Product block(int64_t row, int64_t column, int64_t most_rows, int64_t most_columns) const {
    Product part = *this;
    part.rows = min(rows - row, most_rows);
    part.columns = min(columns - column, most_columns);
    part.a = a.from(row, 0);
    part.b = b.from(0, column);
    if (bias.present()) part.bias = bias.from(row, column);
    part.y = y.from(row, column);
    return part;
  }
};

PKC_INLINE int64_t batches_of(const auto& call) { return call.rows / call.shape[call.rank - 2]; }

}  // namespace pkc::PKC_TARGET
