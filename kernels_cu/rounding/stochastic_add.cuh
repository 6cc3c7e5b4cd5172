// beta * x + alpha * update for one run, in float64 and rounded once. Most GPUs run float64 at 1/64 of float32's rate,
// so bfloat16 results come from float32 wherever that must give the same bits.
// Defined by the caller: OUT, and the operand UPDATE.
#pragma once
#include "rounding/sums.cuh"

constexpr int RUN = ROUNDING_RUN;

// The update's values, in float32 if that holds them.
template <class Operand> struct Held { typedef f64 Type; };
template <class T> struct Held<const T*> { typedef Wide<T> Type; };
template <class T, int SPANS> struct Held<Broadcast<T, SPANS>> { typedef Wide<T> Type; };
typedef Held<UPDATE>::Type Update;

// A factor of 1 is worth a branch.
DEVICE void multiply(Run<f64, RUN>& values, f64 factor) {
    if (to_bits(factor) == to_bits(1.0)) return;
#pragma unroll
    for (int i = 0; i < RUN; ++i) values[i] *= factor;
}

DEVICE Run<OUT, RUN> add_in_float64(const Run<OUT, RUN>& x, f64 beta, const Run<Update, RUN>& update, f64 alpha,
                                    const Noise<RUN>& noise) {
    auto sums = convert_run<f64>(x);
    multiply(sums, beta);
#pragma unroll
    for (int i = 0; i < RUN; ++i) sums[i] += alpha * convert<f64>(update[i]);
    return round_sums<OUT>(sums, noise);
}

// Whether the factors lose no more than a rounding in float32, and beta * x cannot underflow to 0.
DEVICE bool suit_float32(f64 alpha, f64 beta) {
    return (alpha == 0.0 || fabs(alpha) >= 0x1p-126) && (beta == 0.0 || fabs(beta) >= 0x1p-16);
}

// float32 is bfloat16 with NOISE_BITS of fraction. This sums in float32, and rounds both ends of an interval that holds
// the true sum. Where they agree, so does everything between them. Returns whether all did.
template <class Real>
DEVICE bool add_in_float32(Run<u32, RUN / 2>& rounded, const Run<f32, RUN>& x, f32 beta, const Run<Real, RUN>& update,
                           f32 alpha, const Noise<RUN>& noise) {
    const auto halves = noise.halves();
    Run<u32, RUN> noisy;
    FiniteCheck finite;
    u32 differences = 0;
#pragma unroll
    for (int i = 0; i < RUN; ++i) {
        const f32 kept = ieee_mul(beta, x[i]), sum = ieee_fma(alpha, update[i], kept);
        const f32 size = ieee_fma(ieee_absolute(alpha), ieee_absolute(update[i]), ieee_absolute(kept));
        // Each factor, the product and the sum were rounded by at most 2^-24 of `size`, and so is each end. The last
        // term covers underflow, and leaves zeros certain.
        const f32 error = ieee_fma(size, (f32)0x1.2p-22f, ieee_min(size, (f32)0x1p-126f));
        const f32 low = ieee_subtract(ieee_absolute(sum), error), high = ieee_add(ieee_absolute(sum), error);
        finite.add(high);
        differences |= (to_bits(low) + halves[i]) ^ (to_bits(high) + halves[i] + 1);
        noisy[i] = to_bits(sum) + halves[i];
    }
    rounded = top_bits<16>(noisy);
    return (differences >> NOISE_BITS == 0) & finite.passed();
}

struct Factors {
    f64 alpha, beta;
    // A factor of NaN leaves every sum to float64.
    f32 narrow_alpha, narrow_beta;

    DEVICE Factors(f64 alpha, f64 beta)
        : alpha(alpha), beta(beta), narrow_alpha(convert<f32>(alpha)),
          narrow_beta(suit_float32(alpha, beta) ? convert<f32>(beta) : quiet_nan<f32>()) {}
};

template <class Out>
DEVICE Run<Out, RUN> add_run(const Run<Out, RUN>& x, const Run<Update, RUN>& update, const Factors& factors,
                             const Noise<RUN>& noise) {
    if constexpr (Same<Out, bf16>::VALUE && sizeof(Update) == 4) {
        Run<u32, RUN / 2> rounded;
        if (!add_in_float32(rounded, convert_run<f32>(x), factors.narrow_beta, update, factors.narrow_alpha, noise))
            rounded = recast<u32>(add_in_float64(x, factors.beta, update, factors.alpha, noise));
        return recast<Out>(rounded);
    } else {
        return add_in_float64(x, factors.beta, update, factors.alpha, noise);
    }
}
