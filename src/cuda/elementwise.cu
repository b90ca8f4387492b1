// The kernels of every map and column op, and the copy.
#include "cuda/kernels/column.h"
#include "cuda/kernels/copy.h"
#include "cuda/kernels/map.h"
#include "ops/all.h"

namespace pkc::PKC_TARGET {

bool launch_elementwise(const Call& call, Queue queue) {
#define PKC_MAP(name) \
  case Op::name: return launch_map<name>(call, queue), true;
#define PKC_COLUMNS(name) \
  case Op::name: return launch_columns<name>(call, queue), true;
  switch (call.op) {
    PKC_MAP_OPS(PKC_MAP)
    PKC_COLUMN_OPS(PKC_COLUMNS)
    case Op::Copy: return launch_copy(call, queue), true;
    default: return false;
  }
}

}  // namespace pkc::PKC_TARGET
