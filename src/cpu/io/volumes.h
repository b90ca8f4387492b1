// Moves a volume of any type and layout into a buffer of Reals, and results back out.
#pragma once
#include "core/volume.h"
#include "cpu/io/panels.h"

namespace pkc::PKC_TARGET {

// The Reals from one element of a buffer to the next, along each axis. Lanes lie along the axis that has a step of 1.
struct Steps {
  int64_t of[kVolumeAxes];
  int lane_axis = 1;
};

// The channels of each place side by side, and the places in C order at this pitch.
PKC_INLINE Steps interleaved(const Volume& volume, int64_t pitch) {
  const int64_t row = volume.shape[4] * pitch;
  const int64_t layer = volume.shape[3] * row;
  return {{volume.shape[2] * layer, 1, layer, row, pitch}};
}

// A pitch of whole vectors for so many Reals, whose multiples spread over all the sets of the cache.
PKC_INLINE int64_t pitch_for(int64_t count) {
  constexpr int64_t kLine = 64 / sizeof(Real);
  return count <= kLine ? whole_vectors(count) : (ceil_div(count, kLine) | 1) * kLine;
}

// Along the axis of the lanes, a buffer has room for whole vectors. Reading may fill the last one up with zeros.
void read_volume(const Volume& from, Real* to, Steps steps);
void write_volume(const Volume& to, const Real* from, Steps steps);

// The same for a volume of int64 indices, which a buffer holds as the bits of Reals.
void read_indices(const Volume& from, Real* to, Steps steps);
void write_indices(const Volume& to, const Real* from, Steps steps);

}  // namespace pkc::PKC_TARGET
