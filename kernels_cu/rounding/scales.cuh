// The three kinds of scale that a block of Elements can share. Each has:
//   Stored, and the INVALID scale of a block that holds NaN or infinity;
//   for_peak(peak): the scale of a block whose largest magnitude is `peak`, which is finite;
//   unit(scale): what an element of 1 is worth;
//   to_units<N>(values, peak, scale): divides N values by that.
#pragma once
#include "rounding/elements.cuh"

// OCP Microscaling: a power of two.
template <class Element, class Real> struct PowerScale {
    typedef u8 Stored;
    static constexpr Stored INVALID = 0xff;
    static constexpr int BIAS = 127;

    // Added to the peak's bits, it carries into the exponent where the scale is to be rounded up.
    BitsOf<Real> carry;

    DEVICE Stored for_peak(Real peak) const {
        constexpr int MANTISSA = Format<Real>::MANTISSA;
        const int top = (int)(to_bits(largest_element<Element, Real>()) >> MANTISSA);
        return (u8)lesser(greater((int)((to_bits(peak) + carry) >> MANTISSA) - top + BIAS, 0), 2 * BIAS);
    }

    // 2^(exponent - BIAS), which is subnormal in float32 at exponent 0.
    static DEVICE Real power(u32 exponent) {
        const Real normal = power_of_two<Real>((int)exponent - BIAS);
        return sizeof(Real) == 4 && exponent == 0 ? from_bits<Real>(Format<Real>::LEAST_NORMAL / 2) : normal;
    }

    DEVICE Real unit(Stored scale) const { return scale == INVALID ? quiet_nan<Real>() : power(scale); }

    template <int N> DEVICE void to_units(Real* values, Real, Stored scale) const {
        const Real inverse = power(2 * BIAS - scale);
#pragma unroll
        for (int i = 0; i < N; ++i) values[i] = ieee_mul(values[i], inverse);
    }
};

// NVFP4: an E4M3 number, times the float32 scale of the whole array.
template <class Element, class Real> struct TwoLevelScale {
    typedef u8 Stored;
    static constexpr Stored INVALID = Format<e4m3>::QUIET_NAN;

    f32 global;
    // Stochastic rounding takes the next scale up where the nearest would clip, since clipping is biased.
    bool upward;

    DEVICE Stored for_peak(Real peak) const {
        const Real wanted = ieee_div(ieee_div(peak, largest_element<Element, Real>()), convert<Real>(global));
        const u32 nearest = FloatGrid<e4m3, Real>::nearest(wanted);
        const bool clips = to_bits(convert<Real>(e4m3{(u8)nearest})) < to_bits(wanted);
        return is_nan(global) ? (u8)INVALID : (u8)lesser<u32>(nearest + (upward & clips), Format<e4m3>::LARGEST);
    }

    DEVICE Real unit(Stored scale) const { return ieee_mul(convert<Real>(e4m3{scale}), convert<Real>(global)); }

    // Under a scale of 0 every element is 0. Blocks of zeros are common, and 1 keeps their division quick.
    template <int N> DEVICE void to_units(Real* values, Real peak, Stored scale) const {
        divide_all<N>(values, peak, scale ? unit(scale) : is_zero(peak) ? (Real)1 : infinity<Real>());
    }
};

// FP8 blocks: a normal float32, held as its bits.
template <class Element, class Real> struct FloatScale {
    typedef u32 Stored;
    static constexpr Stored INVALID = Format<f32>::QUIET_NAN;

    DEVICE Stored for_peak(Real peak) const {
        const u32 wanted = to_bits(convert<f32>(ieee_div(peak, largest_element<Element, Real>())));
        return lesser<u32>(greater<u32>(wanted, Format<f32>::LEAST_NORMAL), Format<f32>::LARGEST);
    }

    DEVICE Real unit(Stored scale) const { return convert<Real>(from_bits<f32>(scale)); }

    template <int N> DEVICE void to_units(Real* values, Real peak, Stored scale) const {
        divide_all<N>(values, peak, is_zero(peak) ? (Real)1 : unit(scale));
    }
};
