#pragma once
#include "shapes/map.h"

namespace pkc::PKC_TARGET {

constexpr uint64_t kGolden = 0x9E3779B97F4A7C15ULL;

PKC_INLINE uint64_t product_upper_half(uint64_t a, uint64_t b) { return a * b; }  // the lower 32 bits are not needed

// The stream's hash of `counter`, which is the element's index times kGolden. Only the top 24 bits are used, and the
// stream's last xorshift cannot reach them.
template <class Words>
PKC_INLINE Words dropout_hash(Words counter, uint64_t seed) {
  Words z = (counter ^ Words(seed)) + Words(kGolden);
  z = (z ^ (z >> 30)) * uint64_t(0xBF58476D1CE4E5B9ULL);
  return product_upper_half(z ^ (z >> 27), uint64_t(0x94D049BB133111EBULL));
}

PKC_INLINE bool dropout_keeps(uint64_t counter, uint64_t seed, uint32_t threshold) {
  return uint32_t(dropout_hash(counter, seed) >> 40) >= threshold;
}

template <class C>
struct DropoutScale : MapOp {
  C scale;

  explicit DropoutScale(const Call& call) : MapOp(call), scale(C(1 / (1 - call.options.p))) {}
};

// `second` is the mask.
template <class C>
struct DropoutTrain : DropoutScale<C> {
  using DropoutScale<C>::DropoutScale;
  static constexpr int kInputs = 2;

  template <class V>
  PKC_INLINE Outputs<V> operator()(Inputs<V> in) const {
    return {select(in.second == 0, V(0), in.second * in.x * this->scale)};
  }
};

// The loops draw `keep` for an op that derives from this.
template <class C>
struct SeededOp : DropoutScale<C> {
  static constexpr bool kRandom = true;

  uint32_t threshold;  // an element is kept where the hash's top 24 bits are at least this

  explicit SeededOp(const Call& call)
      : DropoutScale<C>(call), threshold(uint32_t(ceil(double(float(call.options.p)) * 0x1p24))) {}

  template <class V>
  PKC_INLINE V drop(V x, Mask<V> keep) const {
    return select(keep, x * this->scale, V(0));
  }
};

PKC_INLINE uint64_t seed_of(const Call& call) {
  return call.options.seed_data ? fetch<uint64_t>(call.options.seed_data) : call.options.seed;
}

// The counter of a row's first element, and how it grows from one column to the next.
PKC_INLINE uint64_t row_counter(const Call& call, int64_t row) {
  return (call.options.offset + uint64_t(call.row_offset(kCounter, row))) * kGolden;
}
PKC_INLINE uint64_t counter_step(const Call& call) { return uint64_t(call.operand[kCounter].step) * kGolden; }

// Its own backward pass. The second output is the mask.
template <class C>
struct Dropout : SeededOp<C> {
  using SeededOp<C>::SeededOp;
  static constexpr int kOutputs = 2;

  template <class V>
  PKC_INLINE Outputs<V> operator()(Inputs<V> in) const {
    return {this->drop(in.x, in.keep), select(in.keep, V(1), V(0))};
  }
};

}  // namespace pkc::PKC_TARGET
