// The threads that share a row: a single thread, a block, or a cluster of blocks.
#pragma once
#include <cooperative_groups.h>

#include "cuda/runtime/launch.h"
#include "shapes/reducers.h"

namespace pkc::PKC_TARGET {

struct TeamShape {
  int blocks;  // a power of two; 0 gives each thread a row of its own
  bool packed;
  int cache_offset;  // where in shared memory a block keeps its slice, in packs; 0 reads it again in each pass
};

// Before sm_90 the launcher asks for no clusters, and these are never reached.
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 900
PKC_IN_KERNEL void sync_cluster() { cooperative_groups::this_cluster().sync(); }
template <class T>
PKC_IN_KERNEL T* in_block(T* shared, int rank) {
  return cooperative_groups::this_cluster().map_shared_rank(shared, rank);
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

class Team {
 public:
  int64_t row;
  int blocks, block;    // how many blocks share the row, and which this is
  int threads, thread;  // likewise within the block

  PKC_IN_KERNEL Team(TeamShape shape, int64_t first_row) : alone_(shape.blocks == 0) {
    blocks = alone_ ? 1 : shape.blocks;
    block = blockIdx.x & (blocks - 1);
    threads = alone_ ? 1 : blockDim.x;
    thread = alone_ ? 0 : threadIdx.x;
    row = first_row + (alone_ ? int64_t(blockIdx.x) * blockDim.x + threadIdx.x : blockIdx.x >> (31 - __clz(blocks)));
  }

  PKC_IN_KERNEL bool is_first() const { return block == 0 && thread == 0; }

  // No block may write to another's shared memory before that one has started.
  PKC_IN_KERNEL void wait_for_all_blocks() const {
    if (blocks > 1) sync_cluster();
  }
  PKC_IN_KERNEL void sync_block() const {
    if (!alone_) __syncthreads();
  }

  // Gives every thread the merge of all their reducers. Each warp sends its own to every block, into slots that no
  // other pass uses, so one barrier is enough and none is needed before a block ends.
  template <class Reducers>
  PKC_IN_KERNEL void merge_all(Reducers& own) {
    if (alone_) return;
    const int warps = threads / kWarp;
    const int count = warps * blocks;
    const int lane = thread % kWarp;
    Reducers* slots = reinterpret_cast<Reducers*>(reinterpret_cast<char*>(pkc_shared_memory) + used_);
    used_ += slot_bytes<Reducers>(count);
    PKC_UNROLL
    for (int distance = kWarp / 2; distance; distance /= 2) merge(own, from_lane_across(own, distance));
    settle(own, 0);
    if (count == 1) return;
    if (blocks == 1) {
      if (lane == 0) slots[thread / kWarp] = own;
      __syncthreads();
    } else {
      if (lane < blocks) in_block(slots, lane)[block * warps + thread / kWarp] = own;
      sync_cluster();
    }
    own = slots[lane & (count - 1)];
    PKC_NO_UNROLL
    for (int i = lane + kWarp; i < count; i += kWarp) merge(own, slots[i]);
    PKC_NO_UNROLL
    for (int distance = min(count, kWarp) / 2; distance; distance /= 2) merge(own, from_lane_across(own, distance));
    settle(own, 0);
  }

  template <class T>
  static PKC_INLINE int slot_bytes(int warps) {
    return (warps * int(sizeof(T)) + 15) / 16 * 16;
  }

 private:
  bool alone_;
  int used_ = 0;
};

}  // namespace pkc::PKC_TARGET
