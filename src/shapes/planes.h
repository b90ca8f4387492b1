// An op on sets of planes. Its inputs and its one output are volumes with one axis of space, and a plane is one
// channel of one sample. A set is some neighbouring channels, of one sample or of all. The op provides:
//
//   Own own(Operands, sample, channel)    the numbers that are the same throughout a plane
//   run(Operands, set)                    its work on one set
//
// A set has these, where V is any lane type and the reducers are those of shapes/reducers.h:
//
//   reduce<Reducer...>(terms)    a Tuple of the reducers, on one lane, after terms(Own, V input...) for each element
//   map(function)                writes function(Own, V input...) for each element
//   number                       its place among the sets, by sample and then by channel
//   leads                        whether this is the one caller that writes the set's single values
#pragma once
#include "core/volume.h"
#include "shapes/reducers.h"

namespace pkc::PKC_TARGET {

struct PlanesParams {
  int64_t set_samples, set_channels;
  int64_t set_size;  // in elements
  double eps;
  // Plane (sample, channel) takes the statistics at sample * groups + channel / group_channels. In a batch norm, all
  // the samples share them, so `groups` is 0.
  int64_t groups, group_channels;
  int64_t has_given_variance;  // whether the statistics are constants, and a variance stands in place of a scale

  // How many sets a channel has. All the samples are one set, even if there are none.
  PKC_INLINE int64_t sets_down(int64_t samples) const { return set_samples == samples ? 1 : samples; }
};

struct PlanesOp : PlanesParams {
  static constexpr Shape kShape = Shape::Planes;
  using Params = PlanesParams;

  explicit PlanesOp(Params params) : PlanesParams(params) {}
};

}  // namespace pkc::PKC_TARGET
