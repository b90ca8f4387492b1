// A copy of the part of an image that a box of windows covers, for a few channels, with zeros for the padding. Each tap
// of each window is then at the sum of two offsets, so nothing is unfolded.
#pragma once
#include "cpu/io/volumes.h"
#include "cpu/windows/boxes.h"

namespace pkc::PKC_TARGET {

class Stage {
 public:
  // With `lanes`, each element has a value for each of up to so many groups. With 0 it is one Real.
  Stage(const Sliding& sliding, const Box& largest, int64_t lanes);

  int64_t channel_size() const { return channel_step_; }  // in Reals

  // Turns to a box. It leaves the zeros that no `fill` then changes.
  void start(const Box& box, Real* memory, int64_t channels, const Volume& image);

  // From this channel of the stage on. With lanes, it fills only that one, and the image's channels are the groups.
  void fill(int64_t channel, const Volume& image) const;

  void list_windows(int64_t* to) const;
  void list_taps(int64_t* to, int64_t channels) const;  // of each channel in turn

 private:
  // Windows that lie far apart, or taps that do, would leave most of a plain copy unused. Such an axis has one piece
  // for each tap, with an element for each window.
  struct Axis {
    bool is_plain;
    int64_t step, window_step, tap_step;  // to the next element, window and tap
  };

  int64_t covered(int axis, int64_t windows) const {
    return (windows - 1) * sliding_.stride[axis] + sliding_.span(axis);
  }
  void fill_along(int axis, Volume image, Real* to) const;

  Sliding sliding_;
  Box box_{};
  bool has_lanes_;
  Axis axes_[kSpace];
  int64_t sample_step_, channel_step_;
  Real* memory_ = nullptr;
};

}  // namespace pkc::PKC_TARGET
