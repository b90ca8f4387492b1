// RMS normalisation: y = x / sqrt(mean(x^2) + eps) * weight.
//
// In units of one rounding: 1 / rms carries one, and one more for each 2^18 terms of its sum, and two products follow.
// That is the bound of 4 ULP. In dx, g carries 5 and n mean(g n) at most 14, which 8 ULP of each factor cover.
#pragma once
#include "ops/common/norm.h"

namespace pkc::PKC_TARGET {

template <class C>
struct RmsOp : NormOp<C> {
  using NormOp<C>::NormOp;

  // Scales x so that neither its squares nor eps overflow, and those that matter do not vanish.
  template <class V>
  PKC_INLINE FactorScale<V> scale_for(V largest) const {
    return exact_scale(max(largest, V(this->root_of_eps)));
  }

  // 1 / sqrt(mean + eps) of the scaled squares. It is NaN for a row that is not finite.
  template <class V>
  PKC_INLINE V scaled_inverse_rms(V largest, Limbs<V> squares) const {
    return nan_unless_finite(largest, this->inverse_root(this->mean_of(squares), scale_for(largest)));
  }
};

template <class C>
struct RmsNorm : RmsOp<C> {
  using RmsOp<C>::RmsOp;
  struct Operands {
    Input x;
    ColumnInput weight;
    Output y;
  };
  static constexpr bool kMayMapLate = true;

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
    return unscaled(this->scale_for(largest), this->scaled_inverse_rms(largest, squares));
  }

  PKC_INLINE auto map(const auto& inverse_rms, auto x, auto weight) const {
    return this->weighted(inverse_rms.times(x), weight);
  }
};

// With n = x / rms and g = dy * weight, dx = (g - n mean(g n)) / rms. It leaves each row's 1 / rms for the next op.
template <class C>
struct RmsNormBackward : RmsOp<C> {
  using RmsOp<C>::RmsOp;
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
    return {unscaled(this->scale_for(largest), inverse_rms), nan_unless_finite(largest_g, projection)};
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
