// The recurrence loop shape. A block takes a band at a time, and a thread one column of it.
#pragma once
#include "cuda/runtime/launch.h"
#include "cuda/runtime/recurrence_plan.h"
#include "math/exp.h"

namespace pkc::PKC_TARGET {

// Copies values that lie `stride` bytes apart. Several loads start before the first is needed.
template <class C>
PKC_OUTLINE void read_line(const char* from, Type type, int64_t stride, int64_t count, C* to, int64_t pitch) {
  constexpr int kAtOnce = 8;
  int64_t done = 0;
  const auto in_groups = [&](Type known) PKC_LAMBDA {
    PKC_NO_UNROLL
    for (; done + kAtOnce <= count; done += kAtOnce) {
      C values[kAtOnce];
      each_index<kAtOnce>([&](int i) PKC_LAMBDA { values[i] = read_as<C>(from + (done + i) * stride, known); });
      each_index<kAtOnce>([&](int i) PKC_LAMBDA { to[(done + i) * pitch] = values[i]; });
    }
  };
  if (type == kTypeOf<C>) in_groups(kTypeOf<C>);
  if (kIsFloat<C> && type == Type::BFloat16) in_groups(Type::BFloat16);
  if (kIsFloat<C> && type == Type::Float16) in_groups(Type::Float16);
  PKC_NO_UNROLL
  for (; done < count; ++done) to[done * pitch] = type == Type::Absent ? C(0) : read<C>(from + done * stride, type);
}

template <class C>
PKC_OUTLINE C sum_of_row(const C* terms, int columns) {
  return halving_sum<kBandColumns>([&](int column) PKC_LAMBDA { return column < columns ? terms[column] : C(0); });
}

// The `Worker` of shapes/recurrence_walk.h. A column of a buffer is its thread's own, so only rows need barriers.
template <class C, int RowsAtOnce>
class BandWorker {
 public:
  using Real = C;
  static constexpr int kPitch = RecurrencePlan::kPitch;

  struct Rows {
    static constexpr int kAtOnce = RowsAtOnce;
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
    if (thread_ < columns_) read_line(from.at(0, thread_), from.type, from.stride, rows, to + thread_, kPitch);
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
    for (int64_t i = thread_; i < size; i += kBandColumns) {
      read_line(from.at(0, i), from.type, from.stride, tokens, to + i, pitch);
      PKC_NO_UNROLL
      for (int64_t token = 0; takes_exp && token < tokens; ++token) to[token * pitch + i] = exp(to[token * pitch + i]);
    }
    __syncthreads();
  }

  PKC_IN_KERNEL void write_row_sums(const C* terms, int64_t size, const Matrix& to) const {
    __syncthreads();
    PKC_NO_UNROLL
    for (int64_t row = thread_; row < size; row += kBandColumns)
      put(to.at(0, row), sum_of_row(terms + row * kPitch, columns_));
    __syncthreads();
  }

 private:
  int columns_, thread_;
};

template <class Op, class C, DecayAxes D>
__global__ void __launch_bounds__(kBandColumns, 1)
    recurrence_kernel(const __grid_constant__ CallFor<Op> call, const __grid_constant__ RecurrencePlan plan) {
  using Worker = BandWorker<C, !kIsFloat<C> ? 1 : Op::kIsBackward ? 4 : 8>;  // float64 is kept quick to build
  C* memory = plan.shared_bytes ? reinterpret_cast<C*>(pkc_shared_memory)
                                : reinterpret_cast<C*>(call.workspace) + blockIdx.x * plan.buffers.length;
  const int64_t bands = RecurrenceSizes(call).bands;
  for (int64_t band = blockIdx.x; band < bands; band += gridDim.x)
    RecurrenceWalk<Op, D, Worker, CallFor<Op>>(call, band, plan.buffers, memory).run();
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
