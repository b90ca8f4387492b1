// Cuts the places of a volume, with its batch, into boxes that follow each other in C order.
#pragma once
#include "core/volume.h"
#include "cpu/simd/vector.h"

namespace pkc::PKC_TARGET {

// The batch, and then the axes of space.
constexpr int kBoxAxes = 1 + kSpace;
PKC_INLINE constexpr int axis_in_volume(int box_axis) { return box_axis ? box_axis + 1 : 0; }

struct Box {
  int64_t first[kBoxAxes], count[kBoxAxes];

  int64_t places() const { return count[0] * count[1] * count[2] * count[3]; }

  PKC_OUTLINE Volume of(Volume whole) const {
    for (int axis = 0; axis < kBoxAxes; ++axis) whole = whole.sliced(axis_in_volume(axis), first[axis], count[axis]);
    return whole;
  }
};

// The size of the fewest equal parts that are each a multiple of `grain`, and at most `most` if that is one.
inline int64_t even_part(int64_t whole, int64_t most, int64_t grain = 1) {
  if (whole <= most) return max<int64_t>(whole, 1);
  return ceil_div(ceil_div(whole, ceil_div(whole, most)), grain) * grain;
}

class Boxes {
 public:
  Boxes() = default;
  PKC_OUTLINE Boxes(const Volume& volume, int64_t most_places) {
    for (int axis = kBoxAxes - 1; axis >= 0; --axis) {
      whole_[axis] = volume.shape[axis_in_volume(axis)];
      largest.count[axis] = even_part(whole_[axis], max<int64_t>(most_places, 1));
      most_places = largest.count[axis] < whole_[axis] ? 1 : most_places / largest.count[axis];
      along_[axis] = ceil_div(whole_[axis], largest.count[axis]);
      count *= along_[axis];
    }
  }

  PKC_OUTLINE Box operator[](int64_t number) const {
    Box box;
    for (int axis = kBoxAxes - 1; axis >= 0; --axis) {
      box.first[axis] = number % along_[axis] * largest.count[axis];
      box.count[axis] = min(largest.count[axis], whole_[axis] - box.first[axis]);
      number /= along_[axis];
    }
    return box;
  }

  Box largest{};
  int64_t count = 1;

 private:
  int64_t whole_[kBoxAxes], along_[kBoxAxes];
};

// Lists start + the sum of index * step, for each index of these counts in C order. The
// arguments count Reals, and the list has bytes.
PKC_OUTLINE void list_offsets(int64_t* to, int64_t start, const int64_t (&count)[kBoxAxes],
                              const int64_t (&step)[kBoxAxes]) {
  const int64_t length = count[3], last_step = step[3] * sizeof(Real);
  for (int64_t i = 0; i < count[0]; ++i)
    for (int64_t j = 0; j < count[1]; ++j)
      for (int64_t k = 0; k < count[2]; ++k, to += length) {
        const int64_t offset = (start + i * step[0] + j * step[1] + k * step[2]) * sizeof(Real);
#pragma omp simd
        for (int64_t l = 0; l < length; ++l) to[l] = offset + l * last_step;
      }
}

}  // namespace pkc::PKC_TARGET
