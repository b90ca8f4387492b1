// What the quantised kernels of all instruction sets share. x86.h and arm.h add the products of integers:
//
//   kTilePanels, kRowsAtOnce      the shape of a tile
//   kWidens<S>                    whether codes are multiplied in 16 bits, and so take two vectors for a quad
//   start_of<S>(sums)             what a span's products start from, so that the codes' zero cancels
//   prepare<S>(codes, part)       a quad of each lane, or a part of a wide one, as `add_products` takes it
//   factor_of<S, Byte>(four)      likewise, one of the factors in each lane's bytes
//   add_products<S>(...)          adds a span's products, times its factor, to the sums of some rows and vectors
#pragma once
#include "core/tuple.h"
#include "math/quantized_panels.h"

namespace pkc::PKC_TARGET {

template <class T, int Bytes = PKC_VECTOR_BYTES>
struct VectorOf {
  typedef T Type __attribute__((vector_size(Bytes)));
};
template <class T, int Bytes = PKC_VECTOR_BYTES>
using Many = typename VectorOf<T, Bytes>::Type;
using Words = Many<uint32_t>;
using Floats = Many<float>;
constexpr int kLanes = PKC_VECTOR_BYTES / 4;

// Calls use(row, column) for each, unrolled.
template <int Rows, int Columns>
PKC_INLINE void each_cell(auto use) {
  PKC_UNROLL
  for (int row = 0; row < Rows; ++row) {
    PKC_UNROLL
    for (int column = 0; column < Columns; ++column) use(row, column);
  }
}

// One of each lane's bytes, less the format's zero for factors.
template <Scheme S, int Byte>
PKC_INLINE Words integer_in(Words four) {
  return (four >> 8 * Byte & 0xff) - uint32_t(S.factor_zero);
}

// A group of a row of x, rounded.
template <bool IsWide>
struct Rounded {
  // If it is wide, a quad's first and third values are in one word and its second and fourth in the next.
  uint32_t word[kQuads << IsWide];
  // For each span: its start, or for a format with an offset, the bits of its sum as a float.
  uint32_t of_span[2];
  float step;
};

// A group of one vector's weights. `add_products` takes this, or anything else that has its `word` and its `factor`.
template <bool IsWide>
struct Unpacked {
  Words words[kQuads << IsWide];
  Words factor[2];

  PKC_INLINE Words word(int j) const { return words[j]; }
};

// The sums of a span's values at each place in a quad.
using QuadSums = Many<int32_t, 16>;

}  // namespace pkc::PKC_TARGET
