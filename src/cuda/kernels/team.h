// The threads that share a row: a single thread, a block, or a cluster of blocks.
#pragma once
#include "cuda/runtime/row_plan.h"
#include "shapes/reducers.h"

namespace pkc::PKC_TARGET {

// These are the intrinsics under cooperative groups' `this_cluster()`, whose header takes seconds to compile.
// Before sm_90 the launcher asks for no clusters, and they are never reached.
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 900
PKC_IN_KERNEL void sync_cluster() {
  __cluster_barrier_arrive();
  __cluster_barrier_wait();
}
template <class T>
PKC_IN_KERNEL T* in_block(T* shared, int rank) {
  return static_cast<T*>(__cluster_map_shared_rank(shared, rank));
}
#else
PKC_IN_KERNEL void sync_cluster() { __trap(); }
template <class T>
PKC_IN_KERNEL T* in_block(T* shared, int) {
  return shared;
}
#endif

template <class T>
PKC_IN_KERNEL T from_lane_across(T value, int distance) {
  uint32_t words[sizeof(T) / 4];
  memcpy(words, &value, sizeof value);
  PKC_UNROLL
  for (uint32_t& word : words) word = __shfl_xor_sync(~0u, word, distance);
  memcpy(static_cast<void*>(&value), words, sizeof value);
  return value;
}

// Gives every lane of a warp the merge of the first `lanes` reducers, a power of two. The other lanes repeat those.
template <class Reducer>
PKC_IN_KERNEL void merge_lanes(Reducer& own, int lanes) {
  PKC_UNROLL
  for (int distance = 1; distance < kWarp; distance *= 2) {
    if (distance >= lanes) break;
    own.merge(from_lane_across(own, distance));
  }
}
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
PKC_IN_KERNEL void merge_lanes(IntegerSum<float>& own, int lanes) {
  const bool counts = lanes >= kWarp || int(threadIdx.x % kWarp) < lanes;
  PKC_UNROLL
  for (uint32_t& limb : own.limb) limb = __reduce_add_sync(~0u, counts ? limb : 0);
}
#endif

// A plain kernel's teams are never single threads.
template <bool Plain>
class Team {
 public:
  PKC_IN_KERNEL explicit Team(const TeamShape& shape) : shape_(shape) {}

  // How many blocks share a row, and which this is. Likewise for the threads of a block.
  PKC_IN_KERNEL int blocks() const { return 1 << shape_.block_bits; }
  PKC_IN_KERNEL int block() const { return blockIdx.x & (blocks() - 1); }
  PKC_IN_KERNEL int threads() const { return alone() ? 1 : blockDim.x; }
  PKC_IN_KERNEL int thread() const { return alone() ? 0 : threadIdx.x; }
  PKC_IN_KERNEL bool is_first() const { return block() == 0 && thread() == 0; }

  PKC_IN_KERNEL int64_t number() const {
    return alone() ? int64_t(blockIdx.x) * blockDim.x + threadIdx.x : blockIdx.x >> shape_.block_bits;
  }

  // No block may write to another's shared memory before that one has started.
  PKC_IN_KERNEL void wait_for_all_blocks() const {
    if (blocks() > 1) sync_cluster();
  }
  PKC_IN_KERNEL void sync_block() const {
    if (!alone()) __syncthreads();
  }

  // Gives every thread the merge of all their reducers. Each warp sends its own to every block. Merges use two sets of
  // slots in turn, so one barrier is enough and none is needed before a block ends.
  template <class Reducers>
  PKC_IN_KERNEL void merge_all(Reducers& own) {
    if (alone()) return;
    merge_warp(own, kWarp);
    const int warps = blockDim.x / kWarp;
    const int count = warps * blocks();
    if (count == 1) return;
    const int lane = threadIdx.x % kWarp;
    const int warp = threadIdx.x / kWarp;
    second_slots_ = !second_slots_;
    Reducers* slots = reinterpret_cast<Reducers*>(pkc_shared_memory + (second_slots_ ? shape_.slot_packs : 0));
    if (blocks() == 1) {
      if (lane == 0) slots[warp] = own;
      __syncthreads();
    } else {
      if (lane < blocks()) in_block(slots, lane)[block() * warps + warp] = own;
      sync_cluster();
    }
    own = slots[lane & (count - 1)];
    PKC_NO_UNROLL
    for (int i = lane + kWarp; i < count; i += kWarp) merge(own, slots[i]);
    merge_warp(own, count);
  }

 private:
  PKC_IN_KERNEL bool alone() const { return !Plain && shape_.alone; }

  template <class Reducers>
  static PKC_IN_KERNEL void merge_warp(Reducers& own, int lanes) {
    each_index<Reducers::kSize>([&](auto i) { merge_lanes(get<i>(own), lanes); });
    settle(own, 0);
  }

  const TeamShape& shape_;
  bool second_slots_ = false;
};

}  // namespace pkc::PKC_TARGET
