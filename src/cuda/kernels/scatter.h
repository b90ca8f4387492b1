// The scatter loop shape, with no atomics. One kernel links the rows, and a second follows each list.
#pragma once
#include "cuda/io/pack.h"
#include "cuda/kernels/tiling.h"
#include "shapes/scatter.h"

namespace pkc::PKC_TARGET {

constexpr int kLinkThreads = 256;

// Each thread owns the table's rows that equal its number modulo the grid's size, a power of two. Every block reads all
// the indices, a tile at a time.
template <class Op>
__global__ void __launch_bounds__(kLinkThreads) link_kernel(const __grid_constant__ CallFor<Op> call, const Op op) {
  const Links links(first_operands<Op>(call), call.rows);
  const unsigned owners = gridDim.x * kLinkThreads;
  const unsigned me = blockIdx.x * kLinkThreads + threadIdx.x;
  int64_t* destinations = reinterpret_cast<int64_t*>(pkc_shared_memory);
  unsigned* owner_of = reinterpret_cast<unsigned*>(destinations + kLinkThreads);
  for (int64_t row = me; row < links.table_rows; row += owners) links.first[row] = kNowhere;
  bool is_spoilt = false;
  for (int64_t end = call.rows; end > 0; end -= kLinkThreads) {
    const int64_t row = end - 1 - threadIdx.x;
    const auto start = [&](int slot) { return call.row_start(slot, row); };
    const int64_t to = row < 0 ? kNowhere : op.destination(operands_at<Op>(call, start));
    destinations[threadIdx.x] = to;
    owner_of[threadIdx.x] = to < 0 ? owners : unsigned(to) & (owners - 1);
    is_spoilt |= __syncthreads_or(to == kOutOfRange);
    for (int i = 0; i < kLinkThreads; ++i)
      if (owner_of[i] == me) links.add(end - 1 - i, destinations[i]);
    __syncthreads();
  }
  if (me == 0) *links.is_spoilt = is_spoilt;
}

constexpr int kColumnsPerThread = 8;  // which share each step along the list

template <class Op, Type T>
__global__ void __launch_bounds__(kMapThreads) list_kernel(const __grid_constant__ CallFor<Op> call) {
  using C = Computed<T>;
  const auto all = first_operands<Op>(call);
  const Links links(all, call.rows);
  const int64_t row = row_of_thread();
  if (row >= links.table_rows) return;
  const auto each_column = [&](auto use) {
    PKC_UNROLL
    for (int k = 0; k < kColumnsPerThread; ++k) {
      const int64_t column = (int64_t(blockIdx.x) * kColumnsPerThread + k) * blockDim.x + threadIdx.x;
      if (column < call.width) use(k, column);
    }
  };
  C sums[kColumnsPerThread] = {};
  for (int64_t source = links.first[row]; source != kNowhere; source = links.next[source]) {
    const char* start = call.row_start(0, source);
    each_column([&](int k, int64_t column) {
      const char* at = start + column * all.data.step;
      sums[k] += T == Type::Float64 ? read<C>(at, all.data.type) : read_as<C>(at, T);
    });
  }
  const bool is_spoilt = *links.is_spoilt;
  if (all.earlier.present() && !is_spoilt) {
    const bool has_terms = links.first[row] != kNowhere;
    // They lie apart only in a call from the host, which stages each operand by itself.
    if (!has_terms && all.earlier.start == all.table.start) return;
    each_column([&](int k, int64_t column) {
      const C earlier = read_as<C>(all.earlier.at(row * call.width + column), T);
      sums[k] = has_terms ? sums[k] + earlier : earlier;
    });
  }
  each_column([&](int k, int64_t column) {
    write_as(all.table.at(row * call.width + column), T, is_spoilt ? Format<C>::kNan : sums[k]);
  });
}

template <class Op, Type T>
void launch_scatter(const CallFor<Op>& call, const Op& op, Queue queue) {
  const int64_t table_rows = Links(first_operands<Op>(call), call.rows).table_rows;
  const int blocks = power_of_two_from(ceil_div(min(table_rows, call.rows), kLinkThreads), 1, 64);
  Launch(queue, grid_of(blocks), dim3(kLinkThreads), kLinkThreads * (sizeof(int64_t) + sizeof(unsigned)))
      .run(link_kernel<Op>, call, op);
  const Tiling tiling(table_rows, ceil_div(call.width, kColumnsPerThread));
  Launch(queue, tiling.grid, tiling.threads).run(list_kernel<Op, T>, call);
}

}  // namespace pkc::PKC_TARGET
