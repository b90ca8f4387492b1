// Sixteen floats in AVX-512 (F, DQ, BW and VL).
#pragma once
#include <immintrin.h>

#include "cpu/simd/scalar.h"

namespace pkc::PKC_TARGET {

struct Flags {
  __mmask16 v;

  friend PKC_INLINE Flags operator|(Flags a, Flags b) { return {_kor_mask16(a.v, b.v)}; }
};

struct Ints {
  __m512i v;

  Ints() = default;
  PKC_INLINE Ints(__m512i v) : v(v) {}
  PKC_INLINE explicit Ints(uint32_t a) : v(_mm512_set1_epi32(int(a))) {}

  friend PKC_INLINE Ints operator+(Ints a, Ints b) { return _mm512_add_epi32(a.v, b.v); }
  friend PKC_INLINE Ints operator-(Ints a, Ints b) { return _mm512_sub_epi32(a.v, b.v); }
  friend PKC_INLINE Ints operator<<(Ints a, int n) { return _mm512_slli_epi32(a.v, n); }
  friend PKC_INLINE Ints shift_right_signed(Ints a, int n) { return _mm512_srai_epi32(a.v, n); }
};

struct Floats {
  using Scalar = float;
  static constexpr int kCount = 16;
  __m512 v;

  Floats() = default;
  PKC_INLINE Floats(__m512 v) : v(v) {}
  PKC_INLINE Floats(float a) : v(_mm512_set1_ps(a)) {}

  friend PKC_INLINE Floats operator+(Floats a, Floats b) { return _mm512_add_ps(a.v, b.v); }
  friend PKC_INLINE Floats operator-(Floats a, Floats b) { return _mm512_sub_ps(a.v, b.v); }
  friend PKC_INLINE Floats operator*(Floats a, Floats b) { return _mm512_mul_ps(a.v, b.v); }
  friend PKC_INLINE Floats operator/(Floats a, Floats b) { return _mm512_div_ps(a.v, b.v); }
  friend PKC_INLINE Floats operator-(Floats a) { return -a.v; }
  friend PKC_INLINE Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a.v, b.v, c.v); }
  friend PKC_INLINE Floats abs(Floats a) { return _mm512_abs_ps(a.v); }
  // These instructions return their second operand if either is a NaN.
  friend PKC_INLINE Floats max(Floats a, Floats low) { return _mm512_max_ps(low.v, a.v); }
  friend PKC_INLINE Floats min(Floats a, Floats high) { return _mm512_min_ps(high.v, a.v); }
  friend PKC_INLINE Floats fma_saturated(Floats a, Floats b, Floats c) { return min(max(0, fma(a, b, c)), 1); }
  friend PKC_INLINE Flags operator<(Floats a, Floats b) { return {_mm512_cmp_ps_mask(a.v, b.v, _CMP_LT_OQ)}; }
  friend PKC_INLINE Flags operator==(Floats a, Floats b) { return {_mm512_cmp_ps_mask(a.v, b.v, _CMP_EQ_OQ)}; }
  friend PKC_INLINE Flags either_nan(Floats a, Floats b) { return {_mm512_cmp_ps_mask(a.v, b.v, _CMP_UNORD_Q)}; }
  friend PKC_INLINE Floats select(Flags choice, Floats yes, Floats no) {
    return _mm512_mask_mov_ps(no.v, choice.v, yes.v);
  }
  friend PKC_INLINE Ints bits(Floats a) { return _mm512_castps_si512(a.v); }
};

PKC_INLINE Floats from_bits(Ints a) { return _mm512_castsi512_ps(a.v); }
PKC_INLINE Floats from_integer(Ints a) { return _mm512_cvtepi32_ps(a.v); }
PKC_INLINE Floats max_magnitude(Floats a, Floats b) { return from_bits(_mm512_max_epi32(bits(a).v, bits(b).v)); }

