#include "cpu/windows/stage.h"

namespace pkc::PKC_TARGET {

Stage::Stage(const Sliding& sliding, const Box& largest, int64_t lanes) : sliding_(sliding), has_lanes_(lanes) {
  int64_t step = lanes ? pitch_for(lanes) : 1;
  for (int axis = kSpace - 1; axis >= 0; --axis) {
    const int64_t windows = largest.count[1 + axis], taps = sliding.size[axis];
    // Whole vectors are read along the last axis, which repays some unused elements.
    const bool is_plain = covered(axis, windows) <= (axis == kSpace - 1 && !lanes ? 4 : 1) * windows * taps;
    axes_[axis] = is_plain ? Axis{true, step, sliding.stride[axis] * step, sliding.dilation[axis] * step}
                           : Axis{false, step, step, windows * step};
    step *= is_plain ? covered(axis, windows) : windows * taps;
    if (axis == kSpace - 1 && !lanes) step += kLanes - 1;  // for the zeros that fill up a row's last vector
  }
  sample_step_ = step;
  channel_step_ = pitch_for(step * largest.count[0]);
}

void Stage::start(const Box& box, Real* memory, int64_t channels, const Volume& image) {
  box_ = box;
  memory_ = memory;
  bool has_padding = false;
  for (int axis = 0; axis < kSpace; ++axis) {
    const int64_t first = box_.first[1 + axis], last = first + box_.count[1 + axis] - 1;
    has_padding |= sliding_.position(axis, first, 0) < 0;
    has_padding |= sliding_.position(axis, last, sliding_.size[axis] - 1) >= image.shape[2 + axis];
  }
  if (has_padding) memset(memory, 0, channels * channel_step_ * sizeof(Real));
}

void Stage::fill(int64_t channel, const Volume& image) const {
  fill_along(0, image.sliced(0, box_.first[0], box_.count[0]), memory_ + channel * channel_step_);
}

void Stage::fill_along(int axis, Volume image, Real* to) const {
  if (axis == kSpace) {
    const Steps steps{{sample_step_, has_lanes_ ? 1 : channel_step_, axes_[0].step, axes_[1].step, axes_[2].step},
                      has_lanes_ ? 1 : kVolumeAxes - 1};
    return read_volume(image, to, steps);
  }
  const Axis& own = axes_[axis];
  const int64_t windows = box_.count[1 + axis];
  const int64_t length = own.is_plain ? covered(axis, windows) : windows;
  const int64_t stride = own.is_plain ? 1 : sliding_.stride[axis];
  for (int64_t piece = 0; piece < (own.is_plain ? 1 : sliding_.size[axis]); ++piece) {
    const int64_t start = sliding_.position(axis, box_.first[1 + axis], piece);
    const Range inside = steps_within(start, stride, length, 0, image.shape[2 + axis]);
    if (!inside.count) continue;
    const Volume part = image.sliced(2 + axis, start + inside.first * stride, inside.count, stride);
    fill_along(axis + 1, part, to + piece * own.tap_step + inside.first * own.step);
  }
}

void Stage::list_windows(int64_t* to) const {
  list_offsets(to, 0, box_.count, {sample_step_, axes_[0].window_step, axes_[1].window_step, axes_[2].window_step});
}

void Stage::list_taps(int64_t* to, int64_t channels) const {
  const int64_t* size = sliding_.size;
  list_offsets(to, 0, {channels, size[0], size[1], size[2]},
               {channel_step_, axes_[0].tap_step, axes_[1].tap_step, axes_[2].tap_step});
}

}  // namespace pkc::PKC_TARGET
