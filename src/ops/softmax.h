// Softmax, its logarithm, and logsumexp.
#pragma once
#include "ops/common/exp_sum.h"

namespace pkc::PKC_TARGET {

struct NormalisingOp : RowOp {
  struct Operands {
    Input x;
    Output y;
    RowOutput saved;
  };
  static constexpr bool kMayMapLate = true;

  template <class V>
  using Passes = SoftmaxPasses<V>;
};

struct NormalisingBackward : RowOp {
  struct Operands {
    Input x, dy;
    Output dx;
    RowInput recalled;
  };

  template <class V>
  struct Sizes : RowPass<2, TopTwo<V>, MaxAbs<V>> {
    PKC_INLINE auto operator()(auto x, auto dy) const { return tuple(x, dy); }
  };
  // What is left of that pass where the forward op's are recalled.
  template <class V>
  struct LargestDy : RowPass<2, MaxAbs<V>> {
    PKC_INLINE LargestDy(Leaders<V>, Limbs<V>) {}

    PKC_INLINE auto operator()(auto, auto dy) const { return dy; }
  };
};

template <class C>
struct LogSoftmax : NormalisingOp {
  template <class V>
  PKC_INLINE LogProbability<V> finish(Leaders<V> top, Limbs<V> exponentials) const {
    return {top.first, Normaliser<V>(top, exponentials).log_sum};
  }

  PKC_INLINE auto map(const auto& log_p, auto x) const { return log_p(x); }
};

// dy - softmax(x) * sum(dy), from the forward op's statistics
struct LogSoftmaxGradient : NormalisingBackward {
  template <class V>
  struct DySum : RowPass<2, IntegerSum<V>> {
    TermScale<V> scale;

    PKC_INLINE DySum(Leaders<V>, Limbs<V>, V largest_dy) : scale(largest_dy) {}

    PKC_INLINE auto operator()(auto, auto dy) const { return scale.term(dy); }
  };
  template <class V>
  using Passes = Tuple<TwoLargest<V>, ExpSum<V>, LargestDy<V>, DySum<V>>;
  static constexpr int kRecalledPasses = 2;

  template <class V>
  static PKC_INLINE Surplus<V> finish(Leaders<V> top, Limbs<V> exponentials, V largest_dy, Limbs<V> dys) {
    const V total = TermScale<V>(largest_dy).undo(value_of(dys).high);
    return {Normaliser<V>(top, exponentials), V(-1), nan_unless_finite(largest_dy, total)};
  }

  static PKC_INLINE auto map(const auto& surplus, auto x, auto dy) { return surplus(x, dy); }
};

// The same from x and dy alone, with those four passes fused into two.
template <class C>
struct LogSoftmaxBackward : NormalisingBackward {
  using Recalling = LogSoftmaxGradient;

  template <class V>
  struct Sums : RowPass<2, IntegerSum<V>, IntegerSum<V>> {
    Exponentials<V> exponential;
    TermScale<V> scale;

    PKC_INLINE Sums(Leaders<V> top, V largest_dy) : exponential(top), scale(largest_dy) {}

    PKC_INLINE auto operator()(auto x, auto dy) const { return tuple(exponential(x), scale.term(dy)); }
  };
  template <class V>
  using Passes = Tuple<Sizes<V>, Sums<V>>;

  template <class V>
  PKC_INLINE Surplus<V> finish(Leaders<V> top, V largest_dy, Limbs<V> exponentials, Limbs<V> dys) const {
    return Recalling::finish(top, exponentials, largest_dy, dys);
  }

  PKC_INLINE auto map(const auto& surplus, auto x, auto dy) const { return Recalling::map(surplus, x, dy); }
};

template <class C>
struct Softmax : NormalisingOp {
  template <class V>
  struct PerRow {
    V anchor, factor;
  };

  template <class V>
  PKC_INLINE PerRow<V> finish(Leaders<V> top, Limbs<V> exponentials) const {
    return {anchor_of(top.first), kPowerOfTwo<V, -kLift<V>> / Normaliser<V>(top, exponentials).sum};
  }

  PKC_INLINE auto map(const auto& row, auto x) const { return lifted_exp(x, row.anchor) * row.factor; }
};

// p (dy - sum(p dy)), where p is softmax(x), from the forward op's statistics
struct SoftmaxGradient : NormalisingBackward {
  // The terms exp(x - first) dy, lifted. The exponential's power of two is near enough to size one.
  template <class V>
  struct TermSizes : RowPass<2, Extremes<V>> {
    V anchor, shrink;

    PKC_INLINE TermSizes(Leaders<V> top, V largest_dy)
        : anchor(anchor_of(top.first)), shrink(Headroom<V>(largest_dy).shrink) {}
    PKC_INLINE TermSizes(Leaders<V> top, Limbs<V>, V largest_dy) : TermSizes(top, largest_dy) {}

