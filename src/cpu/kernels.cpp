// Every map, column and row op on one lane type. CMake compiles this once for each, with its own flags and namespace.
#include PKC_LANES_HEADER

#include "cpu/loops/column.h"
#include "cpu/loops/map.h"
#include "cpu/loops/row.h"
#include "ops/all.h"

namespace pkc::PKC_TARGET {
namespace {

using V = PKC_LANES;
using C = Scalar<V>;

template <class Op>
void map(const Call& call) {
  const Op op(call);
  run_map(call, MapKernel<V>(op));
}

template <class Op>
void columns(const Call& call) {
  if constexpr (Op::kOutputs == 0) {
    run_columns<V>(call, nullptr);
  } else {
    const Op op(call);
    const MapKernel<V> kernel(op);
    run_columns(call, &kernel);
  }
}

}  // namespace

void run(const Call& call) {
#define PKC_MAP(name) \
  case Op::name: return map<name<C>>(call);
#define PKC_COLUMNS(name) \
  case Op::name: return columns<name<C>>(call);
#define PKC_ROWS(name) \
  case Op::name: return run_rows<name<C>, V>(call);
  switch (call.op) {
    PKC_MAP_OPS(PKC_MAP)
    PKC_COLUMN_OPS(PKC_COLUMNS)
    PKC_ROW_OPS(PKC_ROWS)
    default: __builtin_unreachable();  // dispatch.cpp runs the ops that have no lanes
  }
}

}  // namespace pkc::PKC_TARGET
