// Exponentials, logarithms and roots of vectors, to about the rounding error of their type.
#pragma once

#include "common/simd.h"

namespace dyood::DYOOD_BACKEND {

template <class V> constexpr int kMantissaBits = kSingle<V> ? 23 : 52;
template <class V> constexpr int kExponentBias = kSingle<V> ? 127 : 1023;

// 2^x for x in [-1/2, 1/2]: a minimax fit in float32, and Taylor's series in float64.
template <class V> DYOOD_INLINE V pow2_near_zero(V x) {
  if constexpr (kSingle<V>) {
    return 1.f + x * (6.931469776e-1f +
                      x * (2.402224208e-1f + x * (5.550733745e-2f + x * (9.671512812e-3f + x * 1.326472721e-3f))));
  } else {
    V sum = V{} + 1.;
#pragma GCC unroll 13
    for (int term = 13; term > 0; --term) sum = 1. + sum * (x * (kLn2 / term));
    return sum;
  }
}

// 2^x for x <= 0. Tiny results become 0, because subnormal products are slow on many CPUs. NaN stays NaN.
template <class V> DYOOD_INLINE V pow2(V x) {
  using T = Scalar<V>;
  constexpr T kLowest = kSingle<V> ? -100 : -900;
#ifdef __AVX512F__
  if constexpr (kSingle<V>) {
    __mmask16 in_range = _mm512_cmp_ps_mask(x, splat(kLowest), _CMP_NLT_UQ);
    V fraction = _mm512_reduce_ps(x, _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC);
    return _mm512_maskz_scalef_ps(in_range, pow2_near_zero(fraction), x - fraction);
  }
#endif
  // Adding this leaves the biased nearest integer in the low bits.
  constexpr T kRounder = T(3 * (int64_t(1) << (kMantissaBits<V> - 1)) + kExponentBias<V>);
  V rounded = x + kRounder;
  V power = V(Integers<V>(rounded) << kMantissaBits<V>) * pow2_near_zero(x - (rounded - kRounder));
  return x < kLowest ? V{} : power;
}

// log(1 + x) for x in [0, 1], as 2 atanh(x / (2 + x)).
template <class V> DYOOD_INLINE V log_one_plus(V x) {
  using T = Scalar<V>;
  constexpr int kTerms = kSingle<V> ? 7 : 17;
  V ratio = x / (T(2) + x), square = ratio * ratio, sum = splat(T(2) / (2 * kTerms - 1));
#pragma GCC unroll 17
  for (int term = kTerms - 2; term >= 0; --term) sum = sum * square + T(2) / (2 * term + 1);
  return sum * ratio;
}

template <class V> DYOOD_INLINE V square_root(V x) {
#if defined(__AVX512F__)
  if constexpr (kSingle<V>) return _mm512_maskz_sqrt_ps(0xffff, x);
#elif defined(__AVX2__)
  if constexpr (kSingle<V>) return _mm256_sqrt_ps(x);
#endif
  for (int lane = 0; lane < kWidth<V>; ++lane) x[lane] = sqrt(x[lane]);
  return x;
}

// log(x) for x >= 1.
template <class V> DYOOD_INLINE V log_from_one(V x) {
  using T = Scalar<V>;
  Integers<V> exponent = (Integers<V>(x) >> kMantissaBits<V>)-kExponentBias<V>;
  V mantissa = V(Integers<V>(x) - (exponent << kMantissaBits<V>));
  V result = __builtin_convertvector(exponent, V) * T(kLn2) + log_one_plus(mantissa - T(1));
  return x == x ? result : x;
}

}  // namespace dyood::DYOOD_BACKEND
