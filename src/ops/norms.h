// RMS normalisation: y = x / sqrt(mean(x^2) + eps) * weight.
//
// In units of one rounding: 1 / rms carries one, and one more for each 2^18 terms of its sum, and two products follow.
// That is the bound of 4 ULP. In dx, g carries 5 and n mean(g n) at most 14, which 8 ULP of each factor cover.
#pragma once
#include "shapes/column.h"
#include "shapes/row.h"

namespace pkc::PKC_TARGET {

struct NormParams {
  double eps;
  int64_t width;
};

// Takes a row's largest magnitude to [2^(kTermBits / 2), twice that), so that a product of two fits an integer sum.
template <class V>
using FactorScale = TermScale<V, kTermBits<V> / 2>;

template <class V, class W>
PKC_INLINE W scaled(FactorScale<V> scale, W value) {
  return value * scale.first * scale.second;
}

// 1 / sqrt(m) for m in [1, 2^(kTermBits + 3)], to just over half an ULP.
template <class V>
PKC_INLINE V inverse_sqrt(Compensated<V> m) {
  const V estimate = 1 / sqrt(m.high);
  // One Newton step, whose residual 1 - m estimate^2 is about an ULP, and is found with no rounding of that size.
  const V root = m.high * estimate;
  const V root_low = fma(m.low, estimate, fma(m.high, estimate, -root));
  const V residual = fma(-root_low, estimate, fma(-root, estimate, V(1)));
  return fma(estimate * V(0.5), residual, estimate);
}

// 1 / sqrt(mean(x^2) + eps) as a power of two and a factor, since one number could not reach both ends of the range.
// It is from 2^-128 to 2^149 sqrt(width) in float. The two lie on one side of 1, so a product with the first overflows
// or underflows only where the whole does.
template <class V>
struct InverseRms {
  V power, factor;

  PKC_INLINE auto times(auto value) const { return value * power * factor; }
};

// weight * value, or the value itself in a call with no weight.
struct Weighting {
  bool present;

  PKC_INLINE auto operator()(auto value, auto weight) const { return present ? value * weight : value; }
};

template <class C>
struct NormOp : RowOp {
  using Params = NormParams;

  C eps, root_of_eps;
  Compensated<C> inverse_width;
  Weighting weighted;

  explicit NormOp(Params params) : eps(C(params.eps)), root_of_eps(sqrt(eps)) {
    const double width = double(params.width);
    inverse_width.high = C(1 / width);
    inverse_width.low = C(fma(-double(inverse_width.high), width, 1.) / width);
  }

  // Scales x so that neither its squares nor eps overflow, and those that matter do not vanish.
  template <class V>
  PKC_INLINE FactorScale<V> scale_for(V largest) const {
    const V peak = max(largest, V(root_of_eps));
    // A subnormal's exponent field does not give its size, so it is made normal first.
    const auto is_subnormal = peak < kPowerOfTwo<V, 1 - Format<V>::kBias>;
    const V boost = select(is_subnormal, V(kPowerOfTwo<V, Format<V>::kFractionBits>), V(1));
    FactorScale<V> scale(peak * boost);
    scale.first = scale.first * boost;
    return scale;
  }

  // 1 / sqrt(mean + eps) of the scaled squares. It is 0 for zeros with no eps, and NaN for a row that is not finite.
  template <class V>
  PKC_INLINE V scaled_inverse_rms(V largest, Limbs<V> squares) const {
    const FactorScale<V> scale = scale_for(largest);
    const Compensated<V> sum = value_of(squares);
    // sum / width, below 2^(kTermBits + 2), with the rounding of its product kept
    const V mean = sum.high * inverse_width.high;
    const V rounding = fma(sum.high, V(inverse_width.high), -mean);
    const V mean_low = rounding + fma(sum.high, V(inverse_width.low), sum.low * inverse_width.high);
    const auto total = Compensated<V>{mean, mean_low} + Compensated<V>{scaled(scale, scaled(scale, V(eps))), 0};
    return nan_unless_finite(largest, select(total.high == 0, V(0), inverse_sqrt(total)));
  }

  template <class V>
  PKC_INLINE InverseRms<V> unscaled(V largest, V inverse_rms) const {
    const FactorScale<V> scale = scale_for(largest);
    const V factor = scale.second * inverse_rms;
    const V folded = select(factor < 1, max(scale.first, V(1)), V(1));
    return {scale.first / folded, factor * folded};
  }
};

template <class C>
struct RmsNorm : NormOp<C> {
  using NormOp<C>::NormOp;
  struct Operands {
    Input x;
    ColumnInput weight;
    Output y;
  };

