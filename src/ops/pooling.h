// The largest value and the mean of each window, and their gradients.
#pragma once
#include "math/pair.h"
#include "shapes/pooling.h"

namespace pkc::PKC_TARGET {

template <class V>
PKC_INLINE V as_lane(int64_t index) {
  return V(from_bits(typename Format<V>::Word(index)));
}

// As in PyTorch, the first of equal values wins, but the last of several NaNs.
template <class C>
struct MaxPool : PoolingOp<false> {
  using PoolingOp::PoolingOp;
  struct Operands {
    Input x;
    Output y, indices;
  };

  PKC_INLINE auto operator()(Place, const Ranges& window, auto read) const {
    using V = decltype(read(Place{}));
    V largest = -Format<C>::kInfinity;
    V index = as_lane<V>(index_of({window.of[0].first, window.of[1].first, window.of[2].first}));
    window.each([&](Place place) PKC_LAMBDA {
      const V x = read(place);
      const Mask<V> wins = (largest < x) | either_nan(x, x);
      largest = select(wins, x, largest);
      index = select(wins, as_lane<V>(index_of(place)), index);
    });
    return tuple(largest, index);
  }
};

template <class C>
struct MaxPoolBackward : PoolingOp<true> {
  using PoolingOp::PoolingOp;
  struct Operands {
    Input dy, indices;
    Output dx;
  };

  PKC_INLINE auto operator()(Place place, const Ranges& windows, auto read) const {
    using V = ItemOf<0, decltype(read(place))>;
    const Bits<V> own = bits(as_lane<V>(index_of(place)));
    V sum = C(0);
    windows.each([&](Place window) PKC_LAMBDA {
      const auto found = read(window);
      const Bits<V> index = bits(get<1>(found));
      sum = sum + select(Mask<V>(is_below(index, own) | is_below(own, index)), V(C(0)), get<0>(found));
    });
    return sum;
  }
};

template <class C>
struct AvgPool : PoolingOp<false> {
  using PoolingOp::PoolingOp;
  struct Operands {
    Input x;
    Output y;
  };

  PKC_INLINE auto operator()(Place place, const Ranges& window, auto read) const {
    decltype(read(place)) sum = C(0);
    window.each([&](Place tap) PKC_LAMBDA { sum = sum + read(tap); });
    return sum / C(divisor_of(place));
  }
};

template <class C>
struct AvgPoolBackward : PoolingOp<true> {
  using PoolingOp::PoolingOp;
  struct Operands {
    Input dy;
    Output dx;
  };

  PKC_INLINE auto operator()(Place place, const Ranges& windows, auto read) const {
    decltype(read(place)) sum = C(0);
    windows.each([&](Place window) PKC_LAMBDA { sum = sum + read(window) / C(divisor_of(window)); });
    return sum;
  }
};

}  // namespace pkc::PKC_TARGET
