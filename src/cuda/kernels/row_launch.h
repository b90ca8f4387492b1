// Chooses a row kernel's launch shape from the row's size and the device's properties. No choice changes a bit.
#pragma once
#include <atomic>

#include "cuda/kernels/row.h"

namespace pkc::PKC_TARGET {

constexpr int kMostDevices = 64;

// What one kernel may ask of one device. It is found once, and its limits are raised once, so callers never race.
struct RowLimits {
  int processors, shared_bytes, cluster;
};

constexpr int kSliceBytes = 70 << 10;  // three blocks with a slice this large share a processor of sm_90
constexpr int kClusterThreads = 256, kPortableCluster = 8, kLargestCluster = 16;

template <class Op, Type T>
RowLimits row_limits(Queue queue) {
  static std::atomic<int> known[kMostDevices][3];
  if (queue.device >= kMostDevices) throw Failure{cudaErrorInvalidDevice};
  auto& entry = known[queue.device];
  if (!entry[2]) {
    const auto kernel = row_kernel<Op, T>;
    entry[0] = queue.property(cudaDevAttrMultiProcessorCount);
    entry[1] = queue.property(cudaDevAttrMaxSharedMemoryPerBlockOptin);
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, entry[1]));
    cudaFuncAttributes compiled;
    check(cudaFuncGetAttributes(&compiled, kernel));
    int cluster = 1;
    if (compiled.ptxVersion >= 90 && queue.property(cudaDevAttrClusterLaunch)) {
      check(cudaFuncSetAttribute(kernel, cudaFuncAttributeNonPortableClusterSizeAllowed, 1));
      const size_t bytes = min(entry[1].load(), kSliceBytes + (16 << 10));
      for (cluster = kLargestCluster; cluster > 1; cluster /= 2)
        if (Launch(queue, cluster, dim3(kClusterThreads), bytes, cluster).cluster_fits(kernel)) break;
    }
    entry[2] = cluster;
  }
  return {entry[0], entry[1], entry[2]};
}

// Threads for a block that has a whole row of up to this many bytes.
constexpr struct {
  int64_t bytes;
  int threads;
} kThreadsByRow[] = {{8 << 10, 32}, {16 << 10, 64}, {32 << 10, 128}, {kSliceBytes, 256}, {INT64_MAX, kMostRowThreads}};

template <class... Reducers>
int slot_bytes_of_passes(Tuple<Reducers...>, int warps) {
  return (Team::slot_bytes<Reducers>(warps) + ...);
}

template <class Op, Type T>
void launch_teams(const CallFor<Op>& call, const Op& op, Queue queue) {
  using C = Computed<T>;
  const RowLimits limits = row_limits<Op, T>(queue);
  const int64_t bytes = call.width * size_of(T);
  // Wide rows are split until their slices fit in shared memory, and a few rows until they fill the device.
  const int to_fit = power_of_two_from(ceil_div(bytes, kSliceBytes), 1, limits.cluster);
  const int to_fill =
      power_of_two_from(min(limits.processors / call.rows, bytes >> 14), 1, min(limits.cluster, kPortableCluster));
  TeamShape shape{max(to_fit, to_fill), moves_in_packs<T>(call), 0};

  const auto* entry = kThreadsByRow;
  while (bytes > entry->bytes) ++entry;
  const int threads = shape.blocks > 1                ? kClusterThreads
                      : call.rows < limits.processors ? power_of_two_from(bytes / 64, kWarp, kMostRowThreads)
                                                      : entry->threads;

  const int warps = shape.blocks * threads / kWarp;
  int64_t shared_bytes = slot_bytes_of_passes(Found<Op, C>{}, warps);
  const int64_t slice_bytes = ceil_div(bytes / 16, shape.blocks) * 16;
  const int64_t room =
      shape.blocks > 1 ? min<int64_t>(limits.shared_bytes, shared_bytes + kSliceBytes) : limits.shared_bytes;
  bool reads_once = false;  // as each step of a shard does
  if constexpr (kTakesShards<Op>) {
    const auto all = first_operands<Op>(call);
    reads_once = all.shared.present() || all.merged[0].present();
  }
  if (shape.packed && !reads_once && shared_bytes + slice_bytes <= room) {
    shape.cache_offset = int(shared_bytes / 16);
    shared_bytes += slice_bytes;
  }

  constexpr int64_t kRowsPerLaunch = INT32_MAX / kLargestCluster;
  for (int64_t first = 0; first < call.rows; first += kRowsPerLaunch)
    Launch(queue, min(kRowsPerLaunch, call.rows - first) * shape.blocks, dim3(threads), size_t(shared_bytes),
           shape.blocks)
        .run(row_kernel<Op, T>, call, op, shape, first);
}

// A thread takes a row by itself if the row is short, or if there are many and neighbouring rows lie side by side.
template <class Op, Type T>
void launch_rows(const CallFor<Op>& call, const Op& op, Queue queue) {
  constexpr int kThreads = 128;
  const Operand& data = call.operand[0];
  const bool side_by_side = data.stride[call.rank - 1] == size_of(data.type) && data.step != size_of(data.type);
  if (call.width > 32 && !(side_by_side && call.rows >= 4 * call.width)) return launch_teams<Op, T>(call, op, queue);
  Launch(queue, ceil_div(call.rows, kThreads), dim3(kThreads))
      .run(row_kernel<Op, T>, call, op, TeamShape{}, int64_t(0));
}

}  // namespace pkc::PKC_TARGET
