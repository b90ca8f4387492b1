#include "cuda/runtime/interface.h"

#include <dlfcn.h>

#include <new>

#include "core/environment.h"
#include "cuda/io/staging.h"
#include "cuda/runtime/launch.h"
#include "shapes/map.h"
#include "shapes/total.h"

namespace pkc::PKC_TARGET {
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

template <class Work>
int error_code_of(Work work) {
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
    info->major = properties.major, info->minor = properties.minor;
    std::memcpy(info->name, properties.name, sizeof info->name);
  });
}

int64_t workspace_bytes(const Call* call) {
  const int64_t chunks = ceil_div(call->rows * call->width, kTotalChunk);
#define PKC_CASE(name) case Op::name:
  switch (call->op) {
    PKC_COLUMN_OPS(PKC_CASE) return ceil_div(call->rows, kStripRows) * call->width * (call->in_double ? 8 : 4);
    PKC_TOTAL_OPS(PKC_CASE) return chunks > 1 ? chunks * int64_t(sizeof(WideSum)) : 0;
    default: return 0;
  }
}

void launch(const Call& call, Queue queue) {
  const DefaultFloatingPoint environment;  // ops round their options on the host
  if (!launch_elementwise(call, queue) && !launch_row_op(call, queue)) throw Failure{cudaErrorInvalidValue};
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
    const auto stage = [&](const Operand& operand, bool written) {
      const Staged& staged = (written ? outputs : inputs).emplace_back(*host, operand);
      if (!written) staged.transfer(cudaMemcpyHostToDevice);
      return staged.on_device();
    };
    for (int slot = 0; slot < kSlotCount; ++slot)
      if (call.has(slot)) call.operand[slot] = stage(host->operand[slot], call.written >> slot & 1);
    Options& options = call.options;
    if (options.weights) {
      const Operand weights = stage(
          {const_cast<char*>(options.weights), options.weights_type, options.classes, options.weights_step, {}}, false);
      options.weights = weights.data, options.weights_step = weights.step;
    }
    const DeviceMemory workspace = allocate(workspace_bytes(&call));
    options.workspace = static_cast<char*>(workspace.get());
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
