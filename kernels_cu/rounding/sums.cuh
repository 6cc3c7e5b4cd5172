// Stochastic rounding of float64 sums to float16, bfloat16 or float32, with the bits of `round_to_floats`.
#pragma once
#include "rounding/rounding.cuh"

template <class Out, int N> DEVICE Run<Out, N> round_slowly(const Run<f64, N>& sums, const Noise<N>& noise) {
    return floats_from_codes<Out>(sums, settled_codes<FloatGrid<Out, f64>>(sums, noise), false);
}

// The 64-bit shifts of FloatGrid would bound a kernel, so a truncating conversion does their work where it can.
// Each of these rounds as `round_slowly` does, or else returns false.

// float32 is bfloat16 with NOISE_BITS of fraction. A sum that overflows is cut to a fraction of all ones.
DEVICE bool round_quickly(f64 sum, u32 noise, bf16& rounded) {
    const f32 cut = ieee_narrow_truncated(sum);
    const u32 noisy = to_bits(cut) + noise;
    rounded = bf16{(u16)(noisy >> NOISE_BITS)};
    return is_finite(cut) & ((noisy & ALMOST_CARRIES) != ALMOST_CARRIES);
}

// Among float32's normal numbers the fraction has a fixed place in the sum's bits, where the noise can be added.
DEVICE bool round_quickly(f64 sum, u32 noise, f32& rounded) {
    typedef FloatGrid<f32, f64> Grid;
    constexpr int PLACE = Grid::DROPPED - NOISE_BITS;
    constexpr u32 LEAST = Grid::LEAST_NORMAL >> 32, BINADES = 2 * Format<f32>::BIAS - 1;
    const u64 noisy = to_bits(sum) + (noise << PLACE);
    const u32 top = (u32)(magnitude_bits(sum) >> 32);
    rounded = ieee_narrow_truncated(from_bits<f64>(noisy));
    const bool ordinary = (top - LEAST < BINADES << (Format<f64>::MANTISSA - 32)) | (top == 0);
    return ordinary & ((~(u32)noisy & ALMOST_CARRIES << PLACE) != 0);
}

template <class Out, int N> DEVICE Run<Out, N> round_sums(const Run<f64, N>& sums, const Noise<N>& noise) {
    // float16's subnormals are too common to leave to a slow path.
    if constexpr (Same<Out, f16>::VALUE) {
        return round_to_floats<Out>(sums, noise, false);
    } else {
        Run<Out, N> rounded;
        const auto halves = noise.halves();
        u32 settled = 1;
#pragma unroll
        for (int i = 0; i < N; ++i) settled &= round_quickly(sums[i], halves[i], rounded[i]);
        if (!settled) rounded = round_slowly<Out>(sums, noise);
        return rounded;
    }
}

template <int N> DEVICE Run<f64, N> wide_sums(const Run<f32, N>& a, const Run<f32, N>& b) {
    Run<f64, N> sums;
#pragma unroll
    for (int i = 0; i < N; ++i) sums[i] = convert<f64>(a[i]) + convert<f64>(b[i]);
    return sums;
}

// The least and the greatest low half of some words.
struct LowHalves {
    u32 least = ALMOST_CARRIES, most = 0;

    DEVICE void add(u32 word) {
#ifdef HAS_PAIRED_MAXIMUM
        least = lesser_halves(least, word), most = greater_halves(most, word);
#else
        least = lesser(least, word & ALMOST_CARRIES), most = greater(most, word & ALMOST_CARRIES);
#endif
    }
    DEVICE bool reach_an_end() const { return ((least & ALMOST_CARRIES) == 0) | ((~most & ALMOST_CARRIES) == 0); }
};

// round_sums of a + b in float64, as packed words. bfloat16 seldom needs that: the float32 sum has the right
// NOISE_BITS of fraction, or one more than those, and that matters only next to a carry.
template <class Out, int N>
DEVICE auto add_and_round(const Run<f32, N>& a, const Run<f32, N>& b, const Noise<N>& noise) {
    if constexpr (Same<Out, bf16>::VALUE) {
        const auto halves = noise.halves();
        Run<u32, N> noisy;
        FiniteCheck finite;
        LowHalves fractions;
        SHORT_LOOP
        for (int i = 0; i < N; ++i) {
            const f32 sum = ieee_add(a[i], b[i]);
            finite.add(sum);
            noisy[i] = add_half<0>(to_bits(sum), halves, i);
            fractions.add(noisy[i]);
        }
        if (fractions.reach_an_end() | !finite.passed()) {
#pragma unroll 1
            for (int chosen = 0; chosen < N; ++chosen) {
                const f32 own_a = element_of(a, chosen), own_b = element_of(b, chosen);
                // Adding one puts both doubtful fractions, all ones and all zeros, below 2.
                const u32 margin = (element_of(noisy, chosen) + 1) & ALMOST_CARRIES;
                if (margin >= 2 && is_finite(ieee_add(own_a, own_b))) continue;
                const f64 sum = convert<f64>(own_a) + convert<f64>(own_b);
                const u32 code = settled_code<FloatGrid<bf16, f64>>(sum, noise, chosen);
                const u32 rounded = float_from_code<bf16>(sum, code, false).bits;
                with_index<N>(chosen, [&](int i) { noisy[i] = rounded << NOISE_BITS; });
            }
        }
        return top_bits<16>(noisy);
    } else {
        return recast<u32>(round_sums<Out>(wide_sums(a, b), noise));
    }
}
