// Picks the kernel for a call. Built for the baseline processor, like the loops that have no use for lanes.
#include "cpu/runtime/dispatch.h"

#include <initializer_list>

#include "core/environment.h"
#include "cpu/llm/calls.h"
#include "cpu/loops/copy.h"
#include "cpu/loops/indices.h"
#include "cpu/runtime/exact.h"
#include "cpu/runtime/interrupt.h"
#include "cpu/runtime/top_indices.h"
#include "op_list.h"

namespace pkc {

// All that is built once for each lane type, each in its own namespace.
struct Target {
  void (*fast_copy)(char*, const char*, int64_t, int, bool);
  void (*fast_read)(const char*, int64_t, int);
  void (*multiply_adds)(int64_t);
  const cpu::Kernel* const* kernels;
  void (*paged_attention)(const Call&), (*panel_product)(const Call&);  // only for floats
};
#define PKC_DECLARE(name) extern const cpu::Kernel k##name;
#define PKC_ADDRESS(name) &k##name,
#define PKC_KERNELS(target, ...)                                                    \
  namespace target {                                                                \
  void fast_copy(char*, const char*, int64_t, int, bool);                           \
  void fast_read(const char*, int64_t, int);                                        \
  void multiply_adds(int64_t);                                                      \
  void run_paged_attention(const Call&);                                            \
  void run_panel_product(const Call&);                                              \
  PKC_OPS(PKC_DECLARE)                                                              \
  const cpu::Kernel* const kKernels[] = {PKC_OPS(PKC_ADDRESS)};                     \
  const Target kTarget{fast_copy, fast_read, multiply_adds, kKernels, __VA_ARGS__}; \
  }
#define PKC_FLOAT_KERNELS(target) PKC_KERNELS(target, run_paged_attention, run_panel_product)
PKC_FLOAT_KERNELS(plain_float)
PKC_KERNELS(plain_double)
#if defined(__x86_64__)
PKC_FLOAT_KERNELS(fma_float)
PKC_KERNELS(fma_double)
PKC_FLOAT_KERNELS(avx2_float)
PKC_KERNELS(avx2_double)
#elif defined(__aarch64__)
PKC_FLOAT_KERNELS(neon_float)
PKC_KERNELS(neon_double)
#endif
#ifdef PKC_AVX512
PKC_FLOAT_KERNELS(avx512_float)
#endif

namespace cpu {
namespace {
using namespace PKC_TARGET;

const Target& target_for([[maybe_unused]] Backend backend, bool in_double) {
#ifdef PKC_AVX512
  // Every processor with AVX-512 has AVX2, whose doubles serve both.
  if (backend == Backend::Avx512) return in_double ? avx2_double::kTarget : avx512_float::kTarget;
#endif
#if defined(__x86_64__)
  if (backend == Backend::Avx2) return in_double ? avx2_double::kTarget : avx2_float::kTarget;
  if (__builtin_cpu_supports("fma")) return in_double ? fma_double::kTarget : fma_float::kTarget;
#elif defined(__aarch64__)
  if (backend == Backend::Neon) return in_double ? neon_double::kTarget : neon_float::kTarget;
#endif
  return in_double ? plain_double::kTarget : plain_float::kTarget;
}

// False if the work was stopped. A call that cannot be stopped pays for no clock.
bool watched(ShouldStop should_stop, auto work) {
  if (!should_stop) {
    work();
    return true;
  }
  Watch watch(should_stop);
  const Watch::Scope scope(&watch);
  try {
    work();
    return true;
  } catch (const Interrupted&) {
    return false;
  }
}

}  // namespace

const Declaration* declaration_of(int op) {
  static constexpr Declaration kOfCopy{Shape::Map, 2, 1, 1, {Role::Input, Role::Output}};
  static_assert(kCopy == -1 && kExact == -2 && kPagedAttention == -3 && kPanelProduct == -4 && kProjection == -5 &&
                kTopIndices == -6);
  static constexpr const Declaration* kOfOwn[] = {&kOfCopy,         &kOfExact,      &kOfPagedAttention,
                                                  &kOfPanelProduct, &kOfProjection, &kOfTopIndices};
  return op < 0 ? kOfOwn[-op - 1] : plain_float::kKernels[op]->declared;
}

const char* missing_feature(Backend backend) {
  if (backend == Backend::Scalar) return nullptr;
#ifdef __aarch64__
  if (backend == Backend::Neon) return nullptr;  // every aarch64 processor has it
#endif
  if (backend == Backend::Neon) return "this processor is not aarch64";
#ifdef __x86_64__
#define PKC_REQUIRE(feature) \
  if (!__builtin_cpu_supports(feature)) return "this processor lacks " feature
  PKC_REQUIRE("avx2");
  PKC_REQUIRE("fma");
#if defined(__clang__) && __clang_major__ < 19  // which cannot ask about F16C
  unsigned leaf[4];
  asm("cpuid" : "=a"(leaf[0]), "=b"(leaf[1]), "=c"(leaf[2]), "=d"(leaf[3]) : "a"(1), "c"(0));
  if (!(leaf[2] >> 29 & 1)) return "this processor lacks f16c";
#else
  PKC_REQUIRE("f16c");
#endif
  if (backend == Backend::Avx2) return nullptr;
  PKC_REQUIRE("avx512f");
  PKC_REQUIRE("avx512dq");
  PKC_REQUIRE("avx512bw");
  PKC_REQUIRE("avx512vl");
#ifndef PKC_AVX512
  return "pkc was built with PKC_AVX512=OFF";
#endif
  return nullptr;
#else
  return "this processor is not x86-64";
#endif
}

Backend widest_backend() {
  for (Backend backend : {Backend::Neon, Backend::Avx512, Backend::Avx2})
    if (!missing_feature(backend)) return backend;
  return Backend::Scalar;
}

bool run(Backend backend, const Call& call, ShouldStop should_stop) {
  const DefaultFloatingPoint environment;
  const Target& target = target_for(backend, call.in_double && call.op != kCopy);
  if (call.op >= 0) return watched(should_stop, [&] { target.kernels[call.op]->run(call); });
  const bool stores_past_cache = backend == Backend::Avx2 || backend == Backend::Avx512;
  return watched(should_stop, [&] {
    switch (call.op) {
      case kCopy: return run_copy(call, stores_past_cache ? target.fast_copy : nullptr);
      case kExact: return run_exact(call);
      case kPagedAttention: return target.paged_attention(call);
      case kPanelProduct: return target.panel_product(call);
      case kProjection: return run_projection(backend, call);
      case kTopIndices: return run_top_indices(call);
    }
  });
}

bool check_indices(const Call& call, ShouldStop should_stop, IndexCheck& check) {
  return watched(should_stop, [&] { check = checked_indices(call, check.end, check.ignored); });
}

void fast_copy(char* to, const char* from, int64_t bytes, int streams, bool past_cache) {
  target_for(widest_backend(), false).fast_copy(to, from, bytes, streams, past_cache);
}

void fast_read(const char* from, int64_t bytes, int streams) {
  target_for(widest_backend(), false).fast_read(from, bytes, streams);
}

void multiply_adds(int64_t count) { target_for(widest_backend(), false).multiply_adds(count); }

double read_number(const char* at, Type type) {
  const DefaultFloatingPoint environment;
  return read_other<double>(at, type);
}

bool stays_finite(double value, bool in_double) {
  return in_double ? is_finite(value) : PKC_TARGET::abs(value) <= 0x1.fffffep127;
}

bool stays_positive(double value, bool in_double) { return value > (in_double ? 0 : 0x1p-150); }

}  // namespace cpu
}  // namespace pkc
