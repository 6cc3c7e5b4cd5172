// Exact sums of floats in a long accumulator (Kulisch). Word j of a sum counts units of 2^(16 j - 1074);
// words are signed and carry only when the sum is rounded. The last word counts values that are not finite.
#pragma once
#include "common/formats.cuh"

// FIXES BITS: stored sums have this layout.
constexpr int DIGIT_BITS = 16, DIGITS = 132, SUM_WORDS = DIGITS + 1;

// The words that a value of type Real can reach.
template <class Real> struct Reach {
    static constexpr int LOWEST_BIT = 1074 + 1 - Format<Real>::BIAS - Format<Real>::MANTISSA;
    static constexpr int VALUE_DIGITS = (Format<Real>::MANTISSA + 2 * DIGIT_BITS - 1) / DIGIT_BITS;
    static constexpr int FIRST = LOWEST_BIT / DIGIT_BITS;
    static constexpr int WORDS = (LOWEST_BIT + 2 * Format<Real>::BIAS - 1) / DIGIT_BITS + VALUE_DIGITS - FIRST;
};

// A finite x, as digits from `word` up.
template <class Real> struct Digits {
    typedef Format<Real> F;
    int word, shift;
    bool negative;
    BitsOf<Real> significand;

    DEVICE Digits(Real x) : negative(to_bits(x) >= F::SIGN) {
        const BitsOf<Real> magnitude = magnitude_bits(x);
        const u32 field = greater((u32)(magnitude >> F::MANTISSA), 1u), bit = Reach<Real>::LOWEST_BIT + field - 1;
        significand = magnitude - ((BitsOf<Real>)(field - 1) << F::MANTISSA);
        word = bit / DIGIT_BITS;
        shift = bit % DIGIT_BITS;
    }

    // The SIZE digits from word + index * SIZE up, with x's sign.
    template <class Amount, int SIZE> DEVICE Amount piece(int index) const {
        constexpr int BITS = SIZE * DIGIT_BITS;
        const Either<sizeof(Amount) == 8, u64, BitsOf<Real>> all = significand;
        const Amount low = (Amount)(index ? all >> (BITS - shift) >> BITS * (index - 1) : all << shift);
        const Amount amount = low & (((Amount)1 << BITS) - 1);
        return negative ? -amount : amount;
    }
};

// The sum, rounded once to nearest.
DEVICE f64 round_sum(const i64* words) {
    if (words[DIGITS]) return quiet_nan<f64>();
    i64 carry = 0;
    for (int j = 0; j < DIGITS; ++j) carry = (carry + words[j]) >> DIGIT_BITS;
    const i64 sign = carry < 0 ? -1 : 1;

    // Carry upward through a window of five digits, and keep the window that ends at the top non-zero one.
    struct TopDigits { u64 high; u32 low; bool inexact; int top; } window = {}, kept = {};
    carry = 0;
    for (int j = 0; j < DIGITS + 64 / DIGIT_BITS; ++j) {
        carry += j < DIGITS ? sign * words[j] : 0;
        const u64 digit = carry & 0xffff;
        carry >>= DIGIT_BITS;
        window = {window.high >> DIGIT_BITS | digit << 48, (u32)window.high & 0xffff, window.inexact || window.low, j};
        if (digit) kept = window;
    }
    if (kept.high == 0) return 0.0;
    const int spare = 64 - bit_length(kept.high);
    const u32 low = kept.low << spare;
    // A last bit that says "more below" makes the conversion round as the whole would.
    const u64 significand = kept.high << spare | low >> DIGIT_BITS | (u64)(kept.inexact || (low & 0xffff));
    return (f64)sign * scaled((f64)significand, DIGIT_BITS * (kept.top - 3) - spare - 1074);
}
