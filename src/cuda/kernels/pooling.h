// The pooling loop shape, with a thread for each result.
#pragma once
#include "cuda/kernels/tiling.h"
#include "shapes/pooling.h"

namespace pkc::PKC_TARGET {

template <class Op, class C>
__global__ void __launch_bounds__(kMapThreads) pooling_kernel(const __grid_constant__ CallFor<Op> call, const Op op) {
  const Volume data(call, 0), result(call, kInputs<Op>);
  const int64_t number = int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  if (number >= result.size()) return;
  const int64_t plane = number / result.places();
  const int64_t sample = plane / result.shape[1], channel = plane % result.shape[1];
  const Place place = result.place(number % result.places());
  const Ranges ranges{op.reach(0, place.of[0]), op.reach(1, place.of[1]), op.reach(2, place.of[2])};
  const auto results = tuple(op(place, ranges, [&](Place at) {
    const C value = read<C>(data.at(sample, channel, at), data.type);
    if constexpr (kInputs<Op> == 1)
      return value;
    else
      return tuple(value, from_bits(typename Format<C>::Word(fetch<int64_t>(Volume(call, 1).at(sample, channel, at)))));
  }));
  write(result.at(sample, channel, place), result.type, get<0>(results));
  if constexpr (kOutputs<Op> == 2)
    if (call.has(2)) put(Volume(call, 2).at(sample, channel, place), int64_t(bits(get<1>(results))));
}

template <class C, class Op>
void launch_pooling(const CallFor<Op>& call, Op op, Queue queue) {
  const Volume result(call, kInputs<Op>);
  op.measure(Volume(call, 0), result);
  Launch(queue, grid_of(ceil_div(result.size(), kMapThreads)), dim3(kMapThreads)).run(pooling_kernel<Op, C>, call, op);
}

}  // namespace pkc::PKC_TARGET
