// The C interface of libpkc_cuda.so. Each function that returns an int gives 0 or a CUDA error code.
#pragma once
#include "core/call.h"

extern "C" {

struct PkcCudaInfo {
  int devices, driver, runtime;
  int major, minor;  // of the current device, like its name
  char name[256];
};

struct PkcCuda {
  int (*probe)(PkcCudaInfo*);
  const char* (*error_name)(int code);
  const char* (*error_text)(int code);

  // The scratch memory that `run` needs in call->workspace.
  int64_t (*workspace_bytes)(const pkc::Call* call);
  // Queues the call on the stream, and neither allocates nor synchronises.
  int (*run)(const pkc::Call* call, int device, void* stream);
  // For arrays in host memory: copies them to the current device, runs, and copies the results back.
  int (*run_from_host)(const pkc::Call* call);

  // For frameworks that name no current stream. An event marks all that a stream has been given so far.
  int (*record_event)(int device, void* stream, void** event);
  int (*wait_for_event)(int device, void* stream, void* event);
  bool (*event_passed)(void* event);
  void (*destroy_event)(void* event);
};

__attribute__((visibility("default"))) const PkcCuda* pkc_cuda();
}
