// The loop shape for sets of planes. Lanes go along a plane. Planes that are not contiguous Reals go through a copy.
#pragma once
#include "cpu/io/volumes.h"
#include "cpu/loops/schedule.h"
#include "shapes/planes.h"

namespace pkc::PKC_TARGET {

// One set's planes, as contiguous Reals.
struct SetOfPlanes {
  int64_t number;
  Range samples, channels;
  int64_t places;
  struct {
    char* first;
    int64_t sample_stride, channel_stride;
  } of[3];
};

void run_planes(const Call& call, const PlanesParams& params, Callback<const SetOfPlanes&> run);

template <class Op>
class PlaneSet {
 public:
  static constexpr bool leads = true;
  const int64_t number;

  PlaneSet(const Op& op, const typename Op::Operands& all, const SetOfPlanes& planes)
      : number(planes.number), op_(op), all_(all), planes_(planes) {}

  template <template <class> class... Reducer>
  Tuple<Reducer<Real>...> reduce(auto terms) const {
    Tuple<Reducer<Vector>...> lanes{};
    each_piece([&](auto own, char* const* starts, int64_t count) PKC_LAMBDA {
      Tuple<Reducer<Vector>...> held = lanes;
      const int64_t whole = count / kLanes;
      for (int64_t i = 0; i < whole; ++i) add(held, with_inputs(terms, own, starts, i, Full{}));
      if (const int live = count % kLanes; kLanes > 1 && live) {
        const auto found = with_inputs(terms, own, starts, whole, live);
        with_indices<sizeof...(Reducer)>([&](auto... i) PKC_LAMBDA {
          add(held, tuple(Reducer<Vector>::only(Io::first_lanes(live), get<i>(found))...));
        });
      }
      settle(held, int(ceil_div(count, kLanes)));
      lanes = held;
    });
    Tuple<Reducer<Real>...> merged{};
    each_index<sizeof...(Reducer)>([&](auto i) PKC_LAMBDA { merge_lanes(get<i>(lanes), get<i>(merged)); });
    return merged;
  }

  void map(auto function) const {
    each_piece([&](auto own, char* const* starts, int64_t count) PKC_LAMBDA {
      const auto step = [&](int64_t i, auto live) PKC_LAMBDA {
        Io::store<kTypeOf<Real>>(starts[kInputs<Op>] + i * sizeof(Vector), with_inputs(function, own, starts, i, live),
                                 live);
      };
#pragma GCC unroll 2
      for (int64_t i = 0; i < count / kLanes; ++i) step(i, Full{});
      if (count % kLanes) step(count / kLanes, int(count % kLanes));
    });
  }

 private:
  static PKC_INLINE auto with_inputs(auto function, auto own, char* const* starts, int64_t i, auto live) {
    return with_indices<kInputs<Op>>([&](auto... slot) PKC_LAMBDA {
      return function(own, Io::load<kTypeOf<Real>>(starts[slot] + i * sizeof(Vector), live)...);
    });
  }

  template <class One>
  static PKC_OUTLINE void merge_lanes(const auto& lanes, One& merged) {
    for (int lane = 0; lane < kLanes; ++lane) merged.merge(lane_of<One>(lanes, lane));
    merged.settle(0);
  }

  // A piece is as much of a plane as a reducer may take before it settles.
  PKC_INLINE void each_piece(auto use) const {
    constexpr int64_t kPiece = kStepsBetweenSettles * kLanes;
    cpu::Progress progress;
    for (int64_t sample = 0; sample < planes_.samples.count; ++sample)
      for (int64_t channel = 0; channel < planes_.channels.count; ++channel) {
        const auto own = op_.own(all_, planes_.samples.first + sample, planes_.channels.first + channel);
        for (int64_t place = 0; place < planes_.places; place += kPiece) {
          char* starts[kInputs<Op> + 1];
          each_index<kInputs<Op> + 1>([&](int slot) PKC_LAMBDA {
            const auto& array = planes_.of[slot];
            starts[slot] =
                array.first + sample * array.sample_stride + channel * array.channel_stride + place * sizeof(Real);
          });
          use(own, starts, min(kPiece, planes_.places - place));
          progress.add(kPiece);
        }
      }
  }

  const Op& op_;
  const typename Op::Operands& all_;
  const SetOfPlanes& planes_;
};

template <class Op>
void run_planes(const Call& call, const Op& op) {
  const auto all = first_operands<Op>(call);
  run_planes(call, op, [&](const SetOfPlanes& planes) {
    const PlaneSet<Op> set(op, all, planes);
    op.run(all, set);
  });
}

}  // namespace pkc::PKC_TARGET
