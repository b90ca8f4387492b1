// Products of integers in Neon: plain, with sdot, and with smmla too. Each multiplies signed bytes.
#pragma once
#include <arm_neon.h>

#include "cpu/integers/vectors.h"

namespace pkc::PKC_TARGET {

constexpr int kTilePanels = 1;
constexpr int kRowsAtOnce = 2;

PKC_INLINE Floats load_halves(const char* at) { return vcvt_f32_f16(vreinterpret_f16_u16(fetch<uint16x4_t>(at))); }
PKC_INLINE Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }

template <CodeTable Table>
PKC_INLINE Words look_up(Words codes) {
  const uint64x2_t table{half_of_table(Table, false), half_of_table(Table, true)};
  return Words(vqtbl1q_u8(uint8x16_t(table), uint8x16_t(codes)));
}

template <Scheme S>
constexpr bool kWidens = false;

// The codes lose their zero as they are unpacked.
template <Scheme S>
PKC_INLINE uint32_t start_of(QuadSums) {
  return 0;
}

template <Scheme S>
PKC_INLINE Words prepare(Words codes, int) {
  return Words(Many<uint8_t>(codes) - uint8_t(S.zero));
}

template <Scheme S, int Byte>
PKC_INLINE Words factor_of(Words four) {
  return integer_in<S, Byte>(four);
}

// Adds the products of four quads to each lane.
template <Scheme S>
PKC_INLINE int32x4_t add_half(int32x4_t sum, const Words* w, const uint32_t* words) {
  const uint32x4_t x = vld1q_u32(words);
#ifdef __ARM_FEATURE_DOTPROD
  sum = vdotq_laneq_s32(sum, int8x16_t(w[0]), int8x16_t(x), 0);
  sum = vdotq_laneq_s32(sum, int8x16_t(w[1]), int8x16_t(x), 1);
  sum = vdotq_laneq_s32(sum, int8x16_t(w[2]), int8x16_t(x), 2);
  return vdotq_laneq_s32(sum, int8x16_t(w[3]), int8x16_t(x), 3);
#else
  // The products of two outputs lie in each of two vectors of shorts, which hold two or four of them without overflow.
  constexpr int kInShorts = S.largest() <= 64 ? 4 : 2;
  int32x4_t low = vdupq_n_s32(0), high = low;
  PKC_UNROLL
  for (int first = 0; first < 4; first += kInShorts) {
    int16x8_t of_low = vdupq_n_s16(0), of_high = of_low;
    PKC_UNROLL
    for (int j = first; j < first + kInShorts; ++j) {
      const int8x16_t quad = int8x16_t(Words{} + x[j]);
      of_low = vmlal_s8(of_low, vget_low_s8(int8x16_t(w[j])), vget_low_s8(quad));
      of_high = vmlal_high_s8(of_high, int8x16_t(w[j]), quad);
    }
    low = vpadalq_s16(low, of_low);
    high = vpadalq_s16(high, of_high);
  }
  return vaddq_s32(sum, vpaddq_s32(low, high));
#endif
}

#ifdef __ARM_FEATURE_MATMUL_INT8
// The same for two rows. smmla multiplies eight values of each by eight of each of two outputs.
PKC_INLINE void add_half_of_two(int32x4_t& low, int32x4_t& high, const Words* w, const uint32_t* upper,
                                const uint32_t* lower) {
  const uint64x2_t a = uint64x2_t(vld1q_u32(upper)), b = uint64x2_t(vld1q_u32(lower));
  const int8x16_t x[] = {int8x16_t(vzip1q_u64(a, b)), int8x16_t(vzip2q_u64(a, b))};
  PKC_UNROLL
  for (int i = 0; i < 2; ++i) {
    low = vmmlaq_s32(low, x[i], int8x16_t(w[2 * i]));
    high = vmmlaq_s32(high, x[i], int8x16_t(w[2 * i + 1]));
  }
}

// Two quads of four outputs become eight values of the first two outputs, and eight of the last two.
PKC_INLINE void arrange_for_rows(Unpacked<false>& w) {
  PKC_UNROLL
  for (int j = 0; j < kQuads; j += 2) {
    const Words first = w.words[j];
    w.words[j] = vzip1q_u32(first, w.words[j + 1]);
    w.words[j + 1] = vzip2q_u32(first, w.words[j + 1]);
  }
}
#define PKC_TAKES_PAIRS_OF_ROWS
#endif

template <Scheme S, int Rows, int Vectors>
PKC_INLINE void add_products(const auto* w, const Rounded<false>* x, int span, Words (&sums)[Rows][Vectors]) {
  constexpr int kCount = S.span / 4;
  int32x4_t chain[Rows][Vectors] = {};
  PKC_UNROLL
  for (int j = span * kCount; j < (span + 1) * kCount; j += 4)
    each_cell<Rows, Vectors>([&](int r, int v) PKC_LAMBDA {
      const Words half[] = {w[v].word(j), w[v].word(j + 1), w[v].word(j + 2), w[v].word(j + 3)};
#ifdef PKC_TAKES_PAIRS_OF_ROWS
      if constexpr (Rows == 2) {
        if (r == 0) add_half_of_two(chain[0][v], chain[1][v], half, x[0].word + j, x[1].word + j);
        return;
      }
#endif
      chain[r][v] = add_half<S>(chain[r][v], half, x[r].word + j);
    });
  each_cell<Rows, Vectors>([&](int r, int v) PKC_LAMBDA {
    Words dot = Words(chain[r][v]);
#ifdef PKC_TAKES_PAIRS_OF_ROWS
    const uint64x2_t low = uint64x2_t(chain[0][v]), high = uint64x2_t(chain[Rows - 1][v]);
    if constexpr (Rows == 2) dot = Words(r ? vzip2q_u64(low, high) : vzip1q_u64(low, high));
#endif
    sums[r][v] += S.has_factors() ? dot * w[v].factor[span] : dot;
  });
}

}  // namespace pkc::PKC_TARGET
