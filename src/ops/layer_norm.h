// Layer normalisation: y = (x - mean) / sqrt(variance + eps) * weight + bias.
//
// One pass finds the row's range, and a second sums the distances from a pivot and their squares. Each distance is
// exact and at most twice the range, so mean(d^2) - mean(d)^2 cancels by a factor of at most 8 times the width. The
// integer sums have 17 bits to spare for that.
#pragma once
#include "ops/common/norm.h"

namespace pkc::PKC_TARGET {

// (x - mean) / sqrt(variance + eps), with x and the mean times a power of two that keeps their difference in range.
template <class V>
struct Standardiser {
  V power, minus_mean, inverse_deviation;
  V correction;  // for the mean's low part, which is no larger than any element's distance from the mean

  template <class W>
  PKC_INLINE W operator()(W x) const {
    return fma(fma(x, W(power), W(minus_mean)), W(inverse_deviation), W(correction));
  }
};

// An element's distance from the pivot, scaled so that the largest is near 2^(kTermBits / 2).
template <class V>
struct Distances {
  V power, minus_pivot, magnify;  // (x * power + minus_pivot) * magnify
  FactorScale<V> scale;           // power * magnify, unless the row is constant

  PKC_INLINE Distances(Interval<V> range, V root_of_eps) : scale(V(1)) {
    // The difference of two numbers within a factor of 2 is exact.
    const V size = max(range.highest, -range.lowest);
    const V least = max(range.lowest, -range.highest);
    const V offset = select(size < least * 2, least, V(0));
    // So far below eps, a distance hardly counts, and the scaled eps must not overflow.
    const V floor = root_of_eps * kPowerOfTwo<V, -kTermBits<V>>;
    const FactorScale<V> of_size = exact_scale(max(size, floor));
    scale = exact_scale(max(size - offset, floor));
    power = min(of_size.first * of_size.second, V(kPowerOfTwo<V, Format<V>::kBias>));
    minus_pivot = select(range.lowest < 0, offset, -offset) * power;
    magnify = select(range.lowest == range.highest, V(1), scale.first / power * scale.second);
  }

  template <class W>
  PKC_INLINE W operator()(W x) const {
    return fma(x, W(power), W(minus_pivot)) * magnify;
  }
};

// What the sums of a row's distances give, in their scale.
template <class V>
struct Moments {
  Compensated<V> mean;
  V inverse_deviation;  // NaN for a row that is not finite

  PKC_INLINE Standardiser<V> standardiser(const Distances<V>& distances) const {
    const V shrink = 1 / distances.magnify;
    const auto upper = two_sum(distances.minus_pivot, -mean.high * shrink);
    const auto minus_mean = fast_two_sum(upper.high, fma(-mean.low, shrink, upper.low));
    const V inverse = inverse_deviation * distances.magnify;
    return {distances.power, minus_mean.high, inverse, minus_mean.low * inverse};
  }
};

template <class C>
struct LayerOp : NormOp<C> {
  using NormOp<C>::NormOp;

  // Lifts a single factor to the size of a product of two.
  static constexpr C kLift = kPowerOfTwo<C, kTermBits<C> / 2>;

  template <class V>
  PKC_INLINE Compensated<V> mean_of_lifted(Limbs<V> sum) const {
    const Compensated<V> mean = this->mean_of(sum);
    return {mean.high * (1 / kLift), mean.low * (1 / kLift)};
  }

  // mean(a b) - mean(a) mean(b)
  template <class V>
  PKC_INLINE Compensated<V> covariance(Limbs<V> products, Compensated<V> a, Compensated<V> b) const {
    const Compensated<V> mean = this->mean_of(products);
    const V product = a.high * b.high;
    const V product_low = fma(a.high, b.high, -product) + fma(a.high, b.low, a.low * b.high);
    const auto difference = two_sum(mean.high, -product);
    return fast_two_sum(difference.high, difference.low + (mean.low - product_low));
  }

  template <class V>
  PKC_INLINE Moments<V> moments(Interval<V> range, FactorScale<V> scale, Limbs<V> sum, Limbs<V> squares) const {
    const Compensated<V> mean = mean_of_lifted(sum);
    const V inverse = this->inverse_root(covariance(squares, mean, mean), scale);
    return {mean, nan_unless_finite(max(range.highest, -range.lowest), inverse)};
  }
};

template <class C>
struct LayerNorm : LayerOp<C> {
  using LayerOp<C>::LayerOp;
  struct Operands {
    Input x;
    ColumnInput weight, bias;
    Output y;
  };
  static constexpr bool kMayMapLate = true;

  template <class V>
  struct Ends : RowPass<1, Interval<V>> {
    template <class W>
    PKC_INLINE Interval<W> operator()(W x) const {
      return {x, x};
    }
  };
  template <class V>
  struct Sums : RowPass<1, IntegerSum<V>, IntegerSum<V>> {
    Distances<V> distances;

