// The part of a row that one block works on, and the loop over it that every pass uses.
#pragma once
#include <cuda_pipeline.h>

#include "cuda/io/pack.h"
#include "cuda/kernels/team.h"
#include "ops/labels.h"

namespace pkc::PKC_TARGET {

// Applies `change` to each value in a loop that is not unrolled, and still keeps them in registers.
template <int N, class Change>
__device__ __forceinline__ void in_turn(float (&values)[N], float (&others)[N], Change change) {
  PKC_NO_UNROLL
  for (int turn = 0; turn < N; ++turn) {
    const float changed = change(values[0], others[0]), other = others[0];
    PKC_UNROLL
    for (int k = 0; k + 1 < N; ++k) values[k] = values[k + 1], others[k] = others[k + 1];
    values[N - 1] = changed, others[N - 1] = other;
  }
}

template <class Op, Type T>
class Slice {
 public:
  using C = Computed<T>;
  static constexpr int N = kPackCount<T>;

  __device__ __forceinline__ Slice(const Call& call, const Op& op, const Team& team, TeamShape shape)
      : op_(op),
        team_(team),
        data_(call, kData, team.row),
        second_(call, kSecond, team.row),
        third_(call, kThird, team.row),
        out_(call, kOut, team.row),
        cut_(data_.at(0), call.width, shape.packed) {
    // The first block also takes the loose head, and the last the loose tail, so that each has one range of columns.
    const int64_t units = shape.packed ? cut_.packs : call.width,
                  share = (units + team.blocks - 1) >> (31 - __clz(team.blocks));
    const int64_t first = min(units, team.block * share), end = min(units, first + share);
    const bool last = team.block == team.blocks - 1;
    packs_ = shape.packed ? end - first : 0, first_column_ = shape.packed ? cut_.column_of_pack(first) : first;
    begin_ = team.block == 0 ? 0 : first_column_;
    end_ = last ? call.width : shape.packed ? cut_.column_of_pack(end) : end;
    source_ = reinterpret_cast<const uint4*>(data_.at(first_column_));
    if constexpr (Op::kTransforms) transforms_ = op.transform.active();
  }

  // A thread later reads only the packs that it fetched, so the cache needs no barrier.
  __device__ __forceinline__ void fetch_into(uint4* cache) {
    for (int i = team_.thread; i < int(packs_); i += team_.threads) __pipeline_memcpy_async(cache + i, source_ + i, 16);
    __pipeline_commit();
    source_ = cache;
  }
  __device__ __forceinline__ void wait_for_fetch() const { __pipeline_wait_prior(0); }

  __device__ __forceinline__ int64_t begin() const { return begin_; }
  __device__ __forceinline__ int64_t end() const { return end_; }

  // Calls take(inputs) for each of this thread's elements. Calls pause(count) after
  // each stretch of at most kTermsBetweenCarries elements.
  template <int InputCount, class Take, class Pause>
  __device__ __forceinline__ void read(Take take, Pause pause) const {
    walk(
        [&](int64_t column, const auto& pack) {
          Inputs<C> in[N];
          load<InputCount>(column, pack, in);
          PKC_UNROLL
          for (const Inputs<C>& each : in) take(each);
        },
        [&](int64_t column) { take(get<InputCount>(column, data_.get(column))); }, pause);
  }

  // The same for an op that needs only the logits, with each pack left as it is stored. False if they are transformed.
  template <class TakePack, class Take>
  __device__ __forceinline__ bool read_stored(TakePack take_pack, Take take) const {
    if (transforms_) return false;
    walk([&](int64_t, const auto& pack) { take_pack(pack); },
         [&](int64_t column) { take(Inputs<C>{data_.get(column)}); }, [](int) {});
    return true;
  }

