// From random words to uniform, normal and gamma variates, for the N / 4 groups from `group` on.
// FIXES BITS: every constant, every slot, and the order of every operation.
#pragma once
#include "common/elementary.cuh"
#include "common/philox.cuh"

// The word, read as a signed integer.
template <class Real> DEVICE Real signed_value(BitsOf<Real> word) {
    if constexpr (sizeof(Real) == 8) return float_of(word);
    else return (Real)(SignedBits<Real>)word;
}

// In [0, 1), on a grid of 2^-24 or 2^-53.
template <class Real> DEVICE Real unit_uniform(BitsOf<Real> word) {
    constexpr int DIGITS = Format<Real>::MANTISSA + 1;
    return signed_value<Real>(word >> (8 * sizeof word - DIGITS)) * power_of_two<Real>(-DIGITS);
}

// The logarithm of a uniform in (0, 1] that keeps all but one of the word's bits near 0.
template <class Real> DEVICE Real log_uniform(BitsOf<Real> word) {
    return logarithm(signed_value<Real>(word >> 1) + (Real)0.5, 1 - 8 * (int)sizeof word);
}

// Box and Muller (1958). The angle lies in one quarter of the circle; two low bits choose the quarter.
template <class Real> DEVICE Run<Real, 2> normal_pair(BitsOf<Real> radial, BitsOf<Real> angular) {
    constexpr int TOP = 8 * sizeof(Real) - 1;
    const Real radius = square_root(log_uniform<Real>(radial) * (Real)-2);
    const Real t = signed_value<Real>(angular) * power_of_two<Real>(-TOP);
    const Real across = radius * octant_sine(t);
    const Real along = from_bits<Real>(to_bits(radius * octant_cosine(t)) ^ angular << TOP);
    return {{angular & 2 ? along : across, angular & 2 ? across : along}};
}

template <class Real, int N> DEVICE Run<Real, N> normals(const Stream& stream, u64 group, u64 slot = 0) {
    const auto words = stream.several<BitsOf<Real>, N>(group, slot);
    Run<Real, N> all;
#pragma unroll
    for (int i = 0; i < N; i += 2) {
        const auto pair = normal_pair<Real>(words[i], words[i + 1]);
        all[i] = pair[0];
        all[i + 1] = pair[1];
    }
    return all;
}

// The words of one retry of element `place` of a group. Each retry has a slot of its own.
template <class Word>
DEVICE Run<Word, 4> retry_words(const Stream& stream, u64 group, int place, u64 first_slot, int retry) {
    return stream.four<Word>(group, first_slot + 4 * retry + place);
}

// Calls attempt(i, words) for each rejected element of a run of N until that returns true, at most RETRIES times. One
// loop serves all, so a warp repeats it about once and not once for each.
template <class Word, int RETRIES, int N, class Attempt>
DEVICE void retry_each(Mask rejected, const Stream& stream, u64 group, u64 slot, Attempt attempt) {
    for (int retry = 0; rejected;) {
        const int i = first_of(rejected);
        const auto words = retry_words<Word>(stream, group + (N > 4 ? i / 4 : 0), i % 4, slot, retry);
        if (attempt(i, words) || ++retry == RETRIES) {
            rejected &= rejected - 1;
            retry = 0;
        }
    }
}

// A gamma draw is core * exp(slack / shape) below shape 1, and core from 1 up.
template <class Real> struct GammaParts {
    Real core;
    // ln(uniform / acceptance ratio). Once accepted (negative), it is the logarithm of a fresh uniform,
    // since the exponential law has no memory: the boost needs no word or logarithm of its own.
    Real slack;

    DEVICE bool accepted() const { return slack < (Real)0; }
};

// From this shape up, the steps between the values of d y^3 would pass a fiftieth of a deviation. There it equals
// d + normal sqrt(d) to far below one rounding, and that sum takes every value of Real. FIXES BITS.
template <class Real> DEVICE Real linear_gamma_from() { return power_of_two<Real>(sizeof(Real) == 4 ? 32 : 90); }
// From this size up, a rounding in the logarithm of a draw would pass a hundredth of a deviation. FIXES BITS.
template <class Real> DEVICE Real huge_draw() { return power_of_two<Real>(sizeof(Real) == 4 ? 24 : 80); }