    PKC_INLINE Sums(const LayerNorm& op, Interval<V> range) : distances(range, op.root_of_eps) {}

    template <class W>
    PKC_INLINE auto operator()(W x) const {
      const W d = distances(x);
      return tuple(Term<W>{d, LayerOp<C>::kLift}, Term<W>{d, d});
    }
  };
  template <class V>
  using Passes = Tuple<Ends<V>, Sums<V>>;

  PKC_INLINE void prepare(const Operands& all) { this->weighted = {all.weight.present()}; }

  template <class V>
  PKC_INLINE Standardiser<V> finish(Interval<V> range, Limbs<V> sum, Limbs<V> squares) const {
    const Distances<V> distances(range, this->root_of_eps);
    return this->moments(range, distances.scale, sum, squares).standardiser(distances);
  }

  template <class V, class W>
  PKC_INLINE W map(const Standardiser<V>& standardised, W x, W weight, W bias) const {
    return fma(standardised(x), this->weighted.present ? weight : W(1), bias);
  }
};

// With n the standardised x and g = dy * weight, dx = (g - mean(g) - n mean(g n)) / sqrt(variance + eps). It leaves
// each row's Standardiser for the next op.
template <class C>
struct LayerNormBackward : LayerOp<C> {
  using LayerOp<C>::LayerOp;
  struct Operands {
    Input x, dy;
    ColumnInput weight;
    Output dx;
    RowResult power, minus_mean, inverse_deviation, correction;
  };

  template <class V>
  struct Sizes : RowPass<3, Interval<V>, MaxAbs<V>> {
    Weighting weighted;

    PKC_INLINE explicit Sizes(const LayerNormBackward& op) : weighted(op.weighted) {}

    template <class W>
    PKC_INLINE auto operator()(W x, W dy, W weight) const {
      return tuple(Interval<W>{x, x}, weighted(dy, weight));
    }
  };
  template <class V>
  struct Sums : RowPass<3, IntegerSum<V>, IntegerSum<V>, IntegerSum<V>, IntegerSum<V>> {
    Weighting weighted;
    Distances<V> distances;
    FactorScale<V> of_g;

    PKC_INLINE Sums(const LayerNormBackward& op, Interval<V> range, V largest_g)
        : weighted(op.weighted), distances(range, op.root_of_eps), of_g(largest_g) {}

    template <class W>
    PKC_INLINE auto operator()(W x, W dy, W weight) const {
      const W lift = LayerOp<C>::kLift;
      const W d = distances(x);
      const W g = scaled(of_g, weighted(dy, weight));
      return tuple(Term<W>{d, lift}, Term<W>{d, d}, Term<W>{g, lift}, Term<W>{g, d});
    }
  };
  template <class V>
  using Passes = Tuple<Sizes<V>, Sums<V>>;
  template <class V>
  struct PerRow {
    Standardiser<V> standardised;
    InverseRms<V> inverse_deviation;
    V mean_g, projection;  // mean(g n), which is no larger than the largest g
  };

  PKC_INLINE void prepare(const Operands& all) { this->weighted = {all.weight.present()}; }

  template <class V>
  PKC_INLINE PerRow<V> finish(Interval<V> range, V largest_g, Limbs<V> sum, Limbs<V> squares, Limbs<V> gs,
                              Limbs<V> products) const {
    const Distances<V> distances(range, this->root_of_eps);
    const Moments<V> of_x = this->moments(range, distances.scale, sum, squares);
    const FactorScale<V> of_g(largest_g);
    const Compensated<V> mean_g = this->mean_of_lifted(gs);
    const V projection = of_g.undo(this->covariance(products, mean_g, of_x.mean).high * of_x.inverse_deviation);
    return {of_x.standardiser(distances), unscaled(distances.scale, of_x.inverse_deviation),
            of_g.undo(mean_g.high + mean_g.low), nan_unless_finite(largest_g, projection)};
  }

  PKC_INLINE auto results(const auto& row) const {
    const auto& kept = row.standardised;
    return tuple(kept.power, kept.minus_mean, kept.inverse_deviation, kept.correction);
  }

  template <class V, class W>
  PKC_INLINE W map(const PerRow<V>& row, W x, W dy, W weight) const {
    const W centred = this->weighted(dy, weight) - row.mean_g;
    return row.inverse_deviation.times(fma(row.standardised(x), W(-row.projection), centred));
  }
};

// The sum over the rows of dy times the standardised x.
template <class C>
struct LayerNormWeightGradient : ColumnOp {
  struct Operands {
    Input x, dy;
    RepeatedInput power, minus_mean, inverse_deviation, correction;
    ColumnSums dweight;
  };

  template <class V>
  PKC_INLINE V operator()(V x, V dy, V power, V minus_mean, V inverse_deviation, V correction) const {
    return dy * Standardiser<V>{power, minus_mean, inverse_deviation, correction}(x);
  }
};

}  // namespace pkc::PKC_TARGET
