// The leaders of 16-bit logits, found two at a time in the form that they are stored in. 16-bit rows are bound by
// instructions, not memory, and this takes a third as many as unpacking first.
#pragma once
#include "cuda/io/pack.h"
#include "shapes/reducers.h"

namespace pkc::PKC_TARGET {

template <Type T>
class HalfLeaders {
 public:
  PKC_IN_KERNEL void take(const Pack<T>& pack) {
    PKC_UNROLL
    for (const uint32_t word : pack.word) {
      second_ = extreme<true>(second_, extreme<false>(first_, word));
      first_ = extreme<true>(first_, word);
    }
  }

  PKC_IN_KERNEL TopTwo<float> merged() const {
    float first[2], second[2];
    Two{first_}.unpack(first);
    Two{second_}.unpack(second);
    TopTwo<float> top{{first[0], second[0]}};
    top.merge({{first[1], second[1]}});
    return top;
  }

 private:
  using Two = Stored<T, 2>;

  // The larger or the smaller in each half. The larger keeps a NaN.
  template <bool Larger>
  static PKC_IN_KERNEL uint32_t extreme(uint32_t a, uint32_t b) {
#if __CUDA_ARCH__ >= 800
    if constexpr (T == Type::BFloat16 && Larger) asm("max.NaN.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    if constexpr (T == Type::BFloat16 && !Larger) asm("min.bf16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    if constexpr (T == Type::Float16 && Larger) asm("max.NaN.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    if constexpr (T == Type::Float16 && !Larger) asm("min.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
    return a;
#else
    float x[2], y[2];
    Two{a}.unpack(x);
    Two{b}.unpack(y);
    const auto from_b = [&](int k) { return Larger ? y[k] > x[k] || y[k] != y[k] : y[k] < x[k]; };
    return ((from_b(0) ? b : a) & 0xffff) | ((from_b(1) ? b : a) & 0xffff0000);
#endif
  }

  static constexpr uint32_t kNegativeInfinities = T == Type::BFloat16 ? 0xff80ff80 : 0xfc00fc00;
  uint32_t first_ = kNegativeInfinities, second_ = kNegativeInfinities;
};

}  // namespace pkc::PKC_TARGET