    PKC_INLINE auto operator()(auto x, auto dy) const { return lifted_exp_term(x, anchor).power * (dy * shrink); }
  };
  template <class V>
  struct ProductSum : RowPass<2, IntegerSum<V>> {
    TermSizes<V> sized;
    TermScale<V> scale;

    PKC_INLINE ProductSum(Leaders<V> top, Limbs<V>, V largest_dy, Extremes<V> terms)
        : sized(top, largest_dy), scale(terms.size()) {}

    PKC_INLINE auto operator()(auto x, auto dy) const {
      return scale.term(lifted_exp(x, sized.anchor) * (dy * sized.shrink));
    }
  };
  template <class V>
  using Passes = Tuple<TwoLargest<V>, ExpSum<V>, LargestDy<V>, TermSizes<V>, ProductSum<V>>;
  static constexpr int kRecalledPasses = 2;
  template <class V>
  struct PerRow {
    V anchor, inverse_sum, shrink, drop;
    V mean;  // of dy under p, times `shrink`
  };

  template <class V>
  static PKC_INLINE PerRow<V> finish(Leaders<V> top, Limbs<V> exponentials, V largest_dy, Extremes<V> terms,
                                     Limbs<V> products) {
    const V sum = Normaliser<V>(top, exponentials).sum;
    const V mean = TermScale<V>(terms.size()).undo(value_of(products).high / sum) * kPowerOfTwo<V, -kLift<V>>;
    const Headroom<V> room(largest_dy);
    return {anchor_of(top.first), 1 / sum, room.shrink, room.drop, nan_unless_finite(largest_dy, mean)};
  }

  template <class V, class W>
  static PKC_INLINE W map(const PerRow<V>& row, W x, W dy) {
    const W deviation = fma(dy, W(row.shrink), W(-row.mean));
    return fma(lifted_exp(x, row.anchor) * deviation * row.inverse_sum, W(row.drop), W(0));
  }
};

// The same from x and dy alone, with those five passes fused into three.
template <class C>
struct SoftmaxBackward : NormalisingBackward {
  using Recalling = SoftmaxGradient;

  template <class V>
  struct Sums : RowPass<2, IntegerSum<V>, IntegerSum<V>> {
    Exponentials<V> exponential;
    Recalling::ProductSum<V> product;

    PKC_INLINE Sums(Leaders<V> top, V largest_dy, Extremes<V> terms)
        : exponential(top), product(top, {}, largest_dy, terms) {}

    PKC_INLINE auto operator()(auto x, auto dy) const { return tuple(exponential(x), product(x, dy)); }
  };
  template <class V>
  using Passes = Tuple<Sizes<V>, Recalling::TermSizes<V>, Sums<V>>;

  template <class V>
  PKC_INLINE auto finish(Leaders<V> top, V largest_dy, Extremes<V> terms, Limbs<V> exponentials,
                         Limbs<V> products) const {
    return Recalling::finish(top, exponentials, largest_dy, terms, products);
  }

  PKC_INLINE auto map(const auto& row, auto x, auto dy) const { return Recalling::map(row, x, dy); }
};

template <class C>
struct Logsumexp : RowOp {
  struct Operands {
    Input x;
    RowResult y;
    RowOutput saved;
  };
  template <class V>
  using Passes = SoftmaxPasses<V>;

  template <class V>
  PKC_INLINE V finish(Leaders<V> top, Limbs<V> exponentials) const {
    return select(is_finite(top.first), top.first + Normaliser<V>(top, exponentials).log_sum, top.first);
  }

  PKC_INLINE auto results(auto y) const { return y; }
};

// dy * softmax(x), with one dy a row
template <class C>
struct LogsumexpBackward : RowOp {
  struct Operands {
    Input x;
    Output dx;
    RowInput dy, recalled;
  };
  using Params = double;  // dy, where that operand is absent
  template <class V>
  using Passes = SoftmaxPasses<V>;
  template <class V>
  using Given = V;

  C every_dy;

  explicit LogsumexpBackward(double dy) : every_dy(C(dy)) {}

  PKC_INLINE C given(const Operands& row) const { return row.dy.present() ? read<C>(row.dy) : every_dy; }

  template <class V>
  PKC_INLINE ScaledProbability<V> finish(V dy, Leaders<V> top, Limbs<V> exponentials) const {
    return {Normaliser<V>(top, exponentials), dy};
  }

  template <class V, class W>
  PKC_INLINE W map(const ScaledProbability<V>& scaled, W x) const {
    return scaled(x, W(0));
  }
};

}  // namespace pkc::PKC_TARGET
