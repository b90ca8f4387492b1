// Eight floats in AVX2, with FMA and F16C.
#pragma once
#include "cpu/simd/tails.h"
#include "cpu/simd/x86.h"

namespace pkc::PKC_TARGET {

struct Flags {
  __m256 v;

  friend PKC_INLINE Flags operator|(Flags a, Flags b) { return {_mm256_or_ps(a.v, b.v)}; }
};

PKC_INLINE Flags operator<(Floats a, Floats b) { return {_mm256_cmp_ps(a.v, b.v, _CMP_LT_OQ)}; }
PKC_INLINE Flags operator==(Floats a, Floats b) { return {_mm256_cmp_ps(a.v, b.v, _CMP_EQ_OQ)}; }
PKC_INLINE Flags either_nan(Floats a, Floats b) { return {_mm256_cmp_ps(a.v, b.v, _CMP_UNORD_Q)}; }
PKC_INLINE Flags is_below(Ints a, Ints b) { return {_mm256_castsi256_ps(_mm256_cmpgt_epi32(b.v, a.v))}; }
PKC_INLINE Floats select(Flags choice, Floats yes, Floats no) { return _mm256_blendv_ps(no.v, yes.v, choice.v); }
PKC_INLINE unsigned lanes_of(Flags flags) { return unsigned(_mm256_movemask_ps(flags.v)); }

// The rounded bfloat16 in each lane's upper half.
PKC_INLINE __m256i bfloat16_in_upper_half(Floats a) {
  const __m256i word = bits(a).v;
  const __m256i odd = _mm256_and_si256(_mm256_srli_epi32(word, 16), _mm256_set1_epi32(1));
  const __m256i nan = _mm256_castps_si256(either_nan(a, a).v);
  return _mm256_add_epi32(word, _mm256_andnot_si256(nan, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7fff))));
}
PKC_INLINE __m128i to_float16(Floats a) { return _mm256_cvtps_ph(a.v, _MM_FROUND_TO_NEAREST_INT); }
PKC_INLINE Floats round_to_bfloat16(Floats a) {
  return from_bits(Ints(_mm256_and_si256(bfloat16_in_upper_half(a), _mm256_set1_epi32(int(0xffff0000)))));
}
PKC_INLINE Floats round_to_float16(Floats a) { return _mm256_cvtph_ps(to_float16(a)); }

// As in tails.h, for 32 bytes.
template <int Size>
  requires(Size == 32)
PKC_INLINE __m256i load_vector(const char* at, int bytes) {
  if (bytes == 32) return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(at));
  if (bytes <= 16) return _mm256_zextsi128_si256(load_vector<16>(at, bytes));
  return _mm256_set_m128i(load_up_to_16(at + 16, bytes - 16), fetch<Bytes16>(at));
}
PKC_INLINE void store_vector(char* at, __m256i value, int bytes) {
  if (bytes == 32) return put(at, value);
  store_vector(at, _mm256_castsi256_si128(value), min(bytes, 16));
  if (bytes > 16) store_up_to_16(at + 16, _mm256_extracti128_si256(value, 1), bytes - 16);
}

template <>
struct Memory<Floats> {
  static constexpr int kUnroll = 4;
  static constexpr bool kStoresPastCache = true;
  static constexpr bool kMasksEveryType = false;

  template <Type T>
  static PKC_INLINE Floats load(const char* at, auto count) {
    const auto raw = load_vector<8 * size_of(T)>(at, live_count<Floats>(count) * size_of(T));
    if constexpr (T == Type::BFloat16)
      return from_bits(Ints(_mm256_cvtepu16_epi32(raw)) << 16);
    else if constexpr (T == Type::Float16)
      return _mm256_cvtph_ps(raw);
    else if constexpr (T == Type::Bool)
      return from_integer(Ints(_mm256_cvtepu8_epi32(_mm_min_epu8(raw, _mm_set1_epi8(1)))));
    else
      return from_bits(Ints(raw));
  }

  template <Type T>
  static PKC_INLINE void store(char* at, Floats value, auto count) {
    store_vector(at, to_stored<T>(value), live_count<Floats>(count) * size_of(T));
  }

  template <Type T>
  static PKC_INLINE void store_past_cache(char* at, Floats value) {
    if constexpr (T == Type::Float32)
      _mm256_stream_ps(reinterpret_cast<float*>(at), value.v);
    else
      _mm_stream_si128(reinterpret_cast<__m128i*>(at), to_stored<T>(value));
  }
  static PKC_INLINE void fence() { _mm_sfence(); }

  static PKC_INLINE Flags first_lanes(int count) {
    return Floats(_mm256_setr_ps(0, 1, 2, 3, 4, 5, 6, 7)) < float(count);
  }