// The rounded bfloat16 in each lane's upper half. The processor's own conversion flushes subnormals.
PKC_INLINE __m512i bfloat16_in_upper_half(Floats a) {
  const __m512i word = bits(a).v, odd = _mm512_and_si512(_mm512_srli_epi32(word, 16), _mm512_set1_epi32(1));
  const __mmask16 number = _mm512_cmp_ps_mask(a.v, a.v, _CMP_ORD_Q);
  return _mm512_mask_add_epi32(word, number, word, _mm512_add_epi32(odd, _mm512_set1_epi32(0x7fff)));
}
PKC_INLINE __m256i to_float16(Floats a) { return _mm512_cvtps_ph(a.v, _MM_FROUND_TO_NEAREST_INT); }
PKC_INLINE Floats round_to_bfloat16(Floats a) {
  return from_bits(_mm512_and_si512(bfloat16_in_upper_half(a), _mm512_set1_epi32(int(0xffff0000))));
}
PKC_INLINE Floats round_to_float16(Floats a) { return _mm512_cvtph_ps(to_float16(a)); }

// Exchanges each lane with the one Distance away.
template <int Distance>
PKC_INLINE Floats swap_lanes(Floats a) {
  if constexpr (Distance == 8)
    return _mm512_shuffle_f32x4(a.v, a.v, 0x4e);
  else if constexpr (Distance == 4)
    return _mm512_shuffle_f32x4(a.v, a.v, 0xb1);
  else
    return _mm512_permute_ps(a.v, Distance == 2 ? 0x4e : 0xb1);
}

struct Words {
  __m512i v;

  PKC_INLINE Words(__m512i v) : v(v) {}
  PKC_INLINE explicit Words(uint64_t a) : v(_mm512_set1_epi64(int64_t(a))) {}

  friend PKC_INLINE Words operator+(Words a, Words b) { return _mm512_add_epi64(a.v, b.v); }
  friend PKC_INLINE Words operator^(Words a, Words b) { return _mm512_xor_si512(a.v, b.v); }
  friend PKC_INLINE Words operator>>(Words a, int n) { return _mm512_srli_epi64(a.v, n); }
  friend PKC_INLINE Words operator*(Words a, uint64_t b) { return _mm512_mullo_epi64(a.v, Words(b).v); }
  friend PKC_INLINE Words product_upper_half(Words a, uint64_t b) { return a * b; }
};

template <>
struct Memory<Floats> {
  static constexpr int kUnroll = 4;

  template <Type T, class Count>
  static PKC_INLINE Floats load(const char* at, Count count) {
    if constexpr (T == Type::BFloat16)
      return from_bits(Ints(_mm512_cvtepu16_epi32(load_halves(at, count))) << 16);
    else if constexpr (T == Type::Float16)
      return _mm512_cvtph_ps(load_halves(at, count));
    else if constexpr (T == Type::Bool)
      return from_integer(_mm512_cvtepu8_epi32(_mm_min_epu8(load_bytes(at, count), _mm_set1_epi8(1))));
    else if constexpr (std::is_same_v<Count, Full>)
      return _mm512_loadu_ps(at);
    else
      return _mm512_maskz_loadu_ps(first_lanes(count).v, at);
  }

  template <Type T, class Count>
  static PKC_INLINE void store(char* at, Floats value, Count count) {
    constexpr bool kFull = std::is_same_v<Count, Full>;
    if constexpr (T == Type::Bool) {
      const __m128i bytes = _mm_maskz_set1_epi8(_mm512_cmp_ps_mask(value.v, _mm512_setzero_ps(), _CMP_NEQ_UQ), 1);
      if constexpr (kFull)
        _mm_storeu_si128(reinterpret_cast<__m128i*>(at), bytes);
      else
        _mm_mask_storeu_epi8(at, first_lanes(count).v, bytes);
    } else if constexpr (T == Type::Float32) {
      if constexpr (kFull)
        _mm512_storeu_ps(at, value.v);
      else
        _mm512_mask_storeu_ps(at, first_lanes(count).v, value.v);
    } else {
      if constexpr (kFull)
        _mm256_storeu_si256(reinterpret_cast<__m256i*>(at), to_halves<T>(value));
      else
        _mm256_mask_storeu_epi16(at, first_lanes(count).v, to_halves<T>(value));
    }
  }

