// A pooling op finds each result from a box of its data's places, in the same sample and channel. It provides:
//
//   operator()(Place, Ranges, read)    the results at this place, from the box that `reach` gave for it
//
// read(Place) gives the inputs' values there, for any lane type. Several values or results are a `tuple`. A second
// input or output holds indices of places, as the bits of a lane.
//
// A backward op gathers from the windows that cover its place, in their order, and so needs no atomics.
#pragma once
#include "core/volume.h"

namespace pkc::PKC_TARGET {

struct PoolingParams {
  Sliding sliding;
  int64_t is_adaptive;     // if so, the windows share out the whole axis, and `sliding` is not used
  int64_t counts_padding;  // in a mean's divisor
  int64_t divisor;         // or 0, for the size of the window
};

template <bool IsBackward>
struct PoolingOp : PoolingParams {
  static constexpr Shape kShape = Shape::Pooling;
  using Params = PoolingParams;

  int64_t length[kSpace], windows[kSpace];  // of what is pooled, and of what that gives

  explicit PoolingOp(Params params) : PoolingParams(params) {}

  void measure(const Volume& data, const Volume& result) {
    for (int axis = 0; axis < kSpace; ++axis) {
      length[axis] = (IsBackward ? result : data).shape[2 + axis];
      windows[axis] = (IsBackward ? data : result).shape[2 + axis];
    }
  }

  // The data's indices along an axis that the result at this index depends on.
  PKC_OUTLINE Range reach(int axis, int64_t index) const {
    if (is_adaptive) return IsBackward ? share(index, windows[axis], length[axis]) : adaptive_window(axis, index);
    const int64_t padding = sliding.padding[axis];
    if (IsBackward)
      return steps_within(-padding, sliding.stride[axis], windows[axis], index + 1 - sliding.span(axis), index + 1);
    const int64_t start = sliding.position(axis, index, 0);
    const Range taps = steps_within(start, sliding.dilation[axis], sliding.size[axis], 0, length[axis]);
    return {sliding.position(axis, index, taps.first), taps.count, sliding.dilation[axis]};
  }

  PKC_INLINE int64_t index_of(Place place) const {
    return (place.of[0] * length[1] + place.of[1]) * length[2] + place.of[2];
  }

  // What the sum of a window is divided by.
  PKC_INLINE int64_t divisor_of(Place window) const {
    return divisor ? divisor : extent(0, window.of[0]) * extent(1, window.of[1]) * extent(2, window.of[2]);
  }

 private:
  // The indices below `whole` that one of `parts` equal parts touches.
  static PKC_INLINE Range share(int64_t part, int64_t whole, int64_t parts) {
    const int64_t first = part * whole / parts;
    return {first, ceil_div((part + 1) * whole, parts) - first};
  }

  PKC_OUTLINE Range adaptive_window(int axis, int64_t index) const { return share(index, length[axis], windows[axis]); }

  PKC_INLINE int64_t extent(int axis, int64_t index) const {
    if (is_adaptive) return adaptive_window(axis, index).count;
    const int64_t margin = counts_padding ? sliding.padding[axis] : 0;
    const int64_t start = sliding.position(axis, index, 0);
    return min(start + sliding.size[axis], length[axis] + margin) - max(start, -margin);
  }
};

}  // namespace pkc::PKC_TARGET
