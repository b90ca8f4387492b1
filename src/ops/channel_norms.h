// Batch norm and group norm. A set is standardised as layer norm standardises a row.
#pragma once
#include "ops/layer_norm.h"
#include "ops/sums.h"
#include "shapes/planes.h"

namespace pkc::PKC_TARGET {

template <class V>
using SumOf = BinnedSum<V, false>;

template <class C>
struct Affine {
  C weight, bias;

  // The defaults change no value, not even -0.
  PKC_INLINE Affine(const Values& weights, const Values& biases, int64_t channel)
      : weight(weights.present() ? read<C>(weights, channel) : 1),
        bias(biases.present() ? read<C>(biases, channel) : -C(0)) {}
};

template <class C>
struct Normalise : PlanesOp {
  struct Operands {
    Input x;
    Output y;
    Constant weight, bias;
    Total mean, scale, deviation;  // for each set. The scale is 1 / sqrt(deviation^2 + eps).
  };

  LayerOp<C> layer;

  explicit Normalise(Params params) : PlanesOp(params), layer({eps, set_size}) {}

  PKC_INLINE Affine<C> own(const Operands& all, int64_t, int64_t channel) const {
    return {all.weight, all.bias, channel};
  }

  PKC_IN_KERNEL void run(const Operands& all, auto& set) const {
    const Interval<C> range = get<0>(
        set.template reduce<Interval>([]<class V>(Affine<C>, V x) PKC_LAMBDA { return tuple(Interval<V>{x, x}); }));
    const Distances<C> distances(range, layer.root_of_eps);
    const auto sums = set.template reduce<IntegerSum, IntegerSum>([=]<class V>(Affine<C>, V x) PKC_LAMBDA {
      const V d = distances(x);
      return tuple(Term<V>{d, LayerOp<C>::kLift}, Term<V>{d, d});
    });
    const Limbs<C> squares = get<1>(sums).result();
    const auto moments = layer.moments(range, distances.scale, get<0>(sums).result(), squares);
    const Standardiser<C> standardised = moments.standardiser(distances);
    if (set.leads && all.mean.present()) {
      const C variance = max(layer.covariance(squares, moments.mean, moments.mean).high, C(0));
      const C scale = unscaled(distances.scale, moments.inverse_deviation).times(C(1));
      const bool is_bounded = is_finite(moments.inverse_deviation);
      const C mean = 0 - standardised.minus_mean / standardised.power;
      write(all.mean, set.number, is_bounded ? mean : range.highest + range.lowest);
      write(all.scale, set.number, scale);
      write(all.deviation, set.number, is_bounded ? distances.scale.undo(sqrt(variance)) : Format<C>::kNan);
    }
    if (!all.y.present()) return;
    set.map([=]<class V>(Affine<C> own, V x)
                PKC_LAMBDA { return fma(standardised(x) + 0, V(own.weight), V(own.bias)); });
  }
};

// Of one plane.
template <class C>
struct Statistics {
  C mean, scale;

  PKC_INLINE Statistics(const PlanesOp& op, const Values& means, const Values& scales, int64_t sample,
                        int64_t channel) {
    const int64_t place = sample * op.groups + (op.group_channels == 1 ? channel : channel / op.group_channels);
    mean = read<C>(means, place);
    scale = read<C>(scales, place);
    if (op.has_given_variance) scale = 1 / sqrt(scale + C(op.eps));
  }

  PKC_INLINE auto operator()(auto x) const { return (x - mean) * scale; }
};

template <class C>
struct NormaliseAsGiven : PlanesOp {
  using PlanesOp::PlanesOp;
  struct Operands {
    Input x;
    Output y;
    Constant weight, bias, mean, variance;
  };
  struct Own {
    Statistics<C> standardised;
    Affine<C> affine;
  };

  PKC_INLINE Own own(const Operands& all, int64_t sample, int64_t channel) const {
    return {{*this, all.mean, all.variance, sample, channel}, {all.weight, all.bias, channel}};
  }

  PKC_IN_KERNEL void run(const Operands&, auto& set) const {
    set.map([](Own own, auto x) PKC_LAMBDA { return own.standardised(x) * own.affine.weight + own.affine.bias; });
  }
};

// With n the standardised x, and g = dy * weight, dx = (g - mean(g) - n mean(g n)) * scale. Where a set is one channel
// of all the samples, the weight multiplies the scale and not dy, and the two sums are the bias's and the weight's
// gradients.
template <class C>
struct NormaliseBackward : PlanesOp {
  struct Operands {
    Input x, dy;
    Output dx;
    Constant weight, mean, scale;
    Total dweight, dbias;
  };
  struct Own {
    Statistics<C> standardised;
    C first_factor, last_factor;
  };

  DividedSum<C> total, average;

  explicit NormaliseBackward(Params params) : PlanesOp(params), total(1), average(double(set_size)) {}

  PKC_INLINE Own own(const Operands& all, int64_t sample, int64_t channel) const {
    const Statistics<C> statistics(*this, all.mean, all.scale, sample, channel);
    const C weight = all.weight.present() ? read<C>(all.weight, channel) : 1;
    return {statistics, groups ? weight : 1, groups ? statistics.scale : statistics.scale * weight};
  }

  PKC_IN_KERNEL void run(const Operands& all, auto& set) const {
    const auto sums = set.template reduce<SumOf, SumOf>([](Own own, auto x, auto dy) PKC_LAMBDA {
      const auto g = dy * own.first_factor;
      return tuple(g, g * own.standardised(x));
    });
    if (set.leads && all.dweight.present()) {
      write(all.dbias, set.number, quotient(total, get<0>(sums)));
      write(all.dweight, set.number, quotient(total, get<1>(sums)));
    }
    if (!all.dx.present()) return;
    const C mean_g = quotient(average, get<0>(sums));
    const C projection = quotient(average, get<1>(sums));
    set.map([=, is_constant = has_given_variance]<class V>(Own own, V x, V dy) PKC_LAMBDA {
      const V g = dy * own.first_factor;
      return (is_constant ? g : fma(-own.standardised(x), V(projection), g - mean_g)) * own.last_factor;
    });
  }

 private:
  static PKC_OUTLINE C quotient(const DividedSum<C>& divided, const SumOf<C>& sum) { return divided.results(sum); }
};

}  // namespace pkc::PKC_TARGET