  template <Type T>
  static PKC_INLINE void store_past_cache(char* at, Floats value) {
    if constexpr (T == Type::Bool)
      store<T>(at, value, Full{});
    else if constexpr (T == Type::Float32)
      _mm512_stream_ps(reinterpret_cast<float*>(at), value.v);
    else
      _mm256_stream_si256(reinterpret_cast<__m256i*>(at), to_halves<T>(value));
  }
  static PKC_INLINE void fence() { _mm_sfence(); }

  static PKC_INLINE Flags first_lanes(int count) { return {__mmask16((1u << count) - 1)}; }
  static PKC_INLINE bool any(Flags mask) { return mask.v != 0; }

  static PKC_INLINE void transpose(Floats (&v)[16]) {
    Floats t[16];
    PKC_UNROLL
    for (int i = 0; i < 16; i += 2)
      t[i] = _mm512_unpacklo_ps(v[i].v, v[i + 1].v), t[i + 1] = _mm512_unpackhi_ps(v[i].v, v[i + 1].v);
    PKC_UNROLL
    for (int i = 0; i < 8; ++i) {
      const int from = i / 2 * 4 + i % 2;
      v[2 * i] = _mm512_shuffle_ps(t[from].v, t[from + 2].v, 0x44),
            v[2 * i + 1] = _mm512_shuffle_ps(t[from].v, t[from + 2].v, 0xee);
    }
    PKC_UNROLL
    for (int i = 0; i < 8; ++i) {
      const int from = i / 4 * 8 + i % 4;
      t[from] = _mm512_shuffle_f32x4(v[from].v, v[from + 4].v, 0x88),
      t[from + 4] = _mm512_shuffle_f32x4(v[from].v, v[from + 4].v, 0xdd);
    }
    PKC_UNROLL
    for (int i = 0; i < 8; ++i)
      v[i] = _mm512_shuffle_f32x4(t[i].v, t[i + 8].v, 0x88), v[i + 8] = _mm512_shuffle_f32x4(t[i].v, t[i + 8].v, 0xdd);
  }

  struct Counters {
    Words lower, upper;

    PKC_INLINE Counters(uint64_t first, uint64_t step)
        : lower(Words(first) + Words(_mm512_setr_epi64(0, 1, 2, 3, 4, 5, 6, 7)) * step),
          upper(lower + Words(8 * step)) {}
    PKC_INLINE void advance(uint64_t amount) { lower = lower + Words(amount), upper = upper + Words(amount); }
    PKC_INLINE Flags keep(uint64_t seed, uint32_t threshold) const {
      const __m512i odd = _mm512_setr_epi32(1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31);
      const __m512i top = _mm512_permutex2var_epi32(dropout_hash(lower, seed).v, odd, dropout_hash(upper, seed).v);
      return {_mm512_cmpge_epi32_mask(_mm512_srli_epi32(top, 8), Ints(threshold).v)};
    }
  };

 private:
  static PKC_INLINE __m256i load_halves(const char* at, Full) {
    return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(at));
  }
  static PKC_INLINE __m256i load_halves(const char* at, int count) {
    return _mm256_maskz_loadu_epi16(first_lanes(count).v, at);
  }
  static PKC_INLINE __m128i load_bytes(const char* at, Full) {
    return _mm_loadu_si128(reinterpret_cast<const __m128i*>(at));
  }
  static PKC_INLINE __m128i load_bytes(const char* at, int count) {
    return _mm_maskz_loadu_epi8(first_lanes(count).v, at);
  }

  template <Type T>
  static PKC_INLINE __m256i to_halves(Floats value) {
    if constexpr (T == Type::Float16)
      return to_float16(value);
    else
      return _mm512_cvtepi32_epi16(_mm512_srli_epi32(bfloat16_in_upper_half(value), 16));
  }
};

}  // namespace pkc::PKC_TARGET
