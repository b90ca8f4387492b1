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

// log((1 + s) / (1 - s)) = 2 s + 2 s^3 / 3 + s^5 q(s^2), to a relative 8.5e-12 in float and 7.6e-23 in double.
template <int Unit = 1, class V>
PKC_INLINE V log_paired(V r) {
  if constexpr (kIsFloat<V>)
    return horner<Unit>(r, 0x1.999ap-2f, 0x1.24528p-2f, 0x1.dfa10ep-3f);
  else
    return horner<Unit>(r, 0x1.9999999999996p-2, 0x1.2492492492f51p-2, 0x1.c71c71c5968d5p-3, 0x1.745d182958e73p-3,
                        0x1.3b1364c84fd2ep-3, 0x1.11206f5f83911p-3, 0x1.de3d670965f1dp-4, 0x1.eac61a6369ad8p-4);
}

// log(1 + f) = f - f^2 / 2 + f^3 q(f), to a relative 5.8e-09 in float and 1.4e-18 in double.
template <int Unit = 1, class V>
PKC_INLINE V log_direct(V r) {
  if constexpr (kIsFloat<V>)
    return horner<Unit>(r, 0x1.555554p-2f, -0x1.000226p-2f, 0x1.99a01ep-3f, -0x1.54728ep-3f, 0x1.22d8fep-3f,
                        -0x1.0d81ep-3f, 0x1.055fep-3f, -0x1.38ce9ap-4f);
  else
    return horner<Unit>(r, 0x1.555555555556bp-2, -0x1.ffffffffffe8p-3, 0x1.9999999994d7p-3, -0x1.555555556ad2bp-3,
                        0x1.249249275e92cp-3, -0x1.fffffff3d971fp-4, 0x1.c71c702deff59p-4, -0x1.99999a97f183cp-4,
                        0x1.745d58cc128c6p-4, -0x1.555577917e9fbp-4, 0x1.3b0d7a01f5ba4p-4, -0x1.24893fc0e086fp-4,
                        0x1.1169e5e446c46p-4, -0x1.00d007c8df04p-4, 0x1.dc9a07522c45ap-5, -0x1.b45bc24c3b151p-5,
                        0x1.bb9ff4c633435p-5, -0x1.01060efd46061p-4, 0x1.d2cdcc8562a21p-5, -0x1.8df07c8236cc9p-6);
}

// 2^f = 1 + f q(f), to a relative 9.3e-08 in float and 4.1e-18 in double.
template <int Unit = 1, class V>
PKC_INLINE V exp2_rough(V r) {
  if constexpr (kIsFloat<V>)
    return horner<Unit>(r, 0x1.62e42ap-1f, 0x1.ebf9cp-3f, 0x1.c6b6c8p-5f, 0x1.3ce942p-7f, 0x1.5be37ap-10f);
  else
    return horner<Unit>(r, 0x1.62e42fefa39efp-1, 0x1.ebfbdff82c59cp-3, 0x1.c6b08d704a0d4p-5, 0x1.3b2ab6fba11f2p-7,
                        0x1.5d87fe78b3bd4p-10, 0x1.4309130c01eebp-13, 0x1.ffcbfbf8ac6bdp-17, 0x1.62bfcddc57ea7p-20,
                        0x1.b5260de31b961p-24, 0x1.e611a3e145014p-28, 0x1.e80e78ee45a97p-32);
}

// sin(r) = r + r^3 q(r^2), to a relative 4.2e-09 in float and 4.1e-18 in double.
template <int Unit = 1, class V>
PKC_INLINE V sin_series(V r) {
  if constexpr (kIsFloat<V>)
    return horner<Unit>(r, -0x1.555544p-3f, 0x1.1106cep-7f, -0x1.99207p-13f);
  else
    return horner<Unit>(r, -0x1.5555555555547p-3, 0x1.111111110f5b5p-7, -0x1.a01a019bbacbap-13, 0x1.71de352d68e34p-19,
                        -0x1.ae5e2c851c8c1p-26, 0x1.5d825b2bd05d5p-33);
}

// cos(r) = 1 - r^2 / 2 + r^4 q(r^2), to a relative 1.3e-10 in float and 6.3e-20 in double.
template <int Unit = 1, class V>
PKC_INLINE V cos_series(V r) {
  if constexpr (kIsFloat<V>)
    return horner<Unit>(r, 0x1.55554ap-5f, -0x1.6c0c1cp-10f, 0x1.99e244p-16f);
  else
    return horner<Unit>(r, 0x1.555555555554ap-5, -0x1.6c16c16c14debp-10, 0x1.a01a019c58c57p-16, -0x1.27e4f7c9f4c58p-22,
                        0x1.1ee9c09e3e00dp-29, -0x1.8f984ab7ebd6ap-37);
}

