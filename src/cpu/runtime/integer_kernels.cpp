#include "cpu/runtime/integer_kernels.h"

#include <atomic>
#include <span>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__aarch64__)
#include <sys/auxv.h>
#endif

#define PKC_SET(backend, name, is_present) {backend, #name, is_present, name##_integers::kernels}
#define PKC_DECLARE(name)                      \
  namespace pkc::name##_integers {             \
    extern const cpu::IntegerKernel kernels[]; \
  }
#if defined(__x86_64__)
PKC_DECLARE(avx2)
PKC_DECLARE(avx_vnni)
PKC_DECLARE(avx512)
PKC_DECLARE(avx512_vnni)
#elif defined(__aarch64__)
PKC_DECLARE(neon)
PKC_DECLARE(dotprod)
PKC_DECLARE(i8mm)
#endif

namespace pkc::cpu {
namespace {

std::atomic<unsigned> left_out{0};

#if defined(__x86_64__)
// Older compilers' __builtin_cpu_supports does not know it.
bool has_avx_vnni() {
  unsigned a, b, c, d;
  return __get_cpuid_count(7, 0, &a, &b, &c, &d) && a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d) && a >> 4 & 1;
}
#elif defined(__APPLE__)
bool has(const char* feature, unsigned long, unsigned long) {
  int value = 0;
  size_t size = sizeof value;
  return sysctlbyname(feature, &value, &size, nullptr, 0) == 0 && value;
}
constexpr unsigned long AT_HWCAP = 0, AT_HWCAP2 = 0;
#elif defined(__aarch64__)
bool has(const char*, unsigned long word, unsigned long bit) { return getauxval(word) >> bit & 1; }
#endif

std::span<const IntegerKernels> all_sets() {
#if defined(__x86_64__)
  static const IntegerKernels sets[] = {
      PKC_SET("avx2", avx2, true),
      PKC_SET("avx2", avx_vnni, has_avx_vnni()),
      PKC_SET("avx512", avx512, true),
      PKC_SET("avx512", avx512_vnni, bool(__builtin_cpu_supports("avx512vnni"))),
  };
  return sets;
#elif defined(__aarch64__)
  static const bool has_dotprod = has("hw.optional.arm.FEAT_DotProd", AT_HWCAP, 20);
  static const IntegerKernels sets[] = {
      PKC_SET("neon", neon, true),
      PKC_SET("neon", dotprod, has_dotprod),
      PKC_SET("neon", i8mm, has_dotprod && has("hw.optional.arm.FEAT_I8MM", AT_HWCAP2, 13)),
  };
  return sets;
#else
  return {};
#endif
}

}  // namespace

const IntegerKernels* integer_kernels(int number) {
  return number < int(all_sets().size()) ? &all_sets()[number] : nullptr;
}

const IntegerKernel& integer_kernel(const char* backend, Quantized format) {
  const IntegerKernels* chosen = nullptr;
  unsigned unwanted = left_out.load(std::memory_order_relaxed);
  for (const IntegerKernels& set : all_sets()) {
    if (set.is_present && !(chosen && unwanted & 1) && strcmp(set.backend, backend) == 0) chosen = &set;
    unwanted >>= 1;
  }
  return chosen->by_format[int(format)];
}

void leave_out_integer_kernels(unsigned sets) { left_out = sets; }

}  // namespace pkc::cpu