  template <class V>
  struct Size : RowPass<1, MaxAbs<V>> {
    PKC_INLINE auto operator()(auto x) const { return x; }
  };
  template <class V>
  struct Squares : RowPass<1, IntegerSum<V>> {
    FactorScale<V> scale;

    PKC_INLINE Squares(const RmsNorm& op, V largest) : scale(op.scale_for(largest)) {}

    template <class W>
    PKC_INLINE Term<W> operator()(W x) const {
      return {scaled(scale, x), scaled(scale, x)};
    }
  };
  template <class V>
  using Passes = Tuple<Size<V>, Squares<V>>;

  PKC_INLINE void prepare(const Operands& all) { this->weighted = {all.weight.present()}; }

  template <class V>
  PKC_INLINE InverseRms<V> finish(V largest, Limbs<V> squares) const {
    return this->unscaled(largest, this->scaled_inverse_rms(largest, squares));
  }

  PKC_INLINE auto map(const auto& inverse_rms, auto x, auto weight) const {
    return this->weighted(inverse_rms.times(x), weight);
  }
};

// With n = x / rms and g = dy * weight, dx = (g - n mean(g n)) / rms. It leaves each row's 1 / rms for the next op.
template <class C>
struct RmsNormBackward : NormOp<C> {
  using NormOp<C>::NormOp;
  struct Operands {
    Input x, dy;
    ColumnInput weight;
    Output dx;
    RowResult power, factor;
  };

  template <class V>
  struct Sizes : RowPass<3, MaxAbs<V>, MaxAbs<V>> {
    Weighting weighted;

    PKC_INLINE explicit Sizes(const RmsNormBackward& op) : weighted(op.weighted) {}

    PKC_INLINE auto operator()(auto x, auto dy, auto weight) const { return tuple(x, weighted(dy, weight)); }
  };
  template <class V>
  struct Sums : RowPass<3, IntegerSum<V>, IntegerSum<V>> {
    Weighting weighted;
    FactorScale<V> of_x, of_g;

    PKC_INLINE Sums(const RmsNormBackward& op, V largest, V largest_g)
        : weighted(op.weighted), of_x(op.scale_for(largest)), of_g(largest_g) {}

    template <class W>
    PKC_INLINE auto operator()(W x, W dy, W weight) const {
      const W u = scaled(of_x, x);
      return tuple(Term<W>{u, u}, Term<W>{scaled(of_g, weighted(dy, weight)), u});
    }
  };
  template <class V>
  using Passes = Tuple<Sizes<V>, Sums<V>>;
  template <class V>
  struct PerRow {
    InverseRms<V> inverse_rms;
    V projection;  // mean(g n), which is no larger than the largest g
  };

  PKC_INLINE void prepare(const Operands& all) { this->weighted = {all.weight.present()}; }

  template <class V>
  PKC_INLINE PerRow<V> finish(V largest, V largest_g, Limbs<V> squares, Limbs<V> products) const {
    const V inverse_rms = this->scaled_inverse_rms(largest, squares);
    const V projection =
        FactorScale<V>(largest_g).undo(value_of(products).high * this->inverse_width.high * inverse_rms);
    return {this->unscaled(largest, inverse_rms), nan_unless_finite(largest_g, projection)};
  }

  PKC_INLINE auto results(const auto& row) const { return tuple(row.inverse_rms.power, row.inverse_rms.factor); }

  template <class V, class W>
  PKC_INLINE W map(const PerRow<V>& row, W x, W dy, W weight) const {
    const W normalised = row.inverse_rms.times(x);
    return row.inverse_rms.times(fma(normalised, W(-row.projection), this->weighted(dy, weight)));
  }
};

// The sum over the rows of dy * x / rms.
template <class C>
struct RmsNormWeightGradient : ColumnOp {
  struct Operands {
    Input x, dy;
    RepeatedInput power, factor;
    ColumnSums dweight;
  };

  template <class V>
  PKC_INLINE V operator()(V x, V dy, V power, V factor) const {
    return dy * InverseRms<V>{power, factor}.times(x);
  }
};

}  // namespace pkc::PKC_TARGET
