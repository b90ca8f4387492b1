// The elementary functions.
#pragma once
#include "math/erf.h"
#include "math/pow.h"
#include "math/tanh.h"
#include "math/trigonometry.h"
#include "ops/common/unary.h"

namespace pkc::PKC_TARGET {

template <class C>
struct Exp : Unary {
  PKC_INLINE auto operator()(auto x) const { return exp(x); }
};

template <class C>
struct Log : Unary {
  static constexpr bool kIsHeavy = true;

  PKC_INLINE auto operator()(auto x) const { return log(x); }
};

template <class C>
struct Tanh : Unary {
  PKC_INLINE auto operator()(auto x) const { return tanh(x); }
};

template <class C>
struct Sin : Unary {
  static constexpr bool kIsHeavy = true;

  PKC_INLINE auto operator()(auto x) const { return sin(x); }
};

template <class C>
struct Cos : Unary {
  static constexpr bool kIsHeavy = true;

  PKC_INLINE auto operator()(auto x) const { return cos(x); }
};

template <class C>
struct Sqrt : Unary {
  static constexpr bool kIsHeavy = true;

  PKC_INLINE auto operator()(auto x) const { return sqrt(x); }
};

template <class C>
struct Rsqrt : Unary {
  static constexpr bool kIsHeavy = true;

  PKC_INLINE auto operator()(auto x) const { return rsqrt(x); }
};

// The next four keep the bits that they were released with, which are those of float64's steps, rounded once.
struct UnaryInDouble : Unary {
  static constexpr bool kIsHeavy = true, kIsAlwaysDouble = true;
};

template <class C>
struct Log1p : UnaryInDouble {
  PKC_INLINE auto operator()(auto x) const { return log1p(x); }
};

template <class C>
struct Expm1 : Unary {
  static constexpr bool kIsHeavy = true;

  PKC_INLINE auto operator()(auto x) const {
    if constexpr (kIsFloat<C>)
      return rounded_expm1(x);
    else
      return expm1(x);
  }
};

template <class C>
struct Erf : Unary {
  static constexpr bool kIsHeavy = true;

  PKC_INLINE auto operator()(auto x) const {
    if constexpr (kIsFloat<C>)
      return rounded_erf(x);
    else
      return erf(x);
  }
};

template <class C>
struct Erfinv : UnaryInDouble {
  PKC_INLINE auto operator()(auto x) const { return erfinv(x); }
};

struct PowParams {
  double number;  // where `other` is absent
  bool data_is_exponent;
};

template <class C>
struct Pow : MapOp {
  struct Operands {
    Input data, other;
    Output power;
  };
  using Params = PowParams;
  static constexpr bool kIsHeavy = true;

  C number;
  bool data_is_exponent, has_other = false;

  explicit Pow(Params params) : number(C(params.number)), data_is_exponent(params.data_is_exponent) {}

  PKC_INLINE void prepare(const Operands& all) { has_other = all.other.present(); }

  template <class V>
  PKC_INLINE V operator()(V data, V other) const {
    if (!has_other) other = number;
    return pow(data_is_exponent ? other : data, data_is_exponent ? data : other);
  }
};

}  // namespace pkc::PKC_TARGET
