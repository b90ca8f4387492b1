// The kernels of every row op, and the totals over rows.
#include "cuda/kernels/row_launch.h"
#include "cuda/kernels/total.h"
#include "ops/all.h"

namespace pkc::PKC_TARGET {

bool launch_row_op(const Call& call, Queue queue) {
#define PKC_ROWS(name) \
  case Op::name: return launch_rows<name>(call, queue), true;
#define PKC_TOTAL(name) \
  case Op::name: return (call.in_double ? launch_total<name<double>> : launch_total<name<float>>)(call, queue), true;
  switch (call.op) {
    PKC_ROW_OPS(PKC_ROWS)
    PKC_TOTAL_OPS(PKC_TOTAL)
    default: return false;
  }
}

}  // namespace pkc::PKC_TARGET
