// A pack is the elements of one 16-byte access to the data. Other operands move the same number of elements.
#pragma once
#include "core/element.h"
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
template <class Use>
void with_kernel_type(const Call& call, Use use) {
  const Type type = call.operand[kData].type;
  if (call.in_double)
    use(std::integral_constant<Type, Type::Float64>{});
  else if (type == Type::BFloat16)
    use(std::integral_constant<Type, Type::BFloat16>{});
  else if (type == Type::Float16)
    use(std::integral_constant<Type, Type::Float16>{});
  else
    use(std::integral_constant<Type, Type::Float32>{});
}

// Packs need contiguous columns, in the data's type or float32, or boolean for a mask.
template <Type T>
bool moves_in_packs(const Call& call, int last_slot) {
  if (call.in_double || call.operand[kData].type != T) return false;
  for (int slot = kData; slot <= last_slot; ++slot) {
    const Operand& operand = call.operand[slot];
    const bool mask = operand.type == Type::Bool && (slot == kSecond || slot == kSecondOut);
    if (call.has(slot) &&
        !((operand.type == T || operand.type == Type::Float32 || mask) && operand.step == size_of(operand.type)))
      return false;
  }
  return true;
}

template <Type T, int N>
struct alignas(N* size_of(T) < 16 ? N * size_of(T) : 16) Stored {
  static constexpr int kSize = size_of(T), kInWord = 4 / kSize;
  using Element = std::conditional_t<kSize == 4, uint32_t, std::conditional_t<kSize == 2, uint16_t, uint8_t>>;

  uint32_t word[N / kInWord];

  static __device__ __forceinline__ Stored load(const char* at) {
    if (uintptr_t(at) % alignof(Stored) == 0) return *reinterpret_cast<const Stored*>(at);
    Stored stored{};
    PKC_UNROLL
    for (int k = 0; k < N; ++k)
      stored.word[k / kInWord] |= uint32_t(reinterpret_cast<const Element*>(at)[k]) << (k % kInWord * 8 * kSize);
    return stored;
  }

  __device__ __forceinline__ void store(char* at) const {
    if (uintptr_t(at) % alignof(Stored) == 0) return void(*reinterpret_cast<Stored*>(at) = *this);
    PKC_UNROLL
    for (int k = 0; k < N; ++k) reinterpret_cast<Element*>(at)[k] = element(k);
  }

  __device__ __forceinline__ void unpack(float (&values)[N]) const {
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

  static __device__ __forceinline__ Stored pack(const float (&values)[N]) {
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
  __device__ __forceinline__ Element element(int k) const {
    return Element(word[k / kInWord] >> (k % kInWord * 8 * kSize));
  }

  static __device__ __forceinline__ uint32_t two_halves(float low, float high) {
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

// One row of one operand, in a kernel compiled for data of type T. The branches on its type are uniform.
template <Type T>
class Line {
 public:
  using C = Computed<T>;
  static constexpr int N = kPackCount<T>;

  __device__ __forceinline__ Line(const Call& call, int slot, int64_t row)
      : operand_(call.operand[slot]), start_(call.row_start(slot, row)) {}

  __device__ __forceinline__ bool present() const { return operand_.type != Type::Absent; }
  __device__ __forceinline__ char* at(int64_t column) const { return start_ + column * operand_.step; }

  __device__ __forceinline__ C get(int64_t column) const { return present() ? read<C>(at(column), operand_.type) : 0; }
  __device__ __forceinline__ void set(int64_t column, C value) const { write(at(column), operand_.type, value); }

  template <bool MayBeMask = false>
  __device__ __forceinline__ void load(int64_t column, float (&values)[N]) const {
    if (operand_.type == T) return Pack<T>::load(start_ + column * size_of(T)).unpack(values);
    if (MayBeMask && operand_.type == Type::Bool) return Stored<Type::Bool, N>::load(start_ + column).unpack(values);
    if (T != Type::Float32 && present()) return Stored<Type::Float32, N>::load(start_ + column * 4).unpack(values);
    Pack<T>{}.unpack(values);
  }

  template <bool MayBeMask = false>
  __device__ __forceinline__ void store(int64_t column, const float (&values)[N]) const {
    if (MayBeMask && operand_.type == Type::Bool)
      Stored<Type::Bool, N>::pack(values).store(start_ + column);
    else if (T == Type::Float32 || operand_.type == T)
      Pack<T>::pack(values).store(start_ + column * size_of(T));
    else
      Stored<Type::Float32, N>::pack(values).store(start_ + column * 4);
  }

 private:
  const Operand& operand_;
  char* start_;
};

// A row cut at the data's 16-byte boundaries: whole packs in the middle, and loose elements at both ends.
// Where the row cannot move in packs, all its elements are loose.
template <Type T>
struct Cut {
  int head;
  int64_t packs, loose;

  __device__ __forceinline__ Cut(const char* start, int64_t width, bool packed) {
    head = packed ? int(min<int64_t>(width, int64_t(-uintptr_t(start) % 16 / size_of(T)))) : 0;
    packs = packed ? int64_t(uint64_t(width - head) / kPackCount<T>) : 0;
    loose = width - packs * kPackCount<T>;
  }

  __device__ __forceinline__ int64_t column_of_pack(int64_t i) const { return head + i * kPackCount<T>; }
  __device__ __forceinline__ int64_t column_of_loose(int64_t i) const {
    return i < head ? i : i + packs * kPackCount<T>;
  }
};

}  // namespace pkc::PKC_TARGET
