// The part of a row that one block works on, and the loop over it that every pass uses.
#pragma once
#include <cuda_pipeline.h>

#include "cuda/io/lines.h"
#include "cuda/kernels/team.h"
#include "shapes/row.h"

namespace pkc::PKC_TARGET {

// Applies `change` to each value in a loop that is not unrolled, and still keeps them in registers.
template <int N>
PKC_IN_KERNEL void in_turn(float (&values)[N], float (&others)[N], auto change) {
  PKC_NO_UNROLL
  for (int turn = 0; turn < N; ++turn) {
    const float changed = change(values[0], others[0]);
    const float other = others[0];
    PKC_UNROLL
    for (int k = 0; k + 1 < N; ++k) {
      values[k] = values[k + 1];
      others[k] = others[k + 1];
    }
    values[N - 1] = changed;
    others[N - 1] = other;
  }
}

template <class Op, Type T>
class Slice {
 public:
  using C = Computed<T>;
  static constexpr int N = kPackCount<T>;

  PKC_IN_KERNEL Slice(const CallFor<Op>& call, const Op& op, const Team& team, TeamShape shape)
      : op_(op), team_(team), lines_(call, team.row) {
    // The first block also takes the loose head, and the last the loose tail, so that each has one range of columns.
    const Cut<T> cut(lines_.at(0, 0), call.width, shape.packed);
    const int64_t units = shape.packed ? cut.packs : call.width;
    const int64_t share = (units + team.blocks - 1) >> (31 - __clz(team.blocks));
    const int64_t first = min(units, team.block * share);
    const int64_t end = min(units, first + share);
    const bool last = team.block == team.blocks - 1;
    packs_ = shape.packed ? end - first : 0;
    first_column_ = shape.packed ? cut.column_of_pack(first) : first;
    begin_ = team.block == 0 ? 0 : first_column_;
    end_ = last ? call.width : shape.packed ? cut.column_of_pack(end) : end;
    source_ = reinterpret_cast<const uint4*>(lines_.at(0, first_column_));
    if constexpr (kTransforms<Op>) transforms_ = op.transform.active();
  }

  // A thread later reads only the packs that it fetched, so the cache needs no barrier.
  PKC_IN_KERNEL void fetch_into(uint4* cache) {
    for (int i = team_.thread; i < int(packs_); i += team_.threads) __pipeline_memcpy_async(cache + i, source_ + i, 16);
    __pipeline_commit();
    source_ = cache;
  }
  PKC_IN_KERNEL void wait_for_fetch() const { __pipeline_wait_prior(0); }

  PKC_IN_KERNEL int64_t begin() const { return begin_; }
  PKC_IN_KERNEL int64_t end() const { return end_; }

  // Calls take(inputs...) for each of this thread's elements. Calls pause(count) after each stretch of at most
  // kStepsBetweenSettles of them.
  template <int Inputs>
  PKC_IN_KERNEL void read(auto take, auto pause) const {
    walk(
        [&](int64_t column, const auto& pack) {
          float data[N];
          unpack(pack, data);
          lines_.template each_of_pack<Inputs>(column, data, [&](int, auto... inputs) { take(inputs...); });
        },
        [&](int64_t column) {
          lines_.template with_element<Inputs>(column, transformed(lines_.element(0, column)), take);
        },
        pause);
  }

  // The same for the data alone, with each pack left as it is stored. False if it is transformed.
  PKC_IN_KERNEL bool read_stored(auto take_pack, auto take) const {
    if (transforms_) return false;
    walk([&](int64_t, const auto& pack) { take_pack(pack); }, [&](int64_t column) { take(lines_.element(0, column)); },
         [](int) {});
    return true;
  }

  PKC_IN_KERNEL void map(const PerRowOf<Op, C>& per_row) const {
    walk(
        [&](int64_t column, const auto& pack) {
          float data[N];
          unpack(pack, data);
          float results[kOutputs<Op>][N];
          lines_.map_pack(column, data, results, [&](int, auto... inputs) { return op_.map(per_row, inputs...); });
          carry_back(pack, results[0]);
          lines_.store_pack(column, results);
        },
        [&](int64_t column) {
          const C raw = lines_.element(0, column);
          auto results = lines_.template with_element<kInputs<Op>>(
              column, transformed(raw), [&](auto... inputs) { return tuple(op_.map(per_row, inputs...)); });
          if constexpr (kTransforms<Op>)
            if (transforms_) get<0>(results) = carried_back(op_.transform, get<0>(results), raw);
          lines_.store_element(column, results);
        },
        [](int) {});
  }

  PKC_IN_KERNEL void clear_outputs() const {
    if constexpr (kPacks<T>) {
      const float zeros[kOutputs<Op>][N] = {};
      for (int64_t i = team_.thread; i < packs_; i += team_.threads) lines_.store_pack(first_column_ + i * N, zeros);
    }
    const auto zeros = with_indices<kOutputs<Op>>([](auto... i) { return tuple(C(i * 0)...); });
    each_loose([&](int64_t column) { lines_.store_element(column, zeros); });
  }

 private:
  PKC_IN_KERNEL void each_loose(auto use) const {
    const int64_t packed = packs_ * N;
    PKC_NO_UNROLL
    for (int64_t column = begin_ + team_.thread; column < end_ - packed; column += team_.threads)
      use(column < first_column_ ? column : column + packed);
  }

  PKC_IN_KERNEL void walk(auto use_pack, auto use_element, auto pause) const {
    if constexpr (kPacks<T>) {
      const int stretch = kStepsBetweenSettles / N * team_.threads;
      PKC_NO_UNROLL
      for (int64_t first = 0; first < packs_; first += stretch) {
        const int count = int(min<int64_t>(stretch, packs_ - first));
        const auto* packs = reinterpret_cast<const Pack<T>*>(source_ + first);
        const int64_t column = first_column_ + first * N;
        int taken = 0;
        PKC_NO_UNROLL
        for (int i = team_.thread; i < count; i += team_.threads) {
          use_pack(column + i * N, Pack<T>(packs[i]));
          taken += N;
        }
        pause(taken);
      }
    }
    int taken = 0;
    each_loose([&](int64_t column) {
      use_element(column);
      if (++taken < kStepsBetweenSettles) return;
      pause(taken);
      taken = 0;
    });
    pause(taken);
  }

  PKC_IN_KERNEL void unpack(const auto& pack, float (&data)[N]) const {
    pack.unpack(data);
    if constexpr (kTransforms<Op>) {
      float unused[N] = {};
      if (transforms_) in_turn(data, unused, [&](float raw, float) { return op_.transform.apply(raw); });
    }
  }

  PKC_IN_KERNEL void carry_back(const auto& pack, float (&values)[N]) const {
    if constexpr (kTransforms<Op>) {
      if (!transforms_) return;
      float raw[N];
      pack.unpack(raw);
      in_turn(values, raw, [&](float gradient, float x) { return op_.transform.backward(gradient, x); });
    }
  }

  PKC_IN_KERNEL C transformed(C raw) const {
    if constexpr (kTransforms<Op>)
      if (transforms_) return applied(op_.transform, raw);
    return raw;
  }

  const Op& op_;
  const Team& team_;
  const Lines<Op, T> lines_;
  int64_t packs_, first_column_, begin_, end_;
  const uint4* source_;
  bool transforms_ = false;
};

}  // namespace pkc::PKC_TARGET