// tanh(x) = x + x^3 q(x^2), to a relative 3.3e-08 in float and 1.5e-18 in double.
template <int Unit = 1, class V>
PKC_INLINE V tanh_series(V r) {
  if constexpr (kIsFloat<V>)
    return horner<Unit>(r, -0x1.5554a4p-2f, 0x1.10ed68p-3f, -0x1.b5608ep-5f, 0x1.4234d4p-6f, -0x1.389e62p-8f);
  else
    return horner<Unit>(r, -0x1.555555555554ap-2, 0x1.111111111046cp-3, -0x1.ba1ba1b97e486p-5, 0x1.664f4863ed31p-6,
                        -0x1.226e31ccb1126p-7, 0x1.d6d3487a62792p-9, -0x1.7d9c7b3645895p-10, 0x1.35196c802c8f8p-11,
                        -0x1.f254329dc2018p-13, 0x1.87f086bd5dedep-14, -0x1.1a064de5097c1p-15, 0x1.3e92cfbec4e1ap-17,
                        -0x1.8ef11b6a2f6ebp-20);
}

// Phi(-a) = exp(-a^2 / 2) q(a / (a + 4) - 1 / 2) / (a + 4), to a relative 2.5e-08 in float and 3.0e-17 in double.
template <int Unit = 1, class V>
PKC_INLINE V normal_tail(V r) {
  if constexpr (kIsFloat<V>)
    return horner<Unit>(r, 0x1.82b4bcp-1f, -0x1.373e38p+0f, 0x1.8c6db6p+0f, -0x1.7e007ep+0f, 0x1.eec4bp-1f,
                        -0x1.ece45ap-3f, -0x1.c7e686p-3f, 0x1.9cf954p-3f, 0x1.121bf6p-5f, -0x1.540dbap-4f);
  else
    return horner<Unit>(r, 0x1.82b4bb8c94dcep-1, -0x1.373e3a893c28ap+0, 0x1.8c6dbf2cfc29ap+0, -0x1.7dff2bff683acp+0,
                        0x1.eec4cc3e4ba3dp-1, -0x1.ee2761047262ep-3, -0x1.c81719d019dfep-3, 0x1.ab825fbc7c228p-3,
                        0x1.17a4a941b55cep-5, -0x1.e4a42447099a7p-4, -0x1.0014da750a1a2p-9, 0x1.26d08d5018a29p-4,
                        0x1.8006fe0c6f2fcp-9, -0x1.8d4c572cdb0d7p-5, -0x1.50030ac08752ap-7, 0x1.1262dee313894p-5,
                        0x1.1c828fff74ea7p-6, -0x1.50f210a7ce20ap-6, -0x1.4e71ba28464d8p-6, 0x1.171ae5fa59ae5p-7,
                        0x1.00786d056d744p-6, -0x1.a58f3f588d191p-11, -0x1.5ae7af961a1bfp-8);
}

// erf(x) = x q(x^2) up to 4, to a relative 1.8e-13 in double. Here q is a quotient of polynomials.
template <class V>
PKC_INLINE V erf_quotient(V r) {
  return horner<1>(r, 0x1.20dd750429eeap+0, 0x1.769fb8b4b695ep-3, 0x1.ccd91d34af9dp-5, 0x1.17d876f01108dp-8,
                   0x1.04d11a8ed82cp-11, 0x1.3420398e932b2p-16, 0x1.e2a922cc6d78ep-21, 0x1.de3f1575a321ep-32,
                   -0x1.9507a01b218f3p-35) /
         horner<1>(r, 0x1p+0, 0x1.fb55903f0843dp-2, 0x1.d70dbb66bbf17p-4, 0x1.0c6f049ddbbadp-6, 0x1.9b2ad901c7727p-10,
                   0x1.aef18c13b5a3bp-14, 0x1.24de09be7929fp-18, 0x1.941bb7641a185p-24, -0x1.9ee474c00acfcp-31);
}

// 2 / pi in base 2^24 for float and 2^53 for double, as far as the largest number needs.
template <class C>
constexpr int kTwoOverPiDigits = kIsFloat<C> ? 8 : 22;
template <class C>
PKC_INLINE C two_over_pi_digit(int i) {
  if constexpr (kIsFloat<C>) {
    static constexpr C kDigits[] = {0x1.45f306p+23f, 0x1.b9391p+22f,  0x1.529fcp+20f,  0x1.3abe88p+21f,
                                    0x1.ea69bap+23f, 0x1.81b6c4p+23f, 0x1.2b3278p+23f, 0x1.0e4104p+22f};
    return kDigits[i];
  } else {
    static constexpr C kDigits[] = {
        0x1.45f306dc9c882p+52, 0x1.4a7f09d5f47d4p+52, 0x1.a6ee06db14accp+52, 0x1.3c439041fe516p+52,
        0x1.d5ef5de2b0db8p+50, 0x1.2371d2126e97p+51,  0x1.924bba82746p+45,   0x1.21cfe1deb1cb1p+52,
        0x1.4d39f74411af8p+50, 0x1.4baed1213a671p+52, 0x1.8135a2fbf209cp+52, 0x1.91d639835339fp+52,
        0x1.272117e2ef7e4p+51, 0x1.41d8ffc4bffeep+51, 0x1.02cc07f79788cp+52, 0x1.6b414da3eda6cp+51,
        0x1.fb3c9f2c26dd2p+51, 0x1.d18fd9a797fa8p+52, 0x1.6ba93dd63f5f2p+52, 0x1.f17b3d0739f78p+52,
        0x1.4a525d4d7f6bfp+52, 0x1.88fc6ae842bp+51};
    return kDigits[i];
  }
}

}  // namespace pkc::PKC_TARGET
