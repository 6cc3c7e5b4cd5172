// Stochastic rounding of one value. The magnitude is put in fixed point, the target's code above 16 bits
// of fraction, and 16 random bits are added.
#pragma once
#include "formats.cuh"

constexpr int NOISE_BITS = 16;

// The magnitude of x in units of 2^-NOISE_BITS of Out's codes, rounded down. It may exceed Out's largest.
template <class Out, class Real> DEVICE BitsOf<Real> fixed_code(Real x) {
    typedef Format<Real> From;
    typedef Format<Out> To;
    typedef BitsOf<Real> Bits;
    constexpr int DROPPED = From::MANTISSA - To::MANTISSA;
    // The source's exponent field at the target's least normal number.
    constexpr int LEAST_FIELD = From::BIAS - To::BIAS + 1;

    if constexpr (sizeof(Real) == 4 && DROPPED >= NOISE_BITS) {
        // One product does the integer steps below, since the two formats' subnormals then line up.
        if constexpr (LEAST_FIELD > 1) x = ieee_mul_truncated(x, power_of_two<Real>(1 - LEAST_FIELD));
        return magnitude_bits(x) >> (DROPPED - NOISE_BITS);
    } else {
        constexpr Bits TOO_LARGE = ((Bits)To::INF << DROPPED) + ((Bits)(LEAST_FIELD - 1) << From::MANTISSA);
        const Bits magnitude = lesser<Bits>(magnitude_bits(x), (Bits)TOO_LARGE);
        const int field = lesser(greater((int)(magnitude >> From::MANTISSA), 1), (int)LEAST_FIELD);
        // This moves the exponent to the target's bias, or for a subnormal result leaves the significand.
        Bits fixed = magnitude - ((Bits)(field - 1) << From::MANTISSA);
        if constexpr (DROPPED >= NOISE_BITS) fixed >>= DROPPED - NOISE_BITS;
        else fixed <<= NOISE_BITS - DROPPED;
        return fixed >> lesser(LEAST_FIELD - field, 8 * (int)sizeof(Bits) - 1);
    }
}

template <class Out, class Real> DEVICE Out round_to_float(Real x, u32 noise, bool saturate) {
    typedef Format<Out> To;
    const u32 unlimited = (u32)((fixed_code<Out>(x) + noise) >> NOISE_BITS);
    u32 code = lesser(unlimited, saturate ? (u32)To::LARGEST : (u32)To::INF);
    const bool overflowed_to_nan = To::INF == To::QUIET_NAN && code == To::INF;
    code |= (u32)(to_bits(x) >> 8 * (sizeof(Real) - sizeof(Out))) & To::SIGN;
    return is_nan(x) || overflowed_to_nan ? quiet_nan<Out>() : from_bits<Out>((BitsOf<Out>)code);
}

// NaN gives 0.
template <class Out, class Real> DEVICE Out round_to_integer(Real x, u32 noise) {
    typedef BitsOf<Real> Bits;
    const bool negative = to_bits(x) & Format<Real>::SIGN;
    const Real limit = negative ? (Real)-Format<Out>::LOWEST : (Real)Format<Out>::HIGHEST;
    const Real magnitude = ieee_min(ieee_max(from_bits<Real>(magnitude_bits(x)), (Real)0), limit);
    const Bits code = ((Bits)(magnitude * power_of_two<Real>(NOISE_BITS)) + noise) >> NOISE_BITS;
    return (Out)(negative ? 0 - code : code);
}

// A 32-bit code and its fraction need 64 bits.
template <class Out, class In> DEVICE Out round_stochastically(In value, u32 noise, bool saturate) {
    const auto x = convert<Either<sizeof(Out) == 4, f64, Wide<In>>>(value);
    if constexpr (Format<Out>::IS_FLOAT) return round_to_float<Out>(x, noise, saturate);
    else return round_to_integer<Out>(x, noise);
}
