// What the launchers share: errors, the device's properties, and the launch itself.
#pragma once
#include <cuda_runtime.h>

#include "core/call.h"

// All shared memory is dynamic, and each kernel lays it out itself.
extern __shared__ uint4 pkc_shared_memory[];

namespace pkc::PKC_TARGET {

// Caught at the C interface.
struct Failure {
  cudaError_t code;
};
inline void check(cudaError_t code) {
  if (code != cudaSuccess) throw Failure{code};
}

constexpr int kWarp = 32;

struct Queue {
  cudaStream_t stream;
  int device;

  int property(cudaDeviceAttr which) const {
    int value;
    check(cudaDeviceGetAttribute(&value, which, device));
    return value;
  }
};

class Launch {
 public:
  Launch(Queue queue, int64_t blocks, dim3 threads, size_t shared_bytes = 0, int cluster = 1) : config_{} {
    if (blocks > INT32_MAX) throw Failure{cudaErrorInvalidConfiguration};
    config_.gridDim = dim3(unsigned(blocks)), config_.blockDim = threads;
    config_.dynamicSmemBytes = shared_bytes, config_.stream = queue.stream;
    cluster_.id = cudaLaunchAttributeClusterDimension;
    cluster_.val.clusterDim.x = unsigned(cluster), cluster_.val.clusterDim.y = cluster_.val.clusterDim.z = 1;
    config_.attrs = &cluster_, config_.numAttrs = cluster > 1;
  }
  Launch(const Launch&) = delete;

  template <class... Parameters, class... Arguments>
  void run(void (*kernel)(Parameters...), const Arguments&... arguments) const {
    check(cudaLaunchKernelEx(&config_, kernel, arguments...));
  }

  template <class Kernel>
  bool cluster_fits(Kernel kernel) const {
    int clusters = 0;
    return cudaOccupancyMaxActiveClusters(&clusters, kernel, &config_) == cudaSuccess && clusters > 0;
  }

 private:
  cudaLaunchConfig_t config_;
  cudaLaunchAttribute cluster_;
};

inline int power_of_two_from(int64_t count, int least, int most) {
  while (least < count && least < most) least *= 2;
  return least;
}

// Each returns false for an op of another shape.
bool launch_elementwise(const Call& call, Queue queue);
bool launch_row_op(const Call& call, Queue queue);

}  // namespace pkc::PKC_TARGET
