// The recurrence loop shape. A block takes a band at a time, and a thread one column of it.
#pragma once
#include "cuda/runtime/launch.h"
#include "cuda/runtime/recurrence_plan.h"
#include "math/exp.h"

namespace pkc::PKC_TARGET {

// The `Worker` of shapes/recurrence_walk.h. A column of a buffer is its thread's own, so only rows need barriers.
template <class C>
class BandWorker {
 public:
  using Real = C;
  static constexpr int kPitch = RecurrencePlan::kPitch;

  struct Rows {
    C* start;

    PKC_INLINE C operator[](int64_t row) const { return start[row * kPitch]; }
    PKC_INLINE void set(int64_t row, C value) const { start[row * kPitch] = value; }
  };

  struct Pass {
    int column;

    PKC_INLINE Rows rows(C* buffer) const { return {buffer + column}; }
    PKC_INLINE Rows terms(C* buffer) const { return rows(buffer); }
  };

  PKC_IN_KERNEL explicit BandWorker(int columns) : columns_(columns), thread_(int(threadIdx.x)) {}

  PKC_INLINE void each_pass(auto use) const {
    if (thread_ < columns_) use(Pass{thread_});
  }

  PKC_IN_KERNEL void read_columns(const Matrix& from, int64_t rows, C* to) const {
    if (thread_ >= columns_) return;
    for (int64_t row = 0; row < rows; ++row)
      to[row * kPitch + thread_] = from.present() ? read<C>(from.at(row, thread_), from.type) : C(0);
  }

  PKC_IN_KERNEL void write_columns(const C* from, int64_t rows, const Matrix& to) const {
    if (thread_ >= columns_) return;
    PKC_NO_UNROLL
    for (int64_t row = 0; row < rows; ++row) write(to.at(row, thread_), to.type, from[row * kPitch + thread_]);
  }

  PKC_IN_KERNEL void read_rows(const Matrix& from, int64_t tokens, int64_t size, C* to, int64_t pitch,
                               bool takes_exp) const {
    __syncthreads();
    PKC_NO_UNROLL
    for (int64_t i = thread_; i < size; i += kBandColumns)
      for (int64_t token = 0; token < tokens; ++token) {
        const C value = read<C>(from.at(token, i), from.type);
        to[token * pitch + i] = takes_exp ? exp(value) : value;
      }
    __syncthreads();
  }

  PKC_IN_KERNEL void write_row_sums(const C* terms, int64_t size, const Matrix& to) const {
    __syncthreads();
    PKC_NO_UNROLL
    for (int64_t row = thread_; row < size; row += kBandColumns) {
      const C* own = terms + row * kPitch;
      put(to.at(0, row), halving_sum<kBandColumns>([&](int j) { return j < columns_ ? own[j] : C(0); }));
    }
    __syncthreads();
  }

 private:
  int columns_, thread_;
};

template <class Op, class C, DecayAxes D>
__global__ void __launch_bounds__(kBandColumns)
    recurrence_kernel(const __grid_constant__ CallFor<Op> call, const __grid_constant__ RecurrencePlan plan) {
  C* memory = plan.shared_bytes ? reinterpret_cast<C*>(pkc_shared_memory)
                                : reinterpret_cast<C*>(call.workspace) + blockIdx.x * plan.buffers.length;
  const int64_t bands = RecurrenceSizes(call).bands;
  for (int64_t band = blockIdx.x; band < bands; band += gridDim.x)
    RecurrenceWalk<Op, D, BandWorker<C>, CallFor<Op>>(call, band, plan.buffers, memory).run();
}

template <class Op, class C>
void launch_recurrence(const CallFor<Op>& call, const Op& op, Queue queue) {
  const RecurrencePlan plan(call, op.decay);
  op.with_decay([&](auto decay) {
    const auto kernel = recurrence_kernel<Op, C, decltype(decay)::value>;
    check(cudaFuncSetAttribute(reinterpret_cast<const void*>(kernel), cudaFuncAttributeMaxDynamicSharedMemorySize,
                               RecurrencePlan::kMostSharedBytes));
    Launch(queue, grid_of(plan.blocks), dim3(kBandColumns), size_t(plan.shared_bytes)).run(kernel, call, plan);
  });
}

}  // namespace pkc::PKC_TARGET
