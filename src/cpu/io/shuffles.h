// Moves between an operand and a port's buffer that shuffle whole vectors, where single elements would be slow.
#pragma once
#include "cpu/io/stream.h"

namespace pkc::PKC_TARGET {

// Up to kLanes rows of at most Width columns, to or from a vector for each column. The compiler drops the shuffles of
// the columns past Width.
template <bool Gathers, Type T, int Width>
PKC_INLINE void transpose_block(char* corner, int64_t row_step, int rows, int columns, Real* held) {
  Vector square[kLanes];
  PKC_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    if constexpr (Gathers)
      square[i] = i < rows ? Io::load<T>(corner + i * row_step, columns) : Vector(0);
    else
      square[i] = i < Width && i < columns ? load_reals(held + i * kLanes) : Vector(0);
  }
  Io::transpose(square);
  PKC_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    if (Gathers && i < Width && i < columns) store_reals(held + i * kLanes, square[i]);
    if (!Gathers && i < rows) Io::store<T>(corner + i * row_step, square[i], columns);
  }
}

// One strip of a window's columns, from `column` on. It returns where the next begins.
template <bool Gathers, Type T, int Width = kLanes>
int64_t transpose_strip(char* at, int64_t row_step, int64_t rows, int64_t columns, int64_t column, Real* buffer) {
  const int64_t left = columns - column;
  // Without masks, a strip is as wide as a load or a store. The last may then overlap the one before it.
  if constexpr (Width > 1)
    if (left <= Width / 2 || (!Io::kMasksEveryType && columns < Width))
      return transpose_strip<Gathers, T, Width / 2>(at, row_step, rows, columns, column, buffer);
  const int width = Io::kMasksEveryType ? int(min<int64_t>(left, Width)) : Width;
  column = min(column, columns - width);
  char* corner = at + column * size_of(T);
  Real* held = buffer + column * kLanes;
  for (; rows >= kLanes; rows -= kLanes) {
    transpose_block<Gathers, T, Width>(corner, row_step, kLanes, width, held);
    corner += kLanes * row_step;
    held += kLanes * columns;
  }
  if (rows) transpose_block<Gathers, T, Width>(corner, row_step, int(rows), width, held);
  return column + width;
}

// In the buffer, each kLanes contiguous rows are a vector for each column.
template <bool Gathers, Type T>
void transpose_window(char* at, int64_t row_step, int64_t rows, int64_t columns, Real* buffer) {
  for (int64_t column = 0; column < columns;)
    column = transpose_strip<Gathers, T>(at, row_step, rows, columns, column, buffer);
}

// Lane i of the result is lane source(i) of a and b, which are counted as one.
template <class R>
PKC_INLINE R shuffled(R a, R b, auto source) {
  return with_indices<sizeof(R) / sizeof(a[0])>(
      [&](auto... lane) PKC_LAMBDA { return __builtin_shufflevector(a, b, decltype(source)()(decltype(lane)())...); });
}

// Every Step-th Real of Step vectors, where Step is 2 or 3.
template <int Step, class V>
PKC_INLINE V load_every(const char* at) {
  const auto a = fetch<V>(at).v;
  const auto b = fetch<V>(at + sizeof(V)).v;
  const auto early = shuffled(a, b, [](int i) { return i * Step % (2 * kLanes); });
  const auto last = fetch<V>(at + (Step - 1) * sizeof(V)).v;
  return shuffled(early, last, [](int i) { return i * Step < 2 * kLanes ? i : i * Step - kLanes; });
}

// The loads span the elements between those wanted, but nothing past the last.
template <int Step, class V = Vector>
__attribute__((noinline)) void gather_every(const char* at, int64_t count, Real* buffer) {
  int64_t i = 0;
#pragma GCC unroll 2
  for (; i + kLanes < count; i += kLanes) store_reals(buffer + i, load_every<Step, V>(at + i * Step * sizeof(Real)));
  for (; i < count; ++i) buffer[i] = fetch<Real>(at + i * Step * sizeof(Real));
}

}  // namespace pkc::PKC_TARGET
