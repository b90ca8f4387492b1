// A stand-in for the part of CUDA that pkc uses, so that the real kernels compile for the host and run under
// sanitizers. The runtime's declarations, and the 16-bit types with their intrinsics, are the toolkit's own.
#pragma once
#include <cuda_runtime_api.h>

#include <cstdint>
#include <cstdlib>
#include <functional>

#undef __shared__
#undef __grid_constant__
#undef __launch_bounds__
#define __shared__
#define __grid_constant__
#define __launch_bounds__(...)
// Turns `extern __shared__ uint4 pkc_shared_memory[]` into a pointer that follows the running block.
#define pkc_shared_memory (*running_shared_memory)

extern dim3 threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads();
bool __syncthreads_or(bool vote);
void __syncwarp();
inline void __cluster_barrier_arrive() {}  // a fiber arrives as it waits, which pkc does at once
void __cluster_barrier_wait();
void* __cluster_map_shared_rank(void* shared, unsigned rank);
uint32_t __shfl_xor_sync(unsigned mask, uint32_t value, int distance);
uint32_t __reduce_add_sync(unsigned mask, uint32_t value);
inline void __stcs(uint4* to, uint4 value) { *to = value; }
// Threads are fibers, which switch only at a barrier.
inline uint32_t atomicAdd(uint32_t* to, uint32_t value) { return (*to += value) - value; }
inline int __clz(int value) { return __builtin_clz(unsigned(value)); }

namespace host_cuda {
cudaError_t launch(const cudaLaunchConfig_t&, const void* kernel, const std::function<void()>& thread);
void run_grid(const cudaLaunchConfig_t&, unsigned cluster, const std::function<void()>& thread);
}  // namespace host_cuda

template <class... Parameters, class... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t* config, void (*kernel)(Parameters...),
                               const Arguments&... arguments) {
  static_assert((sizeof(Parameters) + ...) <= 4096, "more than a kernel's parameters may take");
  return host_cuda::launch(*config, reinterpret_cast<const void*>(kernel), [&] { kernel(arguments...); });
}
