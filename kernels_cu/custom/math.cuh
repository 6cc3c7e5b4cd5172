// The functions of a user's kernel, for every argument, from IEEE operations in a fixed order. Such a kernel is
// compiled without flushing subnormals. FIXES BITS: every constant, and the order of every operation.
#pragma once
#include "common/elementary.cuh"

#ifdef __CUDACC__
DEVICE f64 fused(f64 a, f64 b, f64 c) { return __fma_rn(a, b, c); }
DEVICE f32 fused(f32 a, f32 b, f32 c) { return __fmaf_rn(a, b, c); }
DEVICE f64 rounded_down(f64 x) { return floor(x); }
DEVICE f32 rounded_down(f32 x) { return floorf(x); }
#else
DEVICE f64 fused(f64 a, f64 b, f64 c) { return __builtin_fma(a, b, c); }
DEVICE f32 fused(f32 a, f32 b, f32 c) { return __builtin_fmaf(a, b, c); }
DEVICE f64 rounded_down(f64 x) { return __builtin_floor(x); }
DEVICE f32 rounded_down(f32 x) { return __builtin_floorf(x); }
#endif

template <class Real> DEVICE Real any_log(Real x) {
    if (x > (Real)0 && is_finite(x)) return logarithm_of_any(x);
    return x == (Real)0 ? -infinity<Real>() : x > (Real)0 ? x : quiet_nan<Real>();
}

// e^(x + rest), where `rest` is far below 1.
template <class Real> DEVICE Real any_exp(Real x, Real rest = 0) {
    if (is_nan(x)) return x;
    // Beyond these the result is 0 or infinite anyway.
    constexpr Real LIMIT = sizeof(Real) == 4 ? 110 : 750;
    if (!(absolute(x) < LIMIT)) return x < (Real)0 ? (Real)0 : infinity<Real>();
    const Real k = rounded_down(x * (Real)LOG2E + (Real)0.5);
    return scaled(exp_polynomial(x - k * (Real)LN2_HIGH - k * (Real)LN2_LOW + rest), (int)k);
}

// An angle of `quarters` right angles, and t times half of one, for t in [-1, 1].
template <class Real> struct Angle { u32 quarters; Real t; };

// Payne and Hanek's (1983) reduction of a finite x >= 0: x times the 192 bits of 2 / pi that matter, in integers.
template <class Real> DEVICE Angle<Real> reduced(Real x) {
    if (x < (Real)0.785) return {0, x * (Real)1.2732395447351628};
    // A word of zeros, and then the fraction's bits.
    static constexpr u64 TWO_OVER_PI[] = {
        0x0000000000000000, 0xa2f9836e4e441529, 0xfc2757d1f534ddc0, 0xdb6295993c439041, 0xfe5163abdebbc561,
        0xb7246e3a424dd2e0, 0x06492eea09d1921c, 0xfe1deb1cb129a73e, 0xe88235f52ebb4484, 0xe99c7026b45f7e41,
        0x3991d639835339f4, 0x9c845f8bbdf9283b, 0x1ff897ffde05980f, 0xef2f118b5a0a6d1f, 0x6d367ecf27cb09b7,
        0x4f463f669e5fea2d, 0x7527bac7ebe5f17b, 0x3d0739f78a5292ea, 0x6bfb5fb11f8d5d08, 0x56033046fc7b6bab,
    };
    typedef Format<Real> F;
    const u64 significand = (to_bits(x) & (F::LEAST_NORMAL - 1)) | F::LEAST_NORMAL;
    // Earlier bits add only whole turns.
    const int first_bit = (int)(to_bits(x) >> F::MANTISSA) - F::BIAS - F::MANTISSA + 62, shift = first_bit % 64;
    const u64* words = TWO_OVER_PI + first_bit / 64;
    u64 window[3];
#pragma unroll
    for (int k = 0; k < 3; ++k) window[k] = words[k] << shift | words[k + 1] >> 1 >> (63 - shift);
    // The product's top two bits count right angles.
    const u64 carried = __umul64hi(significand, window[2]), middle = significand * window[1] + carried;
    const u64 top = significand * window[0] + __umul64hi(significand, window[1]) + (middle < carried);
    const i64 fraction = (i64)(top << 2 | middle >> 62);
    const Real t = (Real)fraction * (Real)0x1p-63 + (Real)(i64)(middle << 2 >> 1) * (Real)0x1p-126;
    return {(u32)(top >> 62) + (fraction < 0), t};
}