  static PKC_INLINE void transpose(Floats (&v)[8]) {
    Floats t[8], u[8];
    PKC_UNROLL
    for (int i = 0; i < 8; i += 2) {
      t[i] = _mm256_unpacklo_ps(v[i].v, v[i + 1].v);
      t[i + 1] = _mm256_unpackhi_ps(v[i].v, v[i + 1].v);
    }
    PKC_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int from = i / 2 * 4 + i % 2;
      u[2 * i] = _mm256_shuffle_ps(t[from].v, t[from + 2].v, 0x44);
      u[2 * i + 1] = _mm256_shuffle_ps(t[from].v, t[from + 2].v, 0xee);
    }
    PKC_UNROLL
    for (int i = 0; i < 4; ++i) {
      v[i] = _mm256_permute2f128_ps(u[i].v, u[i + 4].v, 0x20);
      v[i + 4] = _mm256_permute2f128_ps(u[i].v, u[i + 4].v, 0x31);
    }
  }

  // Four columns of eight rows of floats. Loading rows into halves saves a third of the shuffles, and half the
  // registers.
  static PKC_INLINE void transpose_four_columns(const char* corner, int64_t stride, int first, Floats (&columns)[4]) {
    __m256 rows[4], t[4];
    const char* lower = corner + 4 * stride;
    asm("" : "+r"(lower));  // so that both halves share three offsets
    PKC_UNROLL
    for (int i = 0; i < 4; ++i)
      rows[i] = _mm256_set_m128(fetch<__m128>(lower + i * stride + 4 * first),
                                fetch<__m128>(corner + i * stride + 4 * first));
    PKC_UNROLL
    for (int i = 0; i < 4; i += 2) {
      t[i] = _mm256_unpacklo_ps(rows[i], rows[i + 1]);
      t[i + 1] = _mm256_unpackhi_ps(rows[i], rows[i + 1]);
    }
    PKC_UNROLL
    for (int i = 0; i < 2; ++i) {
      columns[2 * i] = _mm256_shuffle_ps(t[i], t[i + 2], 0x44);
      columns[2 * i + 1] = _mm256_shuffle_ps(t[i], t[i + 2], 0xee);
    }
  }

  // The lanes are dealt to the two vectors so that one shuffle puts their upper halves in order.
  struct Counters {
    Words outer, inner;

    PKC_INLINE Counters(uint64_t first, uint64_t step)
        : outer(_mm256_setr_epi64x(first, first + step, first + 4 * step, first + 5 * step)),
          inner(outer + Words(2 * step)) {}
    PKC_INLINE void advance(uint64_t amount) {
      outer = outer + Words(amount);
      inner = inner + Words(amount);
    }
    // `random_bits`, where a 64-bit product takes three 32-bit ones. From the first on, the eight numbers' low and
    // high halves are in separate vectors, so that most steps serve them all.
    PKC_INLINE Flags toss(Coins coins) const {
      const Words a = before_products(outer, coins.seed);
      const Words b = before_products(inner, coins.seed);
      const Words low_a = wide_product(a.v, kFirstMixer);
      const Words low_b = wide_product(b.v, kFirstMixer);
      Ints low = halves<0>(low_a, low_b);
      Ints high = halves<1>(low_a, low_b) + cross_terms(halves<0>(a, b), halves<1>(a, b), kFirstMixer);
      low = low ^ (low >> kSecondShift) ^ (high << (32 - kSecondShift));
      high = high ^ (high >> kSecondShift);
      // Of the second product, only the high half is needed.
      const __m256i even = wide_product(low.v, kSecondMixer).v;
      const __m256i odd = wide_product(_mm256_shuffle_epi32(low.v, 0xf5), kSecondMixer).v;
      const Ints carried = _mm256_blend_epi32(_mm256_shuffle_epi32(even, 0xf5), odd, 0xaa);
      const Ints top = carried + cross_terms(low, high, kSecondMixer);
      return {from_bits(Ints(_mm256_cmpgt_epi32((top >> 8).v, Ints(coins.threshold - 1).v))).v};
    }

   private:
    // Of each word's low half and the factor's.
    static PKC_INLINE Words wide_product(__m256i words, uint64_t factor) {
      return _mm256_mul_epu32(words, Ints(uint32_t(factor)).v);
    }
    static PKC_INLINE Ints cross_terms(Ints low, Ints high, uint64_t factor) {
      return Ints(_mm256_mullo_epi32(low.v, Ints(uint32_t(factor >> 32)).v)) +
             Ints(_mm256_mullo_epi32(high.v, Ints(uint32_t(factor)).v));
    }
    template <int High>
    static PKC_INLINE Ints halves(Words a, Words b) {
      return bits(Floats(_mm256_shuffle_ps(_mm256_castsi256_ps(a.v), _mm256_castsi256_ps(b.v), High ? 0xdd : 0x88)));
    }
  };

 private:
  static PKC_INLINE __m128i narrowed(__m256i words) {
    return _mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256(words, 1));
  }

  template <Type T>
  static PKC_INLINE auto to_stored(Floats value) {
    if constexpr (T == Type::BFloat16)
      return narrowed(_mm256_srli_epi32(bfloat16_in_upper_half(value), 16));
    else if constexpr (T == Type::Float16)
      return to_float16(value);
    else if constexpr (T == Type::Bool)
      return _mm_packus_epi16(narrowed(bits(select(value == 0, 0, from_bits(Ints(1u)))).v), _mm_setzero_si128());
    else
      return bits(value).v;
  }
};

}  // namespace pkc::PKC_TARGET
