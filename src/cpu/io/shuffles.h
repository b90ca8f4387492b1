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

// Reads every Step-th Real, where Step is 2 or 3. The loads span the elements between, but nothing past the last.
template <int Step, class V = Vector>
void gather_every(const char* at, int64_t count, Real* buffer) {
  int64_t i = 0;
  for (; i + kLanes < count; i += kLanes) {
    const auto part = [&](int k) PKC_LAMBDA { return fetch<V>(at + (i * Step + k * kLanes) * sizeof(Real)).v; };
    store_reals(buffer + i, with_indices<kLanes>([&](auto... lane) PKC_LAMBDA {
                  const auto early =
                      __builtin_shufflevector(part(0), part(1), decltype(lane)() * Step % (2 * kLanes)...);
                  return V(__builtin_shufflevector(
                      early, part(Step - 1),
                      (decltype(lane)() * Step < 2 * kLanes ? decltype(lane)() : decltype(lane)() * Step - kLanes)...));
                }));
  }
  for (; i < count; ++i) buffer[i] = fetch<Real>(at + i * Step * sizeof(Real));
}

}  // namespace pkc::PKC_TARGET
