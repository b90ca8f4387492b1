#include "cuda/runtime/interface.h"

#include <dlfcn.h>

#include <new>

#include "core/environment.h"
#include "cuda/io/staging.h"
#include "cuda/runtime/recurrence_plan.h"
#include "cuda/runtime/row_plan.h"
#include "op_list.h"
#include "shapes/column.h"
#include "shapes/quantized_product.h"
#include "shapes/total.h"

namespace pkc::PKC_TARGET {

#define PKC_DECLARE(name) void launch##name(const Call&, Queue);
PKC_OPS(PKC_DECLARE)
void launch_copy(const Call&, Queue);
void load_copy_kernel();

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

int probe(int device, PkcCudaInfo* info) {
  return error_code_of([&] {
    *info = {.runtime = CUDART_VERSION};
    check(cudaDriverGetVersion(&info->driver));
    if (device < 0) check(cudaGetDevice(&device));
    cudaDeviceProp properties;
    check(cudaGetDeviceProperties(&properties, device));
    info->major = properties.major;
    info->minor = properties.minor;
    std::memcpy(info->name, properties.name, sizeof info->name);
    // Only this shows whether the build has code that this device and driver can run.
    const OnDevice guard(device);
    load_copy_kernel();
  });
}

int64_t workspace_bytes(const Call* call) {
  const int64_t chunks = ceil_div(call->rows * call->width, kTotalChunk);
  switch (call->declared->shape) {
    case Shape::Column: return ceil_div(call->rows, kStripRows) * call->width * (call->in_double ? 8 : 4);
    case Shape::Total: return chunks > 1 ? chunks * int64_t(sizeof(WideSum)) : 0;
    case Shape::Attention: return call->has(3) ? 3 * call->rows * (call->in_double ? 8 : 4) : 0;  // with dy
    case Shape::Recurrence: return RecurrencePlan(*call, *static_cast<const DecayAxes*>(call->params)).workspace_bytes;
    case Shape::QuantizedProduct:
      return call->rows * (call->operand[0].length / kGroup) * int64_t(sizeof(RoundedGroup));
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
    if (device < 0) check(cudaGetDevice(&device));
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

int wait_for_stream(int device, void* stream) {
  return error_code_of([&] {
    const OnDevice guard(device);
    cudaStreamCaptureStatus capture;
    check(cudaStreamIsCapturing(static_cast<cudaStream_t>(stream), &capture));
    if (capture == cudaStreamCaptureStatusNone) check(cudaStreamSynchronize(static_cast<cudaStream_t>(stream)));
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
      wait_for_stream,
      force_teams,
  };
  return &table;
}
