// An array of (batch, channels, depth, height, width), which stands for one of one to three axes of space.
//
// In a Call, each input and output of such an op has four axes of its own among those that count rows, in the order of
// the operands. Its fifth axis is its row.
#pragma once
#include "core/operands.h"

namespace pkc::PKC_TARGET {

constexpr int kSpace = 3;  // axes
constexpr int kVolumeAxes = 2 + kSpace;

struct Place {
  int64_t of[kSpace];
};

struct Volume {
  char* data;
  Type type;
  int64_t shape[kVolumeAxes], stride[kVolumeAxes];  // the strides are in bytes

  Volume() = default;
  PKC_INLINE Volume(const auto& call, int slot) : data(call.operand[slot].data), type(call.operand[slot].type) {
    constexpr int kLast = kVolumeAxes - 1;
    PKC_UNROLL
    for (int axis = 0; axis < kLast; ++axis) {
      shape[axis] = call.shape[kLast * slot + axis];
      stride[axis] = call.operand[slot].stride[kLast * slot + axis];
    }
    shape[kLast] = call.operand[slot].length;
    stride[kLast] = call.operand[slot].step;
  }

  PKC_INLINE bool present() const { return type != Type::Absent; }
  PKC_INLINE int64_t places() const { return shape[2] * shape[3] * shape[4]; }
  PKC_INLINE int64_t size() const { return shape[0] * shape[1] * places(); }

  PKC_INLINE char* at(int64_t sample, int64_t channel, Place place) const {
    const int64_t in_plane = place.of[0] * stride[2] + place.of[1] * stride[3] + place.of[2] * stride[4];
    return data + sample * stride[0] + channel * stride[1] + in_plane;
  }

  // The place that is so many after the first in C order.
  PKC_INLINE Place place(int64_t number) const {
    return {number / shape[4] / shape[3], number / shape[4] % shape[3], number % shape[4]};
  }

  PKC_INLINE Volume sliced(int axis, int64_t first, int64_t count, int64_t step = 1) const {
    Volume part = *this;
    part.data += first * stride[axis];
    part.shape[axis] = count;
    part.stride[axis] *= step;
    return part;
  }

  PKC_INLINE Volume swapped(int a, int b) const {
    Volume other = *this;
    other.shape[a] = shape[b];
    other.shape[b] = shape[a];
    other.stride[a] = stride[b];
    other.stride[b] = stride[a];
    return other;
  }
};

// How a window moves over the axes of space. Each of its elements is a tap.
struct Sliding {
  int64_t size[kSpace], stride[kSpace], padding[kSpace], dilation[kSpace];

  PKC_INLINE int64_t taps() const { return size[0] * size[1] * size[2]; }
  // From the first tap to the last, with both.
  PKC_INLINE int64_t span(int axis) const { return (size[axis] - 1) * dilation[axis] + 1; }
  // Where a tap of a window lies. It may be in the padding.
  PKC_INLINE int64_t position(int axis, int64_t window, int64_t tap) const {
    return window * stride[axis] - padding[axis] + tap * dilation[axis];
  }
};

// The indices first, first + step, and so on.
struct Range {
  int64_t first, count, step = 1;
};

struct Ranges {
  Range of[kSpace];

  // Calls use(Place) in C order.
  PKC_INLINE void each(auto use) const {
    for (int64_t i = 0, d = of[0].first; i < of[0].count; ++i, d += of[0].step)
      for (int64_t j = 0, h = of[1].first; j < of[1].count; ++j, h += of[1].step)
        for (int64_t k = 0, w = of[2].first; k < of[2].count; ++k, w += of[2].step) use(Place{d, h, w});
  }
};

// The numbers i below `count` for which start + i step is in [low, high).
PKC_INLINE Range steps_within(int64_t start, int64_t step, int64_t count, int64_t low, int64_t high) {
  const int64_t first = start >= low ? 0 : ceil_div(low - start, step);
  const int64_t end = start >= high ? 0 : min(count, ceil_div(high - start, step));
  return {first, max<int64_t>(end - first, 0)};
}

}  // namespace pkc::PKC_TARGET
