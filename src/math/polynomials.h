// Written by tools/fit_polynomials.py. Each function is q, its coefficients lowest first.
#pragma once
#include "core/lane.h"

namespace pkc::PKC_TARGET {

// exp(r) = 1 + r q(r), to a relative 9.2e-08 in float and 3.7e-18 in double.
template <int Unit = 1, class V>
PKC_INLINE V exp_rough(V r) {
  if constexpr (kIsFloat<V>)
    return horner<Unit>(r, 0x1.fffff6p-1f, 0x1.fffdc4p-2f, 0x1.555a7cp-3f, 0x1.573acep-5f, 0x1.0fa25ep-7f);
  else
    return horner<Unit>(r, 0x1p+0, 0x1.000000000000ap-1, 0x1.5555555555503p-3, 0x1.55555555506cep-5,
                        0x1.1111111125b43p-7, 0x1.6c16c18473548p-10, 0x1.a01a01348312cp-13, 0x1.a0199965eb42fp-16,
                        0x1.71df0fe0a45e7p-19, 0x1.28adf9a33ff58p-22, 0x1.ad9fffa6369p-26);
}

// exp(r) = 1 + r + r^2 q(r), to a relative 3.1e-09 in float and 3.7e-18 in double.
template <int Unit = 1, class V>
PKC_INLINE V exp_fine(V r) {
  if constexpr (kIsFloat<V>)
    return horner<Unit>(r, 0x1.fffffcp-2f, 0x1.555492p-3f, 0x1.5558bp-5f, 0x1.12398ap-7f, 0x1.6a4d6ep-10f);
  else
    return horner<Unit>(r, 0x1.000000000000ap-1, 0x1.5555555555503p-3, 0x1.55555555506cep-5, 0x1.1111111125b43p-7,
                        0x1.6c16c18473548p-10, 0x1.a01a01348312cp-13, 0x1.a0199965eb42fp-16, 0x1.71df0fe0a45e7p-19,
                        0x1.28adf9a33ff58p-22, 0x1.ad9fffa6369p-26);
}

// expm1(r) = r + r^2 / 2 + r^3 q(r), to a relative 4.8e-11 in float and 2.7e-20 in double.
template <int Unit = 1, class V>
PKC_INLINE V exp_paired(V r) {
  if constexpr (kIsFloat<V>)
    return horner<Unit>(r, 0x1.555556p-3f, 0x1.555556p-5f, 0x1.110fbcp-7f, 0x1.6c13ep-10f, 0x1.a2e7d6p-13f,
                        0x1.a5704p-16f);
  else
    return horner<Unit>(r, 0x1.5555555555555p-3, 0x1.5555555555555p-5, 0x1.1111111111353p-7, 0x1.6c16c16c16b91p-10,
                        0x1.a01a019edadbap-13, 0x1.a01a01a32411dp-16, 0x1.71de3f2ae6472p-19, 0x1.27e4e51d3b1a4p-22,
                        0x1.ae5331c13073cp-26, 0x1.1f61a641339adp-29, 0x1.782062877093ap-33);
}

// log((1 + s) / (1 - s)) = 2 s + s^3 q(s^2), to a relative 8.1e-10 in float and 1.2e-18 in double.
template <int Unit = 1, class V>
PKC_INLINE V log_series(V r) {
  if constexpr (kIsFloat<V>)
    return horner<Unit>(r, 0x1.55557ap-1f, 0x1.995ed6p-2f, 0x1.31e088p-2f);
  else
    return horner<Unit>(r, 0x1.5555555555592p-1, 0x1.999999997ff13p-2, 0x1.24924941e2163p-2, 0x1.c71c52135fd96p-3,
                        0x1.74663d2f0d07ep-3, 0x1.39a1e0aa1f838p-3, 0x1.2f041a1b3f253p-3);
}

}  // namespace pkc::PKC_TARGET
