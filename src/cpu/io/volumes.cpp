#include "cpu/io/volumes.h"

namespace pkc::PKC_TARGET {
namespace {

struct Axis {
  int64_t length, stride, step;  // the stride is the volume's, and the step the buffer's
};

// A matrix whose columns are the lanes of the buffer.
struct Sheet {
  Axis rows, columns;
  Type type;
};
using Mover = void (*)(char* stored, Real* held, const Sheet&);

template <bool Reads, Type T>
void move_by_rows(char* stored, Real* held, const Sheet& sheet) {
  const Axis rows = sheet.rows;
  const int64_t columns = sheet.columns.length;
  const auto move = [&](int64_t column, auto live) PKC_LAMBDA {
    char* at = stored + column * size_of(T);
    Reads ? store_reals(held + column, Io::load<T>(at, live)) : Io::store<T>(at, load_reals(held + column), live);
  };
  for (int64_t row = 0; row < rows.length; ++row, stored += rows.stride, held += rows.step) {
    if (columns < kLanes) {
      move(0, int(columns));
      continue;
    }
    int64_t column = 0;
    for (; column + kLanes <= columns; column += kLanes) move(column, Full{});
    if (column == columns) continue;
    // A last vector that overlaps the one before it is quicker than a part of one.
    if (Reads) store_reals(held + column, 0);
    move(columns - kLanes, Full{});
  }
}

// Up to kLanes rows, which are contiguous in the volume, of `live` columns.
template <bool Reads, Type T>
PKC_INLINE void move_square(char* stored, int64_t stride, Real* held, int64_t step, auto rows, auto columns) {
  const int count = live_count<Vector>(rows);
  const int live = live_count<Vector>(columns);
  Vector square[kLanes];
  PKC_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    if constexpr (Reads)
      square[i] = i < live ? Io::load<T>(stored + i * stride, rows) : Vector(0);
    else
      square[i] = i < count ? load_reals(held + i * step) : Vector(0);
  }
  Io::transpose(square);
  PKC_UNROLL
  for (int i = 0; i < kLanes; ++i) {
    if (Reads && i < count) store_reals(held + i * step, square[i]);
    if (!Reads && i < live) Io::store<T>(stored + i * stride, square[i], rows);
  }
}

template <bool Reads, Type T>
void move_by_columns(char* stored, Real* held, const Sheet& sheet) {
  const int64_t rows = sheet.rows.length, step = sheet.rows.step;
  const int64_t columns = sheet.columns.length, stride = sheet.columns.stride;
  for (int64_t column = 0; column < columns; column += kLanes, stored += kLanes * stride, held += kLanes) {
    const int live = int(min<int64_t>(kLanes, columns - column));
    for (int64_t next = 0; next < rows; next += kLanes) {
      const int64_t row = max<int64_t>(min(next, rows - kLanes), 0);
      char* corner = stored + row * size_of(T);
      if (rows >= kLanes && live == kLanes)
        move_square<Reads, T>(corner, stride, held + row * step, step, Full{}, Full{});
      else
        move_square<Reads, T>(corner, stride, held + row * step, step, int(min<int64_t>(rows, kLanes)), live);
    }
  }
}

template <bool Reads, bool IsIndices>
void move_elements(char* stored, Real* held, const Sheet& sheet) {
  const Axis rows = sheet.rows, columns = sheet.columns;
  const Type type = sheet.type;
  for (int64_t row = 0; Reads && row < rows.length; ++row)
    store_reals(held + row * rows.step + whole_vectors(columns.length) - kLanes, 0);
  const bool by_rows = uint64_t(columns.stride) <= uint64_t(rows.stride) || rows.length == 1;
  const Axis outer = by_rows ? rows : columns;
  const Axis inner = by_rows ? columns : rows;
  for (int64_t i = 0; i < outer.length; ++i, stored += outer.stride, held += outer.step)
    for (int64_t j = 0; j < inner.length; ++j) {
      char* at = stored + j * inner.stride;
      Real& value = held[j * inner.step];
      if constexpr (Reads)
        value = IsIndices ? from_bits(Format<Real>::Word(fetch<int64_t>(at))) : read<Real>(at, type);
      else
        IsIndices ? put(at, int64_t(bits(value))) : write(at, type, value);
    }
}

template <bool Reads>
Mover mover_for(const Sheet& sheet) {
  Mover mover = move_elements<Reads, false>;
  if constexpr (kLanes > 1)
    with_vector_type(sheet.type, [&](auto tag) {
      if (sheet.rows.stride == size_of(sheet.type)) mover = move_by_columns<Reads, tag.value>;
      if (sheet.columns.stride == size_of(sheet.type)) mover = move_by_rows<Reads, tag.value>;
    });
  return mover;
}

// A sheet's rows are the axis with the least stride, together with any that continue it in the volume and the buffer.
void move(const Volume& volume, Real* buffer, const Steps& steps, Mover (*choose)(const Sheet&)) {
  if (!volume.size()) return;
  Axis axes[kVolumeAxes - 1];
  int count = 0;
  for (int axis = kVolumeAxes - 1; axis >= 0; --axis) {
    if (axis == steps.lane_axis || volume.shape[axis] == 1) continue;
    const Axis own{volume.shape[axis], volume.stride[axis], steps.of[axis]};
    Axis* inner = count ? &axes[count - 1] : nullptr;
    if (inner && own.stride == inner->stride * inner->length && own.step == inner->step * inner->length)
      inner->length *= own.length;
    else
      axes[count++] = own;
  }
  for (int i = 1; i < count; ++i)
    if (uint64_t(axes[i].stride) < uint64_t(axes[0].stride)) std::swap(axes[i], axes[0]);
  for (; count < kVolumeAxes - 1; ++count) axes[count] = {1, 0, 0};

  const Sheet sheet{axes[0], {volume.shape[steps.lane_axis], volume.stride[steps.lane_axis], 1}, volume.type};
  const Mover mover = choose(sheet);
  for (int64_t i = 0; i < axes[3].length; ++i)
    for (int64_t j = 0; j < axes[2].length; ++j) {
      char* stored = volume.data + i * axes[3].stride + j * axes[2].stride;
      Real* held = buffer + i * axes[3].step + j * axes[2].step;
      for (int64_t k = 0; k < axes[1].length; ++k) mover(stored + k * axes[1].stride, held + k * axes[1].step, sheet);
    }
}

}  // namespace

void read_volume(const Volume& from, Real* to, Steps steps) { move(from, to, steps, mover_for<true>); }

void write_volume(const Volume& to, const Real* from, Steps steps) {
  move(to, const_cast<Real*>(from), steps, mover_for<false>);
}

void read_indices(const Volume& from, Real* to, Steps steps) {
  move(from, to, steps, [](const Sheet&) -> Mover { return move_elements<true, true>; });
}

void write_indices(const Volume& to, const Real* from, Steps steps) {
  move(to, const_cast<Real*>(from), steps, [](const Sheet&) -> Mover { return move_elements<false, true>; });
}

}  // namespace pkc::PKC_TARGET
