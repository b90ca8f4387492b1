// The loop shape for sets of planes, with a block for each set. Threads go along a plane by x, and across planes by y.
#pragma once
#include "cuda/runtime/launch.h"
#include "shapes/planes.h"

namespace pkc::PKC_TARGET {

constexpr int kSetThreads = 256;
constexpr int kMostReducerWords = 16;  // of one pass

template <class Op, class C>
class SetOfBlock {
 public:
  const int64_t number = blockIdx.x;
  const bool leads = threadIdx.x == 0 && threadIdx.y == 0;

  PKC_IN_KERNEL SetOfBlock(const CallFor<Op>& call, const Op& op) : call_(call), op_(op) {}

  template <template <class> class... Reducer>
  PKC_IN_KERNEL Tuple<Reducer<C>...> reduce(auto terms) const {
    using Reducers = Tuple<Reducer<C>...>;
    static_assert(sizeof(Reducers) <= kMostReducerWords * sizeof(C));
    Reducers own{};
    int taken = 0;
    each_element(terms, [&](auto found, char*) {
      add(own, found);
      if (++taken < kStepsBetweenSettles) return;
      settle(own, taken);
      taken = 0;
    });
    settle(own, taken);

    Reducers* shared = reinterpret_cast<Reducers*>(pkc_shared_memory);
    const unsigned me = threadIdx.y * blockDim.x + threadIdx.x;
    shared[me] = own;
    PKC_NO_UNROLL
    for (unsigned half = blockDim.x * blockDim.y / 2; half; half /= 2) {
      __syncthreads();
      if (me < half) merge(shared[me], shared[me + half]);
    }
    __syncthreads();
    own = shared[0];
    __syncthreads();  // before another pass writes there
    settle(own, 0);
    return own;
  }

  PKC_IN_KERNEL void map(auto function) const {
    each_element(function, [&](C value, char* at) { write(at, call_.operand[kInputs<Op>].type, value); });
  }

 private:
  // Calls use(the function's result, the output's element) for this thread's elements.
  PKC_IN_KERNEL void each_element(auto function, auto use) const {
    const Volume data(call_, 0);
    const int64_t across = data.shape[1] / op_.set_channels;
    for (int64_t plane = threadIdx.y; plane < op_.set_samples * op_.set_channels; plane += blockDim.y) {
      const int64_t sample = number / across * op_.set_samples + plane / op_.set_channels;
      const int64_t channel = number % across * op_.set_channels + plane % op_.set_channels;
      const auto own = op_.own(first_operands<Op>(call_), sample, channel);
      for (int64_t place = threadIdx.x; place < data.shape[4]; place += blockDim.x) {
        const auto at = [&](int slot) { return Volume(call_, slot).at(sample, channel, {0, 0, place}); };
        const auto input = [&](int slot) { return read<C>(at(slot), call_.operand[slot].type); };
        if constexpr (kInputs<Op> == 1)
          use(function(own, input(0)), at(1));
        else
          use(function(own, input(0), input(1)), at(2));
      }
    }
  }

  const CallFor<Op>& call_;
  const Op& op_;
};

template <class Op, class C>
__global__ void __launch_bounds__(kSetThreads)
    planes_kernel(const __grid_constant__ CallFor<Op> call, const __grid_constant__ Op op) {
  const SetOfBlock<Op, C> set(call, op);
  op.run(first_operands<Op>(call), set);
}

template <class C, class Op>
void launch_planes(const CallFor<Op>& call, const Op& op, Queue queue) {
  const Volume data(call, 0);
  dim3 threads(power_of_two_from(data.shape[4], 1, kSetThreads));
  threads.y = power_of_two_from(op.set_samples * op.set_channels, 1, kSetThreads / threads.x);
  const int64_t sets = op.sets_down(data.shape[0]) * (data.shape[1] / op.set_channels);
  Launch(queue, grid_of(sets), threads, threads.x * threads.y * kMostReducerWords * sizeof(C))
      .run(planes_kernel<Op, C>, call, op);
}

}  // namespace pkc::PKC_TARGET
