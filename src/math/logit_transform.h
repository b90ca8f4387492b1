// What happens to each logit before a row op sees it: a soft cap, and then a division by the temperature.
#pragma once
#include "math/exp.h"
#include "math/pair.h"

namespace pkc::PKC_TARGET {

template <class C>
struct LogitTransform {
  C cap, temperature;  // 0 where unused
  // Dividing by a small temperature would magnify the rounding of a subnormal gradient. So gradients reach `backward`
  // times this power of two, which is near 1 / temperature. From 1/8 on, that rounding is inside the bound.
  C lift = 1;

  LogitTransform(double softcap, double divisor) : cap(C(softcap)) { set_temperature(C(divisor)); }

  PKC_INLINE void set_temperature(C divisor) {
    constexpr C kMostLift = kPowerOfTwo < C, kIsFloat<C> ? 64 : 512 > ;
    temperature = divisor;
    lift = 1;
    if (temperature != 0 && temperature < C(0.125))
      while (temperature * lift < C(0.5) && lift < kMostLift) lift *= 2;
  }

  PKC_INLINE bool active() const { return cap != 0 || temperature != 0; }
  PKC_INLINE void turn_off() { cap = temperature = 0; }

  template <class V>
  PKC_INLINE V apply(V x) const {
    if (cap != 0) x = capped(x);
    return temperature != 0 ? x / temperature : x;
  }

  // Carries a gradient from the transformed logit back to x.
  template <class V>
  PKC_INLINE V backward(V gradient, V x) const {
    if (temperature != 0) gradient = gradient / (temperature * lift);
    return cap != 0 ? times_slope_of_cap(gradient, x) : gradient;
  }

  template <class V>
  PKC_INLINE V times_slope_of_cap(V gradient, V x) const {
    // 1 - tanh^2 = 4 e / (1 + e)^2 with e = exp(-2 |x| / cap), which does not cancel as tanh nears 1
    const auto z = doubled_ratio(x, kFar<V>);
    const auto e = exp_of_pair<V>({-z.high, -z.low});
    const auto power = split_power(e.rounded);
    const V near = fma(e.excess.high, power.near, power.near);
    return fma(gradient * (near * 4 / fma(near, near + 2, V(1))), power.far, V(0));
  }

  // cap * tanh(x / cap) to 0.6 ULP. An error here is multiplied by the logit's size in the loss, hence the care.
  template <class V>
  PKC_INLINE V capped(V x) const {
    // Where no z reaches its limit, dividing by half the cap is exactly the same.
    if constexpr (kTestsRange<V>)
      if (PKC_LIKELY(all_below(abs(x), cap < C(0x1p-60) ? 0 : 9 * cap))) {
        const V z = abs(x) / (cap / 2);
        const V size = capped_size<V>({z, fma(z, V(-cap / 2), abs(x)) / (cap / 2)});
        return select(z < kLinear, x, flipped(size, sign_bit(x)));
      }
    const auto z = doubled_ratio(x, kIsFloat<V> ? 20 : 40);
    const V size = capped_size(z);
    const auto unchanged = (z.high < kLinear) | (x == -Format<V>::kInfinity);
    return select(unchanged, x, select(x < 0, -size, size));
  }

 private:
  static constexpr C kLinear = kIsFloat<C> ? 0x1p-13 : 0x1p-27;  // below this, tanh(z / 2) rounds to z / 2

  // cap * tanh(z / 2)
  template <class V>
  PKC_INLINE V capped_size(Compensated<V> z) const {
    const auto e = exp_of_pair(z);
    // tanh = m / (m + 2), with m = expm1(z)
    const V power = power_from(e.rounded);
    const auto m = fast_two_sum(power - 1, power * e.excess.high);
    const V m_low = fma(power, e.excess.low, m.low);
    const auto below = two_sum(m.high, V(2));
    const V inverse = 1 / below.high;
    const V tanh = m.high * inverse;
    const V tanh_low = (fma(-tanh, below.high, m.high) + fma(-tanh, below.low + m_low, m_low)) * inverse;
    return fma(tanh, V(cap), tanh_low * cap);
  }

  // 2 |x| / cap, held to `limit`.
  template <class V>
  PKC_INLINE Compensated<V> doubled_ratio(V x, C limit) const {
    const V ratio = abs(x) / cap;
    const V z = ratio * 2;
    return {min(z, V(limit)), select(z < limit, fma(ratio, V(-cap), abs(x)) / cap * 2, V(0))};
  }
};

}  // namespace pkc::PKC_TARGET
