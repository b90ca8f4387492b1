// The C interface of libpkc_cuda.so. Each function that returns an int gives 0 or a CUDA error code.
#pragma once
#include "core/call.h"

extern "C" {

struct PkcCudaInfo {
  int driver, runtime;  // the newest CUDA that the driver supports, and the one that pkc was built with
  int major, minor;     // of the device, like its name
  char name[256];
};

// A row kernel's launch shape.
struct PkcTeams {
  int threads, blocks;  // of a block, and of a team: powers of two
  bool stay;            // whether only as many teams start as can run at once, and each takes row after row
  int most_teams;       // that stay, if it is not 0: so a test can give each many rows
};

struct PkcCuda {
  // Loads a kernel on this device, or on the current one for -1. On an error, `info` has what was found before it.
  int (*probe)(int device, PkcCudaInfo* info);
  const char* (*error_name)(int code);
  const char* (*error_text)(int code);

  // The scratch memory that `run` needs in call->workspace.
  int64_t (*workspace_bytes)(const pkc::Call* call);
  // Queues the call on the stream, and neither allocates nor synchronises. Device -1 is the current one.
  int (*run)(const pkc::Call* call, int device, void* stream);
  // For arrays in host memory: copies them to the current device, runs, and copies the results back.
  int (*run_from_host)(const pkc::Call* call);
  // Returns when the stream has finished all that it was given, or at once if it is being captured.
  int (*wait)(int device, void* stream);

  // For tuning: gives every row this shape, until it is given 0 threads.
  void (*force_teams)(PkcTeams);
};

__attribute__((visibility("default"))) const PkcCuda* pkc_cuda();
}
