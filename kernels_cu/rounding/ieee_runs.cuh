// IEEE square roots and quotients of whole runs. A GPU's own instructions each branch on their operands' range, which
// keeps neighbouring values from overlapping. These look at the range once, and take the same Newton steps.
#pragma once
#include "common/access.cuh"

// a / b, given the rounded reciprocal of b, where nothing overflows or underflows (Markstein, 1990).
DEVICE f32 quotient_from_reciprocal(f32 a, f32 b, f32 inverse) {
    const f32 estimate = ieee_mul(a, inverse);
    return ieee_fma(ieee_fma(estimate, b, ieee_negate(a)), ieee_negate(inverse), estimate);
}

template <int N> DEVICE Run<f32, N> ieee_square_roots(const Run<f32, N>& x) {
    Run<f32, N> roots;
    if constexpr (CHECK_RANGE_ONCE) {
        // Negative numbers sort above infinity, and in `least` 0 wraps around to the top.
        u32 least = ~0u, most = 0;
        SHORT_LOOP
        for (int i = 0; i < N; ++i) {
            least = lesser(least, to_bits(x[i]) - 1);
            most = greater(most, to_bits(x[i]));
            roots[i] = square_root(x[i]);
        }
        if ((least >= to_bits((f32)0x1p-90f)) & (most < Format<f32>::INF)) return roots;
    }
    SHORT_LOOP
    for (int i = 0; i < N; ++i) roots[i] = ieee_square_root(x[i]);
    return roots;
}

template <int N> DEVICE Run<f32, N> ieee_quotients(const Run<f32, N>& a, const Run<f32, N>& b) {
    Run<f32, N> quotients;
    if constexpr (CHECK_RANGE_ONCE) {
        // Doubling drops the sign, and 0 wraps around to the top.
        u32 least_a = ~0u, least_b = ~0u, most_b = 0;
        FiniteCheck finite;
        SHORT_LOOP
        for (int i = 0; i < N; ++i) {
            least_a = lesser(least_a, 2 * to_bits(a[i]) - 1);
            least_b = lesser(least_b, to_bits(b[i]));
            most_b = greater(most_b, to_bits(b[i]));
            quotients[i] = quotient_from_reciprocal(a[i], b[i], reciprocal(b[i]));
            finite.add(quotients[i]);
        }
        const bool ordinary_b = (least_b >= to_bits((f32)0x1p-80f)) & (most_b <= to_bits((f32)0x1p40f));
        if ((least_a >= 2 * to_bits((f32)0x1p-80f)) & ordinary_b & finite.passed()) return quotients;
    }
    SHORT_LOOP
    for (int i = 0; i < N; ++i) quotients[i] = ieee_div(a[i], b[i]);
    return quotients;
}
