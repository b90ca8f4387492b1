// Rounds a row of x to 8 bits, as shapes/quantized_product.h defines it.
#pragma once
#include PKC_INTEGERS_HEADER
#include "shapes/quantized_product.h"

namespace pkc::PKC_TARGET {

using Ints = Many<int32_t>;

// Combines the lanes that are a multiple of four apart.
template <int Bytes>
PKC_INLINE QuadSums folded(Many<int32_t, Bytes> all, auto combine) {
  if constexpr (Bytes == 16)
    return all;
  else
    return with_indices<Bytes / 8>([&](auto... i) PKC_LAMBDA {
      const auto low = __builtin_shufflevector(all, all, int(decltype(i)())...);
      return folded<Bytes / 2>(combine(low, __builtin_shufflevector(all, all, (int(decltype(i)()) + Bytes / 8)...)),
                               combine);
    });
}

// Sizes are compared by their bits, among which a NaN's are the largest.
template <int Count>
PKC_INLINE float largest_of(const char* x) {
  const auto larger = [](auto a, auto b) PKC_LAMBDA { return a > b ? a : b; };
  Ints most{};
  PKC_UNROLL
  for (int k = 0; k < Count; k += kLanes) most = larger(most, fetch<Ints>(x + 4 * k) & INT32_MAX);
  QuadSums four = folded<sizeof most>(most, larger);
  four = larger(four, __builtin_shufflevector(four, four, 2, 3, 0, 1));
  return from_bits(uint32_t(larger(four, __builtin_shufflevector(four, four, 1, 0, 3, 2))[0]));
}

// The lower halves of two vectors' lanes, in order.
template <class Narrow>
PKC_INLINE Many<Narrow> narrowed(auto a, auto b) {
  return with_indices<PKC_VECTOR_BYTES / sizeof(Narrow)>([&](auto... i) PKC_LAMBDA {
    return __builtin_shufflevector(Many<Narrow>(a), Many<Narrow>(b), (2 * int(decltype(i)()))...);
  });
}

template <bool IsWide>
PKC_INLINE void write_words(const Ints* values, Rounded<IsWide>& to) {
  constexpr int kCount = kGroup / kLanes / 2;
  Many<int16_t> shorts[kCount];
  PKC_UNROLL
  for (int i = 0; i < kCount; ++i) shorts[i] = narrowed<int16_t>(values[2 * i], values[2 * i + 1]);
  PKC_UNROLL
  for (int i = 0; i < kCount; i += IsWide ? 1 : 2) {
    if constexpr (IsWide) {
      const auto in_order = with_indices<2 * kLanes>([&](auto... k) PKC_LAMBDA {
        return __builtin_shufflevector(
            shorts[i], shorts[i],
            ((int(decltype(k)()) & ~3) | int(decltype(k)()) % 2 * 2 | int(decltype(k)()) % 4 / 2)...);
      });
      memcpy(to.word + i * kLanes, &in_order, sizeof in_order);
    } else {
      const auto bytes = narrowed<int8_t>(shorts[i], shorts[min(i + 1, kCount - 1)]);
      memcpy(to.word + i / 2 * kLanes, &bytes, min<int>(sizeof bytes, kGroup));
    }
  }
}

template <Scheme S>
PKC_INLINE void round_group(const char* x, float step, Rounded<kWidens<S>>& to) {
  constexpr int kCount = kGroup / kLanes;
  constexpr float kRounder = Format<float>::kRounder;
  Ints values[kCount];
  PKC_UNROLL
  for (int i = 0; i < kCount; ++i) {
    const Ints value = Ints(fetch<Floats>(x + i * sizeof(Floats)) / step + kRounder) - int32_t(bits(kRounder));
    values[i] = value;
  }
  // Only a subnormal step is so far from exact that a value can pass 127. Under a NaN, any values will do.
  if (!PKC_LIKELY(step >= Format<float>::kLeastNormal))
    for (Ints& value : values) value = value > 127 ? 127 : value < -127 ? -127 : value;
  write_words(values, to);
  to.step = step;
  PKC_UNROLL
  for (int span = 0; span < kGroup / S.span; ++span) {
    Ints all{};
    PKC_UNROLL
    for (int i = 0; i < S.span / kLanes; ++i) all += values[span * S.span / kLanes + i];
    const QuadSums sums = folded<sizeof all>(all, [](auto a, auto b) PKC_LAMBDA { return a + b; });
    to.of_span[span] = S.has_offset ? bits(float(sums[0] + sums[1] + sums[2] + sums[3])) : start_of<S>(sums);
  }
}

template <Scheme S>
void round_row(const float* row, int64_t groups, char* to, int64_t stride) {
  const char* x = reinterpret_cast<const char*>(row);
  for (int64_t first = 0; first < groups; first += S.groups()) {
    const float step = step_of(largest_of<S.block>(x));
    for (int g = 0; g < S.groups(); ++g, x += 4 * kGroup, to += stride)
      round_group<S>(x, step, *reinterpret_cast<Rounded<kWidens<S>>*>(to));
  }
}

}  // namespace pkc::PKC_TARGET
