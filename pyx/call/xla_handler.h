// The functions that XLA calls to run a recorded program, with no Python and no GIL.
//
// The structs are the leading fields of those in XLA's C interface for foreign functions, whose layout is stable. Its
// header comes only with jaxlib, which is too large for every build to fetch. tests/test_jax.py compares the two.
#pragma once
#include <new>

#include "call/program.h"
#include "cpu/runtime/pages.h"
#include "cuda/runtime/interface.h"

namespace pkc::xla {

struct Extension;
struct Head {
  size_t size;
  Extension* extension;
};
struct Version {
  Head head;
  int major, minor;
};
struct Metadata {
  size_t size;
  Version version;
  uint32_t traits;
};
struct Extension {
  size_t size;
  int kind;
  Extension* next;
  Metadata* metadata;  // if that is its kind
};
struct Buffer {
  Head head;
  int type;
  char* data;
  int64_t rank, *shape;
};
struct Buffers {
  Head head;
  int64_t count;
  int* kinds;
  Buffer** of;
};
struct Words {
  int type;
  size_t count;
  const int64_t* data;
};
struct Attributes {
  Head head;
  int64_t count;
  int* kinds;
  void* names;
  Words** of;
};
struct NewError {
  Head head;
  const char* message;
  int code;
};
struct StreamQuery {
  Head head;
  void *context, *stream;
};
struct Api {
  Head head;
  Version version;
  void* internal;
  void* (*new_error)(NewError*);
  void* unused[3];
  void* (*get_stream)(StreamQuery*);
};
struct Frame {
  Head head;
  const Api* api;
  void* context;
  int stage;
  Buffers arguments, results;
  Attributes attributes;  // the program alone
};

constexpr int kMetadataKind = 1;
constexpr int kOutOfMemory = 8, kFailedPrecondition = 9, kInternal = 13;

inline const PkcCuda* cuda_library = nullptr;  // once a program has been recorded for a GPU

// Before it runs a handler, XLA asks which version of the interface that follows.
inline bool answers_query(const Frame& frame) {
  const Extension* query = frame.head.extension;
  if (!query || query->kind != kMetadataKind) return false;
  query->metadata->version = {{sizeof(Version), nullptr}, 0, 1};
  query->metadata->traits = 0;
  return true;
}

inline void* failure(const Frame& frame, int code, const char* message) {
  NewError error{{sizeof(NewError), nullptr}, message, code};
  return frame.api->new_error(&error);
}

// The program numbers the arguments, and then the results.
inline void run_program(const Frame& frame, auto run) {
  const Words& words = *frame.attributes.of[0];
  const auto buffer = [&](int64_t number) {
    const int64_t result = number - frame.arguments.count;
    return (result < 0 ? frame.arguments.of[number] : frame.results.of[result])->data;
  };
  replay({words.data, words.count}, buffer, run);
}

// XLA allocates each result anew, and its faults would take longer than a kernel does.
inline void expect_large_output(Call& call) {
  if (call.declared->outputs == 0 || call.declared->shape >= Shape::Attention) return;  // whose sizes are not its own
  const Operand& out = call.operand[call.declared->inputs];
  if (out.data) cpu::expect_large_array(out.data, call.rows * call.width * size_of(out.type));
}

inline void* run_on_host(Frame* frame) {
  if (answers_query(*frame)) return nullptr;
  try {
    run_program(*frame, [](Call& call) {
      expect_large_output(call);
      cpu::run(cpu::widest_backend(), call, nullptr);
    });
    return nullptr;
  } catch (const std::bad_alloc&) {
    return failure(*frame, kOutOfMemory, "pkc could not allocate its scratch memory");
  }
}

inline void* run_on_gpu(Frame* frame) {
  if (answers_query(*frame)) return nullptr;
  if (!cuda_library) return failure(*frame, kFailedPrecondition, "pkc.jax has no CUDA backend here: see `pkc info`");
  StreamQuery query{{sizeof(StreamQuery), nullptr}, frame->context, nullptr};
  if (void* error = frame->api->get_stream(&query)) return error;
  int code = 0;
  run_program(*frame, [&](const Call& call) {
    if (code == 0) code = cuda_library->run(&call, -1, query.stream);
  });
  return code ? failure(*frame, kInternal, cuda_library->error_text(code)) : nullptr;
}

}  // namespace pkc::xla