// One attempt of Marsaglia and Tsang (2000), where d = shape - 1/3.
template <class Real> DEVICE GammaParts<Real> gamma_attempt(Real d, Real normal, BitsOf<Real> word) {
    const Real root = square_root(d), y = normal * reciprocal(root * (Real)3) + (Real)1;
    const Real t = y - (Real)1, square = t * t;
    // The paper's x^2/2 + d (1 - v + ln v) cancels at large d. It equals 3 d times what is left of
    // ln(1 + t) after three terms of its series.
    const Real direct = logarithm(y) - (t + square * (t * (Real)(1.0 / 3) - (Real)0.5));
    const Real series = square * square * (t * (Real)0.2 - (Real)0.25);
    const Real rest = absolute(t) < power_of_two<Real>(sizeof(Real) == 4 ? -6 : -13) ? series : direct;
    const Real slack = log_uniform<Real>(word) - d * rest * (Real)3;
    const Real cubic = y * y * y * d, linear = normal * root + d;
    return {d < linear_gamma_from<Real>() ? cubic : linear, y > (Real)0 ? slack : (Real)1};
}

// An attempt fails less than one time in twenty, so this is never reached with a valid shape.
constexpr int GAMMA_RETRIES = 32;
// A second gamma for the same group starts at this slot.
constexpr int GAMMA_SLOTS = 256;
// The first attempt takes two slots.
constexpr int GAMMA_RETRY_SLOT = 2;

// Marsaglia and Tsang's d. A shape below 1 is drawn as shape + 1, and boosted.
template <class Real> DEVICE Real gamma_d(Real shape) {
    return shape + (shape < (Real)1 ? (Real)(2.0 / 3) : (Real)(-1.0 / 3));
}

template <class Real> DEVICE GammaParts<Real> gamma_retry(Real d, const Run<BitsOf<Real>, 4>& fresh) {
    return gamma_attempt(d, normal_pair<Real>(fresh[0], fresh[1])[0], fresh[2]);
}

// The draw at `position` (four to a group) whose first attempt `Gammas` rejected and deferred.
template <class Real> DEVICE GammaParts<Real> deferred_gamma(const Stream& stream, u64 position, Real shape) {
    GammaParts<Real> parts;
#pragma unroll 1
    for (int retry = 0; retry < GAMMA_RETRIES; ++retry) {
        const auto fresh = retry_words<BitsOf<Real>>(stream, position / 4, position % 4, GAMMA_RETRY_SLOT, retry);
        parts = gamma_retry(gamma_d(shape), fresh);
        if (parts.accepted()) break;
    }
    return parts;
}

struct NeverDefer { DEVICE bool operator()(int) const { return false; } };

template <class Real, int N> struct Gammas {
    Run<Real, N> core, slack;
    // The elements that are left to `deferred_gamma`. Their parts mean nothing.
    Mask deferred = 0;

    // Shapes must be finite and not negative. defer(i) says whether the caller takes over a rejected element.
    template <class Defer = NeverDefer>
    DEVICE Gammas(const Stream& stream, u64 group, const Run<Real, N>& shape, u64 slot = 0, Defer defer = {}) {
        const auto first = normals<Real, N>(stream, group, slot);
        const auto words = stream.several<BitsOf<Real>, N>(group, slot + 1);
        Run<u32, N> flags;
#pragma unroll
        for (int i = 0; i < N; ++i) {
            const auto parts = gamma_attempt(gamma_d(shape[i]), first[i], words[i]);
            core[i] = parts.core;
            slack[i] = parts.slack;
            flags[i] = !parts.accepted();
        }
        Mask rejected = deferred = mask_of(flags);
        while (rejected && defer(first_of(rejected))) rejected &= rejected - 1;
        deferred ^= rejected;
        const auto attempt = [&](int chosen, const Run<BitsOf<Real>, 4>& fresh) {
            Real own = shape[0];
            with_index<N>(chosen, [&](int i) { own = shape[i]; });
            const auto parts = gamma_retry(gamma_d(own), fresh);
            with_index<N>(chosen, [&](int i) { core[i] = parts.core, slack[i] = parts.slack; });
            return parts.accepted();
        };
        retry_each<BitsOf<Real>, GAMMA_RETRIES, N>(rejected, stream, group, slot + GAMMA_RETRY_SLOT, attempt);
    }

    DEVICE GammaParts<Real> operator[](int i) const { return {core[i], slack[i]}; }
};

// slack / shape overflows for a subnormal shape, so logarithms of draws are carried times 2^-LOG_SHIFT.
constexpr int LOG_SHIFT = 60;

template <class Real> DEVICE Real shifted_boost(Real slack, Real shape) {
    return shape < (Real)1 ? slack / ieee_mul(shape, power_of_two<Real>(LOG_SHIFT)) : (Real)0;
}

// The shape must be positive.
template <class Real> DEVICE Real shifted_log_gamma(GammaParts<Real> parts, Real shape) {
    return logarithm(parts.core) * power_of_two<Real>(-LOG_SHIFT) + shifted_boost(parts.slack, shape);
}

// The floor of a positive share. float16's least normal number, 6e-5, would distort the sum of a long row.
template <class Out, class Real> DEVICE Real least_share() {
    return convert<Real>(from_bits<Out>(Same<Out, f16>::VALUE ? 1 : Format<Out>::LEAST_NORMAL));
}
