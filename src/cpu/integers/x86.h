// Products of integers in AVX2 and AVX-512, with and without VNNI. Each multiplies unsigned bytes by signed ones.
#pragma once
#include <immintrin.h>

#include "cpu/integers/vectors.h"

namespace pkc::PKC_TARGET {

#if PKC_VECTOR_BYTES == 64
#define PKC_INTRINSIC(name) _mm512_##name
using Register = __m512i;
PKC_INLINE Floats load_halves(const char* at) { return _mm512_cvtph_ps(fetch<__m256i>(at)); }
constexpr int kTilePanels = 2;
#else
#define PKC_INTRINSIC(name) _mm256_##name
using Register = __m256i;
PKC_INLINE Floats load_halves(const char* at) { return _mm256_cvtph_ps(fetch<__m128i>(at)); }
constexpr int kTilePanels = 1;
#endif
constexpr int kRowsAtOnce = 4;

PKC_INLINE Floats fma(Floats a, Floats b, Floats c) { return PKC_INTRINSIC(fmadd_ps)(a, b, c); }

template <CodeTable Table>
PKC_INLINE Words look_up(Words codes) {
  const Many<uint64_t> table = with_indices<kLanes / 2>(
      [](auto... i) PKC_LAMBDA { return Many<uint64_t>{half_of_table(Table, int(decltype(i)()) % 2)...}; });
  return Words(PKC_INTRINSIC(shuffle_epi8)(Register(table), Register(codes)));
}

// The compiler would else regroup a chain of sums into a tree, which does not fit the registers.
PKC_INLINE void keep(auto& sum) {
#ifndef PKC_EMULATED
  asm("" : "+v"(sum));
#endif
}

#ifdef PKC_VNNI

template <Scheme S>
constexpr bool kWidens = false;

template <Scheme S>
PKC_INLINE uint32_t start_of(QuadSums sums) {
  return uint32_t(-S.zero * (sums[0] + sums[1] + sums[2] + sums[3]));
}

template <Scheme S>
PKC_INLINE Words prepare(Words codes, int) {
  return codes;
}

template <Scheme S, int Byte>
PKC_INLINE Words factor_of(Words four) {
  return integer_in<S, Byte>(four);
}

PKC_INLINE Words add_quad(Words sum, Words codes, Words x) {
#if PKC_VECTOR_BYTES == 64
  return Words(_mm512_dpbusd_epi32(Register(sum), Register(codes), Register(x)));
#else
  return Words(_mm256_dpbusd_avx_epi32(Register(sum), Register(codes), Register(x)));
#endif
}

template <Scheme S, int Rows, int Vectors>
PKC_INLINE void add_products(const auto* w, const Rounded<false>* x, int span, Words (&sums)[Rows][Vectors]) {
  constexpr int kCount = S.span / 4;
  Words chain[Rows][Vectors];
  each_cell<Rows, Vectors>([&](int r, int v) PKC_LAMBDA { chain[r][v] = Words{} + (S.zero ? x[r].of_span[span] : 0); });
  PKC_UNROLL
  for (int j = span * kCount; j < (span + 1) * kCount; ++j)
    each_cell<Rows, Vectors>([&](int r, int v) PKC_LAMBDA {
      chain[r][v] = add_quad(chain[r][v], w[v].word(j), Words{} + x[r].word[j]);
      keep(chain[r][v]);
    });
  each_cell<Rows, Vectors>(
      [&](int r, int v) PKC_LAMBDA { sums[r][v] += S.has_factors() ? chain[r][v] * w[v].factor[span] : chain[r][v]; });
}

#else

// vpmaddubsw adds two products in 16 bits, which saturates with codes of 8 bits.
template <Scheme S>
constexpr bool kWidens = S.zero == 128;

using Shorts = Many<uint16_t>;

// In 16 bits, each half of a lane has its own start. Its sum may then wrap round, since it ends in range.
template <Scheme S>
PKC_INLINE uint32_t start_of(QuadSums sums) {
  const uint32_t low = uint32_t(-S.zero * (sums[0] + sums[1]));
  const uint32_t high = uint32_t(-S.zero * (sums[2] + sums[3]));
  return kWidens<S> ? low + high : (low & 0xffff) | high << 16;
}

template <Scheme S>
PKC_INLINE Words prepare(Words codes, int part) {
  if constexpr (!kWidens<S>) return codes;
  return part ? Words(Shorts(codes) >> 8) : codes & 0x00ff00ff;
}

// In both halves of its lane, unless the codes are wide. In a shuffle, 0x80 gives 0.
template <Scheme S, int Byte>
PKC_INLINE Words factor_of(Words four) {
  if constexpr (kWidens<S>) return integer_in<S, Byte>(four);
  const Words places = with_indices<kLanes>(
      [](auto... lane) PKC_LAMBDA { return Words{(0x80008000u + (lane % 4 * 4 + Byte) * 0x10001u)...}; });
  return Words(Shorts(PKC_INTRINSIC(shuffle_epi8)(Register(four), Register(places))) - uint16_t(S.factor_zero));
}

PKC_INLINE Words products_of_shorts(auto a, auto b) {
  return Words(PKC_INTRINSIC(madd_epi16)(Register(a), Register(b)));
}

template <Scheme S, int Rows, int Vectors>
PKC_INLINE void add_products(const auto* w, const Rounded<true>* x, int, Words (&sums)[Rows][Vectors]) {
  Words chain[Rows][Vectors];
  each_cell<Rows, Vectors>([&](int r, int v) PKC_LAMBDA { chain[r][v] = Words{} + x[r].of_span[0]; });
  PKC_UNROLL
  for (int j = 0; j < 2 * kQuads; ++j)
    each_cell<Rows, Vectors>([&](int r, int v) PKC_LAMBDA {
      chain[r][v] += products_of_shorts(w[v].word(j), Words{} + x[r].word[j]);
      keep(chain[r][v]);
    });
  each_cell<Rows, Vectors>(
      [&](int r, int v) PKC_LAMBDA { sums[r][v] += S.has_factors() ? chain[r][v] * w[v].factor[0] : chain[r][v]; });
}

template <Scheme S, int Rows, int Vectors>
PKC_INLINE void add_products(const auto* w, const Rounded<false>* x, int span, Words (&sums)[Rows][Vectors]) {
  constexpr int kCount = S.span / 4;
  constexpr int kInShorts = 2 * kCount * S.largest() * 127 < 32768 ? kCount : kCount / 2;
  static_assert(2 * kInShorts * S.largest() * 127 < 32768 && (kInShorts == kCount || S.zero == 0));
  PKC_UNROLL
  for (int first = span * kCount; first < (span + 1) * kCount; first += kInShorts) {
    Shorts chain[Rows][Vectors];
    each_cell<Rows, Vectors>([&](int r, int v)
                                 PKC_LAMBDA { chain[r][v] = Shorts(Words{} + (S.zero ? x[r].of_span[span] : 0)); });
    PKC_UNROLL
    for (int j = first; j < first + kInShorts; ++j)
      each_cell<Rows, Vectors>([&](int r, int v) PKC_LAMBDA {
        chain[r][v] += Shorts(PKC_INTRINSIC(maddubs_epi16)(Register(w[v].word(j)), Register(Words{} + x[r].word[j])));
        keep(chain[r][v]);
      });
    each_cell<Rows, Vectors>([&](int r, int v) PKC_LAMBDA {
      sums[r][v] += products_of_shorts(chain[r][v], S.has_factors() ? w[v].factor[span] : Words{} + 0x10001);
    });
  }
}

#endif

}  // namespace pkc::PKC_TARGET
