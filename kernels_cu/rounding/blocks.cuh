// Block formats: SIZE values along a line, in each of ROWS neighbouring lines, are ELEMENTs under one scale. Codes are
// stored line by line, whatever the axis of the lines, and padded to whole blocks. Scales are in the same order.
// Also defined by the caller: SIZE, ROWS, ELEMENT, and SCALE, which is a template of scales.cuh.
#pragma once
#include "rounding/lines.cuh"
#include "rounding/scales.cuh"

// A strip of N values is a part of one block, or holds several blocks.
template <int N> constexpr int BLOCKS_IN = N > SIZE ? N / SIZE : 1;

DEVICE i64 blocks_across(const Lines& lines) { return ceil_div(lines.length, SIZE); }
DEVICE i64 words_of(i64 elements) { return (u64)elements * Format<ELEMENT>::BITS / 32; }
DEVICE i64 words_across(const Lines& lines) { return words_of(blocks_across(lines) * SIZE); }

// The place of a line's first scale.
DEVICE i64 scales_of(const Lines& lines, i64 line) {
    const i64 band = ROWS == 1 ? line : line / lines.rows * ceil_div(lines.rows, ROWS) + line % lines.rows / ROWS;
    return band * blocks_across(lines);
}

// The kind of scale, with those of the options that it has.
template <class Real> DEVICE auto scaling_with(f32 global, bool upward, u64 carry) {
    typedef SCALE<ELEMENT, Real> Scaling;
    if constexpr (Same<Scaling, PowerScale<ELEMENT, Real>>::VALUE) return Scaling{(BitsOf<Real>)carry};
    else if constexpr (Same<Scaling, TwoLevelScale<ELEMENT, Real>>::VALUE) return Scaling{global, upward};
    else return Scaling{};
}

// x within the range of T. NaN stays.
template <class T, class Real> DEVICE Real saturated(Real x) {
    const Real limit = (Real)largest_value<T>();
    return absolute(x) > limit ? (x < (Real)0 ? -limit : limit) : x;
}

// To nearest, for values within the range of Out.
template <class Out, class Real, int N> DEVICE Run<Out, N> narrowed(const Run<Real, N>& values) {
#ifdef HAS_BFLOAT16_CONVERSION
    if constexpr (Same<Out, bf16>::VALUE) {
        Run<u32, N / 2> pairs;
#pragma unroll
        for (int i = 0; i < N / 2; ++i) pairs[i] = encode_bfloat16_pair(values[2 * i], values[2 * i + 1]);
        return recast<bf16>(pairs);
    } else
#endif
        return convert_run<Out>(values);
}

// The values of a strip, as words. One near the top of its dtype can have been rounded up past it.
template <class Out, int N, class Scaling, class Scales>
DEVICE auto dequantized(const Packed<ELEMENT, N>& codes, const Scaling& scaling, const Scales& scales) {
    typedef Wide<Out> Real;
    constexpr int EACH = N / BLOCKS_IN<N>;
    Run<Real, N> values = decode<ELEMENT, Real, N>(codes);
#pragma unroll
    for (int block = 0; block < BLOCKS_IN<N>; ++block) {
        const Real unit = saturated<Real>(scaling.unit(scales[block]));
        SHORT_LOOP
        for (int i = 0; i < EACH; ++i) values[block * EACH + i] = ieee_mul(values[block * EACH + i], unit);
    }
    if (CHECK_RANGE_ONCE && peak_bits<N>(values.at) <= to_bits((Real)largest_value<Out>()))
        return recast<u32>(narrowed<Out>(values));
    Run<Out, N> strip;
#pragma unroll
    for (int i = 0; i < N; ++i) strip[i] = convert_result<Out>(saturated<Out>(values[i]));
    return recast<u32>(strip);
}
