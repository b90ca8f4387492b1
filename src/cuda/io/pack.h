// A pack is the elements of one 16-byte access to the data. Other operands move the same number of elements.
#pragma once
#include "cuda/runtime/launch.h"

namespace pkc::PKC_TARGET {

// float64 has no speed target, and moves one element at a time.
template <Type T>
constexpr bool kPacks = T != Type::Float64;
template <Type T>
constexpr int kPackCount = 16 / size_of(T);
template <Type T>
using Computed = std::conditional_t<T == Type::Float64, double, float>;

// Calls use(tag) with the type that a kernel is compiled for. Data of any other type moves one element at a time.
void with_kernel_type(const Call& call, auto use) {
  const Type type = call.operand[0].type;
  if (call.in_double)
    use(std::integral_constant<Type, Type::Float64>{});
  else if (type == Type::BFloat16)
    use(std::integral_constant<Type, Type::BFloat16>{});
  else if (type == Type::Float16)
    use(std::integral_constant<Type, Type::Float16>{});
  else
    use(std::integral_constant<Type, Type::Float32>{});
}

template <Type T, int N>
struct alignas(N* size_of(T) < 16 ? N * size_of(T) : 16) Stored {
  static constexpr int kSize = size_of(T), kInWord = 4 / kSize;
  using Element = std::conditional_t<kSize == 4, uint32_t, std::conditional_t<kSize == 2, uint16_t, uint8_t>>;

  uint32_t word[N / kInWord];

  static PKC_IN_KERNEL Stored load(const char* at) {
    if (uintptr_t(at) % alignof(Stored) == 0) return *reinterpret_cast<const Stored*>(at);
    Stored stored{};
    PKC_UNROLL
    for (int k = 0; k < N; ++k)
      stored.word[k / kInWord] |= uint32_t(reinterpret_cast<const Element*>(at)[k]) << (k % kInWord * 8 * kSize);
    return stored;
  }

  PKC_IN_KERNEL void store(char* at) const {
    if (uintptr_t(at) % alignof(Stored) == 0) return void(*reinterpret_cast<Stored*>(at) = *this);
    PKC_UNROLL
    for (int k = 0; k < N; ++k) reinterpret_cast<Element*>(at)[k] = element(k);
  }

  PKC_IN_KERNEL void unpack(float (&values)[N]) const {
    PKC_UNROLL
    for (int k = 0; k < N; ++k) {
      if constexpr (T == Type::Float32)
        values[k] = from_bits(word[k]);
      else if constexpr (T == Type::BFloat16)
        values[k] = from_bits(k % 2 ? word[k / 2] & 0xffff0000 : word[k / 2] << 16);
      else if constexpr (T == Type::Float16)
        values[k] = from_float16(element(k));
      else
        values[k] = element(k) ? 1.f : 0.f;
    }
  }

  static PKC_IN_KERNEL Stored pack(const float (&values)[N]) {
    Stored stored{};
    PKC_UNROLL
    for (int k = 0; k < N; ++k) {
      uint32_t element;
      if constexpr (T == Type::Float32)
        element = bits(values[k]);
      else if constexpr (T == Type::Bool)
        element = values[k] != 0;
      else if (k % 2 == 0)
        element = two_halves(values[k], values[k + 1 - k % 2]);
      else
        continue;
      stored.word[k / kInWord] |= element << (k % kInWord * 8 * kSize);
    }
    return stored;
  }

 private:
  PKC_IN_KERNEL Element element(int k) const { return Element(word[k / kInWord] >> (k % kInWord * 8 * kSize)); }

  static PKC_IN_KERNEL uint32_t two_halves(float low, float high) {
#if __CUDA_ARCH__ >= 800
    uint32_t both;
    if constexpr (T == Type::BFloat16)
      asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
    else
      asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(both) : "f"(high), "f"(low));
    return both;
#else
    if constexpr (T == Type::BFloat16)
      return to_bfloat16(low) | uint32_t(to_bfloat16(high)) << 16;
    else
      return to_float16(low) | uint32_t(to_float16(high)) << 16;
#endif
  }
};

template <Type T>
using Pack = Stored<T, kPackCount<T>>;

// A row cut at the data's 16-byte boundaries: whole packs in the middle, and loose elements at both ends.
// Where the row cannot move in packs, all its elements are loose.
template <Type T>
struct Cut {
  int head;
  int64_t packs, loose;

  PKC_IN_KERNEL Cut(const char* start, int64_t width, bool packed) {
    head = packed ? int(min<int64_t>(width, int64_t(-uintptr_t(start) % 16 / size_of(T)))) : 0;
    packs = packed ? int64_t(uint64_t(width - head) / kPackCount<T>) : 0;
    loose = width - packs * kPackCount<T>;
  }

  PKC_IN_KERNEL int64_t column_of_pack(int64_t i) const { return head + i * kPackCount<T>; }
  PKC_IN_KERNEL int64_t column_of_loose(int64_t i) const { return i < head ? i : i + packs * kPackCount<T>; }
};

}  // namespace pkc::PKC_TARGET