// The sine of |x| and `more_quarters` right angles.
template <class Real> DEVICE Real turned_sine(Real x, u32 more_quarters) {
    if (!is_finite(x)) return quiet_nan<Real>();
    const Angle<Real> angle = reduced(absolute(x));
    const u32 quarters = angle.quarters + more_quarters;
    const Real magnitude = quarters % 2 ? octant_cosine(angle.t) : octant_sine(angle.t);
    return quarters & 2 ? -magnitude : magnitude;
}

template <class Real> DEVICE Real any_sin(Real x) {
    const bool is_its_own_sine = absolute(x) < (Real)(sizeof(Real) == 4 ? 0x1p-12 : 0x1p-27);
    return is_its_own_sine ? x : turned_sine(x, x < (Real)0 ? 2 : 0);
}

template <class Real> DEVICE Real any_cos(Real x) { return turned_sine(x, 1); }

// A sum of two doubles that is not rounded (Dekker, 1971).
struct Twofold { f64 high, low; };

// `larger` is 0, or not below `smaller` in magnitude.
DEVICE Twofold exact_sum(f64 larger, f64 smaller) {
    const f64 sum = larger + smaller;
    return {sum, smaller - (sum - larger)};
}

DEVICE Twofold product(Twofold a, Twofold b) {
    const f64 high = a.high * b.high;
    return {high, fused(a.high, b.high, -high) + (a.high * b.low + a.low * b.high)};
}

// ln x to about 65 bits, for a positive finite x: k ln 2 + 2 atanh(s), with s = (m - 1) / (m + 1) for x = m 2^k.
DEVICE Twofold twofold_log(f64 x) {
    int k = exponent_of<f64>(to_bits(x));
    f64 m = scaled(x, -k);
    if (m > 2 * ROOT_HALF) {
        m *= 0.5;
        ++k;
    }
    const Twofold below = exact_sum(2.0, m - 1.0);
    const f64 s_high = (m - 1.0) / below.high;
    const Twofold s = {s_high, (fused(-s_high, below.high, m - 1.0) - s_high * below.low) / below.high};
    const Twofold square = product(s, s), cube = product(square, s);
    const Twofold second_term = product(cube, {2.0 / 3, 0x1.5555555555555p-55});
    f64 series = 0.0;
#pragma unroll
    for (int n = 27; n >= 5; n -= 2) series = series * square.high + 2.0 / n;
    const Twofold two_terms = exact_sum(2.0 * s.high, second_term.high);
    const Twofold sum = exact_sum(k * LN2_HIGH, two_terms.high);
    const f64 rest = cube.high * square.high * series + (second_term.low + 2.0 * s.low + two_terms.low);
    return exact_sum(sum.high, rest + k * LN2_LOW + sum.low);
}

// With the special cases of C's pow.
template <class Real> DEVICE Real any_pow(Real x, Real y) {
    const Real base = absolute(x);
    if (y == (Real)0 || x == (Real)1 || (base == (Real)1 && !is_finite(y) && !is_nan(y))) return 1;
    const bool is_whole = rounded_down(y) == y, is_odd = is_whole && rounded_down(y * (Real)0.5) * (Real)2 != y;
    if (is_nan(x) || is_nan(y) || (x < (Real)0 && is_finite(x) && !is_whole)) return quiet_nan<Real>();
    Real magnitude;
    if (base == (Real)0 || !is_finite(base) || !is_finite(y)) {
        magnitude = (base > (Real)1) == (y > (Real)0) ? infinity<Real>() : (Real)0;
    } else if constexpr (sizeof(Real) == 4) {
        magnitude = (f32)any_exp(y * logarithm((f64)base));
    } else {
        const Twofold exponent = product(twofold_log(base), {y, 0.0});
        magnitude = any_exp(exponent.high, exponent.low);
    }
    return is_odd && to_bits(x) & Format<Real>::SIGN ? -magnitude : magnitude;
}
