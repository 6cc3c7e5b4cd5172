// The elements of block formats: their peak, their division by a scale, and their E4M3 or E2M1 packed codes.
#pragma once
#include "rounding/ieee_runs.cuh"
#include "rounding/rounding.cuh"

// Codes fill each word from its low end.
template <class Element, int N> using Packed = Run<u32, N * Format<Element>::BITS / 32>;

// The bits of the largest of N magnitudes. They sort as the values do, with NaN above infinity.
template <int N, class T> DEVICE BitsOf<T> peak_bits(const T* values) {
#ifdef HAS_PAIRED_MAXIMUM
    if constexpr (sizeof(T) == 2) {
        u32 pairs[N / 2], peaks = 0;
        memcpy(pairs, values, sizeof pairs);
#pragma unroll
        for (int i = 0; i < N / 2; ++i) peaks = greater_halves(peaks, pairs[i] & 0x7fff7fff);
        return (u16)greater(peaks >> 16, peaks & 0xffff);
    } else
#endif
    {
        BitsOf<T> peak = 0;
        SHORT_LOOP
        for (int i = 0; i < N; ++i) peak = greater(peak, magnitude_bits(values[i]));
        return peak;
    }
}

// Sets NaN and infinity to 0, and returns `peak_bits` of what is left.
template <int N, class T> DEVICE BitsOf<T> clear_all_but_finite(T* values) {
    const BitsOf<T> peak = peak_bits<N>(values);
    if (peak < Format<T>::INF) return peak;
#pragma unroll
    for (int i = 0; i < N; ++i) values[i] = is_finite(values[i]) ? values[i] : T{};
    return peak_bits<N>(values);
}

// Divides N values, none larger than `peak`, by a positive number. Quotients from 2^-60 up are IEEE's. The others keep
// their sign and stay that small, where no rounding of ours can tell them from 0.
template <int N, class Real> DEVICE void divide_all(Real* values, Real peak, Real divisor) {
    if constexpr (sizeof(Real) == 4) {
        // A division would find the reciprocal, and branch, for each value.
        if (divisor > (Real)0x1p-40f && divisor < (Real)0x1p40f && peak < (Real)0x1p80f) {
            const Real inverse = reciprocal(divisor);
            SHORT_LOOP
            for (int i = 0; i < N; ++i) values[i] = quotient_from_reciprocal(values[i], divisor, inverse);
            return;
        }
    }
    SHORT_LOOP
    for (int i = 0; i < N; ++i) values[i] = ieee_div(values[i], divisor);
}

template <class Element, class Real> DEVICE Real largest_element() {
    return convert<Real>(Element{Format<Element>::LARGEST});
}

// Stochastic codes are built in the highest bits of a word each, where float32 has its sign, for `top_bits` to pack.
template <class Real> DEVICE u32 sign_on_top(Real x) {
    return (u32)(to_bits(x) >> (Format<Real>::BITS - 32)) & Format<f32>::SIGN;
}

// The code of |x| above its fraction, with half i of the noise added to the top of that. x must be in range.
template <class Element, class Halves> DEVICE u32 noisy_code(f32 x, const Halves& halves, int i) {
    typedef Format<Element> To;
    constexpr int FRACTION_BITS = 32 - To::BITS, DROPPED = Format<f32>::MANTISSA - To::MANTISSA;
    const u32 fixed = magnitude_shifted_down<Format<f32>::BIAS - To::BIAS>(x);
    return add_half<DROPPED - NOISE_BITS>(fixed, halves, i) << (FRACTION_BITS - DROPPED);
}

// The nearest E2M1 code of |x|, in the low bits. The codes of 0 to 2, of 2 to 4 and of 4 to 6 each lie on a straight
// line, and the lowest line is the right one. Adding 2^23 rounds each to a whole number, with ties to even.
DEVICE u32 nearest_e2m1(f32 x) {
    const auto line = [&](f32 slope, f32 start) { return to_bits(ieee_fma(ieee_absolute(x), slope, start + 0x1p23f)); };
    const u32 largest = to_bits((f32)(7.0f + 0x1p23f));
    return lesser(lesser(line(2.0f, 0.0f), line(1.0f, 2.0f)), lesser(line(0.5f, 4.0f), largest));
}

// Rounds with saturation. NaN gets any code.
template <class Element, class Real, int N> DEVICE Packed<Element, N> encode(const Run<Real, N>& values, Nearest) {
#ifdef HAS_E4M3_CONVERSION
    if constexpr (Same<Element, e4m3>::VALUE && sizeof(Real) == 4) {
        Run<u16, N / 2> pairs;
#pragma unroll
        for (int i = 0; i < N / 2; ++i) pairs[i] = encode_e4m3_pair(values[2 * i], values[2 * i + 1]);
        return recast<u32>(pairs);
    } else
#endif
    if constexpr (Same<Element, e2m1>::VALUE && sizeof(Real) == 4) {
        Run<u32, N> codes;
#pragma unroll
        for (int i = 0; i < N; ++i) codes[i] = nearest_e2m1(values[i]) << 28 | sign_on_top(values[i]);
        return top_bits<4>(codes);
    } else {
        Run<u32, N> codes;
#pragma unroll
        for (int i = 0; i < N; ++i)
            codes[i] = FloatGrid<Element, Real>::nearest(values[i]) | sign_code<Element>(values[i]);
        if constexpr (Format<Element>::BITS == 8) {
            return recast<u32>(convert_run<u8>(codes));
        } else {
            Run<u8, N / 2> pairs;
#pragma unroll
            for (int i = 0; i < N / 2; ++i) pairs[i] = (u8)(codes[2 * i] + 16 * codes[2 * i + 1]);
            return recast<u32>(pairs);
        }
    }
}