  __device__ __forceinline__ void map(const Finish<C>& finish) const {
    walk(
        [&](int64_t column, const auto& pack) {
          Inputs<C> in[N];
          load<Op::kInputs>(column, pack, in);
          C values[N];
          PKC_UNROLL
          for (int k = 0; k < N; ++k) values[k] = op_.map(finish, in[k]);
          carry_back(pack, values);
          if constexpr (kPacks<T>) out_.store(column, values);
        },
        [&](int64_t column) {
          const C raw = data_.get(column), value = op_.map(finish, get<Op::kInputs>(column, raw));
          if constexpr (Op::kTransforms)
            out_.set(column, op_.raw_gradient(value, raw));
          else
            out_.set(column, value);
        },
        [](int) {});
  }

  __device__ __forceinline__ void write_zeros() const {
    if constexpr (kPacks<T>) {
      const float zeros[N] = {};
      for (int64_t i = team_.thread; i < packs_; i += team_.threads) out_.store(first_column_ + i * N, zeros);
    }
    each_loose([&](int64_t column) { out_.set(column, 0); });
  }

 private:
  template <class Use>
  __device__ __forceinline__ void each_loose(Use use) const {
    const int64_t packed = packs_ * N;
    PKC_NO_UNROLL
    for (int64_t column = begin_ + team_.thread; column < end_ - packed; column += team_.threads)
      use(column < first_column_ ? column : column + packed);
  }

  template <class UsePack, class UseElement, class Pause>
  __device__ __forceinline__ void walk(UsePack use_pack, UseElement use_element, Pause pause) const {
    if constexpr (kPacks<T>) {
      const int stretch = kTermsBetweenCarries / N * team_.threads;
      PKC_NO_UNROLL
      for (int64_t first = 0; first < packs_; first += stretch) {
        const int count = int(min<int64_t>(stretch, packs_ - first));
        const auto* packs = reinterpret_cast<const Pack<T>*>(source_ + first);
        const int64_t column = first_column_ + first * N;
        int taken = 0;
        PKC_NO_UNROLL
        for (int i = team_.thread; i < count; i += team_.threads, taken += N)
          use_pack(column + i * N, Pack<T>(packs[i]));
        pause(taken);
      }
    }
    int taken = 0;
    each_loose([&](int64_t column) {
      use_element(column);
      if (++taken == kTermsBetweenCarries) pause(taken), taken = 0;
    });
    pause(taken);
  }

  template <int InputCount, class Packed>
  __device__ __forceinline__ void load(int64_t column, const Packed& pack, Inputs<C> (&in)[N]) const {
    float x[N], second[N] = {}, third[N] = {};
    pack.unpack(x);
    if constexpr (Op::kTransforms)
      if (transforms_) in_turn(x, second, [&](float raw, float) { return op_.transform.apply(raw); });
    if constexpr (InputCount > 1) second_.template load<true>(column, second);
    if constexpr (InputCount > 2) third_.load(column, third);
    PKC_UNROLL
    for (int k = 0; k < N; ++k) in[k] = {x[k], second[k], third[k]};
  }

  template <class Packed>
  __device__ __forceinline__ void carry_back(const Packed& pack, C (&values)[N]) const {
    if constexpr (Op::kTransforms) {
      if (!transforms_) return;
      float raw[N];
      pack.unpack(raw);
      in_turn(values, raw, [&](float gradient, float x) { return op_.transform.backward(gradient, x); });
    }
  }

  template <int InputCount>
  __device__ __forceinline__ Inputs<C> get(int64_t column, C x) const {
    if constexpr (Op::kTransforms) x = op_.logit(x);
    return {x, InputCount > 1 ? second_.get(column) : 0, InputCount > 2 ? third_.get(column) : 0};
  }

  const Op& op_;
  const Team& team_;
  const Line<T> data_, second_, third_, out_;
  const Cut<T> cut_;
  int64_t packs_, first_column_, begin_, end_;
  const uint4* source_;
  bool transforms_ = false;
};

}  // namespace pkc::PKC_TARGET
