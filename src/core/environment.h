// Another library may have set flush-to-zero or a rounding mode. This sets the defaults for a scope, then restores it.
#pragma once
#include <cfenv>
#include <cstdint>

namespace pkc {

class DefaultFloatingPoint {
 public:
  DefaultFloatingPoint() : saved_(get()) {
    if (differs()) set(kDefault);
  }
  ~DefaultFloatingPoint() {
    if (differs()) set(saved_);
  }
  DefaultFloatingPoint(const DefaultFloatingPoint&) = delete;

  static bool is_set() { return is_default(get()); }

 private:
#if defined(__x86_64__)
  using Word = uint32_t;
  static constexpr Word kDefault = 0x1f80, kStatusFlags = 0x3f;
  static Word get() {
    Word word;
    asm volatile("stmxcsr %0" : "=m"(word));
    return word;
  }
  static void set(Word word) { asm volatile("ldmxcsr %0" : : "m"(word) : "memory"); }
#elif defined(__aarch64__)
  using Word = uint64_t;
  static constexpr Word kDefault = 0, kStatusFlags = 0;
  static Word get() {
    Word word;
    asm volatile("mrs %0, fpcr" : "=r"(word));
    return word;
  }
  static void set(Word word) { asm volatile("msr fpcr, %0" : : "r"(word) : "memory"); }
#else
  // Standard C reaches the rounding mode alone.
  using Word = int;
  static constexpr Word kDefault = FE_TONEAREST, kStatusFlags = 0;
  static Word get() { return std::fegetround(); }
  static void set(Word word) { std::fesetround(word); }
#endif

  static bool is_default(Word word) { return (word & ~kStatusFlags) == kDefault; }
  bool differs() const { return !is_default(saved_); }

  Word saved_;
};

}  // namespace pkc
