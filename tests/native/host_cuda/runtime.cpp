// Two imagined devices, with the launch limits of real ones: device 0 is sm_90, with clusters, and device 1 is sm_75.
#include <cuda_runtime.h>

#include <cstring>
#include <map>

struct Event {};

namespace {

constexpr struct {
  int architecture, processors, shared_bytes;
} kDevices[] = {{90, 132, 227 << 10}, {75, 40, 64 << 10}};

int current_device = 0;
struct Attributes {
  int shared_bytes = 48 << 10, large_clusters = 0;
};
std::map<std::pair<const void*, int>, Attributes> attributes;

unsigned cluster_of(const cudaLaunchConfig_t& config) { return config.numAttrs ? config.attrs->val.clusterDim.x : 1; }

}  // namespace

// What the tests look at, and the two driver calls that pkc makes.
extern "C" {
#pragma GCC visibility push(default)
struct {
  int64_t launches, device, stream, largest_cluster, allocations, events, waiting_stream, next_error;
} host_cuda_record;
int cuCtxGetCurrent(void** context) { return *context = reinterpret_cast<void*>(intptr_t(current_device)), 0; }
int cuCtxSetCurrent(void* context) { return current_device = int(reinterpret_cast<intptr_t>(context)), 0; }
#pragma GCC visibility pop
}

int host_cuda::architecture() { return kDevices[current_device].architecture; }

cudaError_t host_cuda::set_attribute(const void* kernel, cudaFuncAttribute which, int value) {
  Attributes& set = attributes[{kernel, current_device}];
  (which == cudaFuncAttributeMaxDynamicSharedMemorySize ? set.shared_bytes : set.large_clusters) = value;
  return set.shared_bytes <= kDevices[current_device].shared_bytes ? cudaSuccess : cudaErrorInvalidValue;
}

cudaError_t host_cuda::check_launch(const cudaLaunchConfig_t& config, const void* kernel) {
  const Attributes& set = attributes[{kernel, current_device}];
  const unsigned threads = config.blockDim.x * config.blockDim.y;
  const unsigned cluster = cluster_of(config);
  const unsigned largest_cluster = architecture() < 90 ? 1 : set.large_clusters ? 16 : 8;
  const bool valid = threads && threads <= 1024 && config.gridDim.x &&
                     config.dynamicSmemBytes <= size_t(set.shared_bytes) && cluster <= largest_cluster &&
                     config.gridDim.x % cluster == 0;
  return valid ? cudaSuccess : cudaErrorInvalidConfiguration;
}

cudaError_t host_cuda::launch(const cudaLaunchConfig_t& config, const void* kernel,
                              const std::function<void()>& thread) {
  auto& record = host_cuda_record;
  if (const auto error = cudaError_t(record.next_error)) return record.next_error = 0, error;
  if (const auto error = check_launch(config, kernel)) return error;
  ++record.launches, record.device = current_device, record.stream = reinterpret_cast<intptr_t>(config.stream);
  if (cluster_of(config) > record.largest_cluster) record.largest_cluster = cluster_of(config);
  run_grid(config, cluster_of(config), thread);
  return cudaSuccess;
}

const char* cudaGetErrorName(cudaError_t code) {
  return code == cudaErrorMemoryAllocation ? "cudaErrorMemoryAllocation" : "cudaErrorOther";
}
const char* cudaGetErrorString(cudaError_t) { return "an error from the stand-in"; }
cudaError_t cudaRuntimeGetVersion(int* version) { return *version = 13000, cudaSuccess; }
cudaError_t cudaDriverGetVersion(int* version) { return *version = 13000, cudaSuccess; }
cudaError_t cudaGetDeviceCount(int* count) { return *count = 2, cudaSuccess; }
cudaError_t cudaGetDevice(int* device) { return *device = current_device, cudaSuccess; }
cudaError_t cudaSetDevice(int device) {
  return device > 1 ? cudaErrorInvalidDevice : (current_device = device, cudaSuccess);
}
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  return *properties = {"host stand-in", 9, 0}, cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr which, int device) {
  const auto& facts = kDevices[device];
  *value = which == cudaDevAttrMultiProcessorCount ? facts.processors
           : which == cudaDevAttrClusterLaunch     ? facts.architecture >= 90
                                                   : facts.shared_bytes;
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** memory, size_t bytes) {
  ++host_cuda_record.allocations;
  if (posix_memalign(memory, 256, bytes)) return cudaErrorMemoryAllocation;
  return std::memset(*memory, 0x7f, bytes), cudaSuccess;
}
cudaError_t cudaFree(void* memory) { return free(memory), cudaSuccess; }
cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind) {
  return std::memcpy(to, from, bytes), cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  return ++host_cuda_record.events, *event = new Event, cudaSuccess;
}
cudaError_t cudaEventRecord(cudaEvent_t, cudaStream_t) { return cudaSuccess; }
cudaError_t cudaEventQuery(cudaEvent_t) { return cudaSuccess; }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return --host_cuda_record.events, delete event, cudaSuccess; }
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t, unsigned) {
  return host_cuda_record.waiting_stream = reinterpret_cast<intptr_t>(stream), cudaSuccess;
}
