#include "cuda/runtime/interface.h"

#include <dlfcn.h>

#include <new>

#include "core/environment.h"
#include "cuda/io/staging.h"
#include "cuda/runtime/launch.h"
#include "op_list.h"
#include "shapes/column.h"
#include "shapes/total.h"

namespace pkc::PKC_TARGET {

#define PKC_DECLARE(name) void launch##name(const Call&, Queue);
PKC_OPS(PKC_DECLARE)
void launch_copy(const Call&, Queue);

namespace {

// Switches device only if it must, and then restores the thread's context through the driver. Restoring it with
// cudaSetDevice would create a context on device 0 for a thread that had none.
class OnDevice {
 public:
  explicit OnDevice(int device) {
    int current;
    check(cudaGetDevice(&current));
    if (current == device) return;
    static void* const driver = dlopen("libcuda.so.1", RTLD_NOW);  // which the call above has loaded
    const auto get_context = reinterpret_cast<int (*)(void**)>(dlsym(driver, "cuCtxGetCurrent"));
    check(cudaError_t(get_context(&context_)));
    check(cudaSetDevice(device));
    set_context_ = reinterpret_cast<int (*)(void*)>(dlsym(driver, "cuCtxSetCurrent"));
  }
  ~OnDevice() {
    if (set_context_) set_context_(context_);
  }
  OnDevice(const OnDevice&) = delete;

 private:
  void* context_ = nullptr;
  int (*set_context_)(void*) = nullptr;
};

int error_code_of(auto work) {
  try {
    work();
    return cudaSuccess;
  } catch (const Failure& failure) {
    return failure.code;
  } catch (const std::bad_alloc&) {
    return cudaErrorMemoryAllocation;
  }
}

int probe(PkcCudaInfo* info) {
  return error_code_of([&] {
    *info = {};
    check(cudaRuntimeGetVersion(&info->runtime));
    check(cudaDriverGetVersion(&info->driver));
    check(cudaGetDeviceCount(&info->devices));
    int device;
    cudaDeviceProp properties;
    check(cudaGetDevice(&device));
    check(cudaGetDeviceProperties(&properties, device));
    info->major = properties.major;
    info->minor = properties.minor;
    std::memcpy(info->name, properties.name, sizeof info->name);
  });
}

int64_t workspace_bytes(const Call* call) {
  const int64_t chunks = ceil_div(call->rows * call->width, kTotalChunk);
  switch (call->declared->shape) {
    case Shape::Column: return ceil_div(call->rows, kStripRows) * call->width * (call->in_double ? 8 : 4);
    case Shape::Total: return chunks > 1 ? chunks * int64_t(sizeof(WideSum)) : 0;
    default: return 0;
  }
}

void launch(const Call& call, Queue queue) {
  const DefaultFloatingPoint environment;  // ops round their options on the host
#define PKC_ADDRESS(name) launch##name,
  static constexpr void (*kLaunchers[])(const Call&, Queue) = {PKC_OPS(PKC_ADDRESS)};
  (call.op == kCopy ? launch_copy : kLaunchers[call.op])(call, queue);
}

int run(const Call* call, int device, void* stream) {
  return error_code_of([&] {
    const OnDevice guard(device);
    launch(*call, {static_cast<cudaStream_t>(stream), device});
  });
}

int run_from_host(const Call* host) {
  return error_code_of([&] {
    Call call = *host;
    std::vector<Staged> inputs, outputs;
    for (int slot = 0; slot < call.declared->operands; ++slot) {
      if (!call.has(slot)) continue;
      const bool written = is_written(call.declared->role[slot]);
      const Staged& staged = (written ? outputs : inputs).emplace_back(*host, slot);
      if (!written) staged.transfer(cudaMemcpyHostToDevice);
      call.operand[slot] = staged.on_device();
    }
    const DeviceMemory workspace = allocate(workspace_bytes(&call));
    call.workspace = static_cast<char*>(workspace.get());
    Queue queue{};
    check(cudaGetDevice(&queue.device));
    launch(call, queue);
    for (const Staged& staged : outputs) staged.transfer(cudaMemcpyDeviceToHost);
  });
}

int record_event(int device, void* stream, void** event) {
  return error_code_of([&] {
    const OnDevice guard(device);
    check(cudaEventCreateWithFlags(reinterpret_cast<cudaEvent_t*>(event), cudaEventDisableTiming));
    check(cudaEventRecord(static_cast<cudaEvent_t>(*event), static_cast<cudaStream_t>(stream)));
  });
}

int wait_for_event(int device, void* stream, void* event) {
  return error_code_of([&] {
    const OnDevice guard(device);
    check(cudaStreamWaitEvent(static_cast<cudaStream_t>(stream), static_cast<cudaEvent_t>(event), 0));
  });
}

}  // namespace
}  // namespace pkc::PKC_TARGET

const PkcCuda* pkc_cuda() {
  using namespace pkc::PKC_TARGET;
  static const PkcCuda table{
      probe,
      [](int code) { return cudaGetErrorName(cudaError_t(code)); },
      [](int code) { return cudaGetErrorString(cudaError_t(code)); },
      workspace_bytes,
      run,
      run_from_host,
      record_event,
      wait_for_event,
      [](void* event) { return cudaEventQuery(static_cast<cudaEvent_t>(event)) != cudaErrorNotReady; },
      [](void* event) { cudaEventDestroy(static_cast<cudaEvent_t>(event)); },
  };
  return &table;
}
