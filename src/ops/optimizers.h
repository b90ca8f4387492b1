// AdamW, whose steps pkc.adamw's docstring gives, and the updates that PyTorch's own optimizers are made of.
#pragma once
#include "shapes/map.h"
#include "shapes/total.h"

namespace pkc::PKC_TARGET {

struct AdamParams {
  double lr, beta1, beta2, eps, weight_decay;
  int64_t step;
};

// By repeated squaring, since each machine's own pow rounds in its own way.
PKC_INLINE double whole_power(double base, int64_t exponent) {
  double power = 1;
  for (; exponent; exponent /= 2) {
    if (exponent % 2) power *= base;
    base *= base;
  }
  return power;
}

// The factors that change with the step and the learning rate.
template <class C>
struct AdamFactors {
  C decay, correction, step_size;

  static PKC_INLINE AdamFactors of(AdamParams p) {
    return {C(1 - p.lr * p.weight_decay), C(1 / sqrt(1 - whole_power(p.beta2, p.step))),
            C(p.lr / (1 - whole_power(p.beta1, p.step)))};
  }
};

// Finds them where the host cannot read the step or the rate. Its data is either of those, and it sums nothing.
template <class C>
struct FindAdamFactors : TotalOp<C> {
  struct Operands {
    Input either;
    Total factors;
    Constant step, lr;  // each replaces the one in Params
  };
  using Params = AdamParams;

  Params params;

  explicit FindAdamFactors(Params params) : params(params) {}

  PKC_INLINE C term(const Operands&, const char*) const { return 0; }

  PKC_INLINE void record(const Operands& all, typename TotalOp<C>::Wide) const {
    Params p = params;
    if (all.step.present()) p.step = read_integer(all.step);
    if (all.lr.present()) p.lr = read<double>(all.lr);
    if (p.step < 1 || p.lr < 0) p.lr = Format<double>::kNan;
    put(all.factors.start, AdamFactors<C>::of(p));
  }
};

template <class C>
struct Adamw : MapOp {
  struct Operands {
    Input param, grad, m, v;
    Output new_param, new_m, new_v;
    Constant factors;  // replace those from Params
  };
  using Params = AdamParams;
  static constexpr bool kIsHeavy = true;

  bool from_grad;  // as in PyTorch's lerp, m starts from the end that weighs more
  C rate1, beta2, rate2, eps;
  AdamFactors<C> factors;

  explicit Adamw(Params p)
      : from_grad(p.beta1 <= 0.5),
        rate1(C(from_grad ? -p.beta1 : 1 - p.beta1)),
        beta2(C(p.beta2)),
        rate2(C(1 - p.beta2)),
        eps(C(p.eps)),
        factors(AdamFactors<C>::of(p)) {}

  PKC_INLINE bool needs_preparing(const Operands& all) const { return all.factors.present(); }
  PKC_INLINE void prepare(const Operands& all) {
    if (needs_preparing(all)) factors = fetch<AdamFactors<C>>(all.factors.start);
  }

  template <class V>
  PKC_INLINE auto operator()(V param, V grad, V m, V v) const {
    m = fma(grad - m, V(rate1), from_grad ? grad : m);
    v = fma(grad * rate2, grad, v * beta2);
    const V direction = m / fma(sqrt(v), V(factors.correction), V(eps));
    return tuple(fma(param, V(factors.decay), direction * -factors.step_size), m, v);
  }
};

enum class ArithmeticForm { AddProduct, AddQuotient, Lerp, Multiply, Divide, Clamp, Choose };

struct ArithmeticParams {
  double number, high;
  ArithmeticForm form;
};

// x + number a b, x + number a / b, the point at number b of the way from x to a, x a, x / a, or x held from number to
// high. An absent b is 1. The last form is a where x is positive, and else number b.
template <class C>
struct FusedArithmetic : MapOp {
  struct Operands {
    Input x, a, b;
    Output y;
  };
  using Params = ArithmeticParams;

  C number, high;
  ArithmeticForm form;
  bool has_b = false;

  explicit FusedArithmetic(Params params) : number(C(params.number)), high(C(params.high)), form(params.form) {}

  PKC_INLINE void prepare(const Operands& all) { has_b = all.b.present(); }

  template <class V>
  PKC_INLINE V operator()(V x, V a, V b) const {
    if (form == ArithmeticForm::Multiply) return x * a;
    if (form == ArithmeticForm::Divide) return x / a;
    if (form == ArithmeticForm::Clamp) return min(max(x, V(number)), V(high)) + 0;  // instructions pick either zero
    if (form == ArithmeticForm::Choose) return select(V(0) < x, a, b * number);
    if (form == ArithmeticForm::AddQuotient) return x + a * number / b;
    if (form == ArithmeticForm::AddProduct) return has_b ? fma(a * number, b, x) : fma(a, V(number), x);
    // It starts from the nearer end, so that a weight of 0 or 1 gives that end exactly.
    const V weight = has_b ? b * number : V(number);
    const auto is_near_x = abs(weight) < C(0.5);
    return fma(a - x, select(is_near_x, weight, weight - 1), select(is_near_x, x, a));
  }
};

}  // namespace pkc::PKC_TARGET
