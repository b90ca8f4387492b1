// The pooling loop shape. Lanes go across the channels, of a copy of the data that a box of results depends on.
#pragma once
#include "cpu/io/volumes.h"
#include "cpu/loops/schedule.h"
#include "shapes/pooling.h"

namespace pkc::PKC_TARGET {

// Two vectors at a time repay the loops over a small window.
using PooledLanes = std::conditional_t<(kLanes > 1), Pair<Vector>, Vector>;
constexpr int kPooledChannels = kLanes * kVectors<PooledLanes>;

// One sample's part of a box. Each buffer has kPooledChannels Reals for a place.
struct PooledBox {
  const Range* reach[kSpace];  // by a result's index
  Range results[kSpace];
  const Real* data[2];
  int64_t start, steps[kSpace];  // the offset of the data's place 0, which may lie outside the copy
  Real* out[2];
};

// An op with its type erased, so that the code which walks the arrays is compiled once.
void run_pooling(const Call& call, Callback<int, int64_t, Range&> reach, Callback<const PooledBox&> pool);

template <class Op>
void pool_box(const Op op, const PooledBox box) {
  const auto read = [&](Place place) PKC_LAMBDA {
    const int64_t offset =
        box.start + place.of[0] * box.steps[0] + place.of[1] * box.steps[1] + place.of[2] * kPooledChannels;
    const auto of_input = [&](int slot) PKC_LAMBDA {
      return assemble<PooledLanes>([&](int i)
                                       PKC_LAMBDA { return load_reals(box.data[slot] + (offset + i * kLanes)); });
    };
    if constexpr (kInputs<Op> == 1)
      return of_input(0);
    else
      return tuple(of_input(0), of_input(1));
  };
  int64_t offset = 0;
  Ranges{box.results[0], box.results[1], box.results[2]}.each([&](Place place) PKC_LAMBDA {
    const Ranges ranges{box.reach[0][place.of[0]], box.reach[1][place.of[1]], box.reach[2][place.of[2]]};
    const auto results = tuple(op(place, ranges, read));
    each_index<kOutputs<Op>>([&](auto slot) PKC_LAMBDA {
      each_vector(get<slot>(results),
                  [&](Vector value, int i) PKC_LAMBDA { store_reals(box.out[slot] + offset + i * kLanes, value); });
    });
    offset += kPooledChannels;
  });
}

template <class Op>
void run_pooling(const Call& call, Op op) {
  op.measure(Volume(call, 0), Volume(call, kInputs<Op>));
  run_pooling(
      call, [&](int axis, int64_t index, Range& range) { range = op.reach(axis, index); },
      [&](const PooledBox& box) { pool_box(op, box); });
}

}  // namespace pkc::PKC_TARGET