template <class Element, class Real, int N>
DEVICE Packed<Element, N> encode(const Run<Real, N>& values, const Noise<N>& noise) {
    typedef Format<Element> To;
    typedef FloatGrid<Element, Real> Grid;
    const auto on_top = [](u32 code, Real x) {
        return lesser<u32>(code, To::LARGEST) << (32 - To::BITS) | sign_on_top(x);
    };
    Run<u32, N> codes;
    if constexpr (sizeof(Real) == 4) {
        const auto halves = noise.halves();
        constexpr u32 ALMOST_CARRIES_ON_TOP = ALMOST_CARRIES << (32 - NOISE_BITS);
        u32 highest_fraction = 0;
#pragma unroll
        for (int i = 0; i < N; ++i) {
            const f32 magnitude = magnitude_at_most(values[i], largest_element<Element, f32>());
            const u32 noisy = noisy_code<Element>(magnitude, halves, i);
            highest_fraction = greater(highest_fraction, noisy << To::BITS);
            codes[i] = noisy | sign_on_top(values[i]);
        }
        if (highest_fraction >= ALMOST_CARRIES_ON_TOP) {
#pragma unroll 1
            for (int chosen = 0; chosen < N; ++chosen) {
                if ((element_of(codes, chosen) << To::BITS) < ALMOST_CARRIES_ON_TOP) continue;
                const f32 x = element_of(values, chosen);
                const u32 settled = on_top(settled_code<Grid>(x, noise, chosen), x);
                with_index<N>(chosen, [&](int i) { codes[i] = settled; });
            }
        }
    } else {
        codes = codes_on<Grid>(values, noise);
#pragma unroll
        for (int i = 0; i < N; ++i) codes[i] = on_top(codes[i], values[i]);
    }
    return top_bits<To::BITS>(codes);
}

// `convert` passes through float32's subnormals, on which a CPU stalls.
template <class Element> DEVICE f32 value_of(u32 code) {
    typedef Format<Element> From;
    typedef Format<f32> To;
    const u32 magnitude = code & (From::SIGN - 1), sign = (code & From::SIGN) << (32 - From::BITS);
    constexpr u32 REBIAS = (To::BIAS - From::BIAS) << To::MANTISSA;
    const f32 normal = from_bits<f32>((magnitude << (To::MANTISSA - From::MANTISSA)) + REBIAS);
    // A subnormal code has no leading 1, and the exponent of the binade above.
    const f32 value = lesser(normal, normal + normal - power_of_two<f32>(1 - From::BIAS));
    return from_bits<f32>(magnitude > From::LARGEST ? (u32)To::QUIET_NAN : sign | to_bits(value));
}

template <class Element, class Real, int N> DEVICE Run<Real, N> decode(const Packed<Element, N>& codes) {
#ifdef HAS_E4M3_CONVERSION
    if constexpr (Same<Element, e4m3>::VALUE) {
        const Run<u16, N / 2> pairs = recast<u16>(codes);
        Run<u32, N / 2> halves;
#pragma unroll
        for (int i = 0; i < N / 2; ++i) halves[i] = decode_e4m3_pair(pairs[i]);
        return convert_run<Real>(recast<f16>(halves));
    } else if constexpr (Same<Element, e2m1>::VALUE) {
        // Each is an E4M3 value too. Four codes at a time pick those bytes from tables, of magnitudes and of signs.
        Packed<e4m3, N> wider;
#pragma unroll
        for (int i = 0; i < N / 4; ++i) {
            const u32 magnitudes = (codes[i / 2] & 0x77777777) >> i % 2 * 16;
            const u32 signs = (codes[i / 2] & 0x88888888) >> (i % 2 * 16 + 3);
            wider[i] = __byte_perm(0x3c383000, 0x4c484440, magnitudes) | __byte_perm(0x8000, 0, signs);
        }
        return decode<e4m3, Real, N>(wider);
    } else
#endif
    {
        const auto bytes = recast<u8>(codes);
        Run<u8, N> elements;
#pragma unroll
        for (int i = 0; i < (int)sizeof bytes; ++i) {
            if constexpr (Format<Element>::BITS == 8) elements[i] = bytes[i];
            else elements[2 * i] = bytes[i] & 15, elements[2 * i + 1] = bytes[i] >> 4;
        }
        Run<Real, N> values;
#pragma unroll
        for (int i = 0; i < N; ++i) values[i] = convert<Real>(value_of<Element>(elements[i]));
        return values;
    }
}
