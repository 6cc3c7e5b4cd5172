// The draws of a user's kernel. Each `rng` in its text becomes a DrawSite with words of its own, so it does not matter
// in which order a compiler evaluates two of them. FIXES BITS: the slots, and how words become draws.
#pragma once
#include "custom/math.cuh"
#include "custom/values.cuh"
#include "random/counts.cuh"
#include "random/variates.cuh"

// What one call of Philox gave that has not been drawn yet.
template <class T> struct Unused {
    static constexpr int CAPACITY = sizeof(Words) / sizeof(T);
    Run<T, CAPACITY> values;
    int count = 0;

    template <class Refill> DEVICE T take(Refill refill) {
        if (count == 0) {
            values = refill();
            count = CAPACITY;
        }
        const T first = values[0];
        // With no index that varies, the values stay in registers.
#pragma unroll
        for (int k = 0; k + 1 < CAPACITY; ++k) values[k] = values[k + 1];
        --count;
        return first;
    }
};

template <class Real> constexpr bool CAN_BE_DRAWN = Same<Real, f32>::VALUE || Same<Real, f64>::VALUE;

class DrawSite {
    const Stream& stream;
    const u64 place;
    // The site's number is in the high bits, and a count of its calls of Philox in the low ones.
    u64 slot;
    // A site makes one kind of draw, so the compiler keeps at most one of these.
    Unused<u32> words32;
    Unused<u64> words64;
    Unused<f32> normals32;
    Unused<f64> normals64;

    DEVICE Words next() { return stream.words(place, slot++); }

    template <class Word> DEVICE Word word() {
        if constexpr (sizeof(Word) == 4) return words32.take([&] { return next(); });
        else return words64.take([&] { return recast<u64>(next()); });
    }

    template <class Real> DEVICE Run<Real, Unused<Real>::CAPACITY> fresh_normals() {
        const auto words = recast<BitsOf<Real>>(next());
        Run<Real, Unused<Real>::CAPACITY> all;
#pragma unroll
        for (int k = 0; k < Unused<Real>::CAPACITY; k += 2) {
            const auto pair = normal_pair<Real>(words[k], words[k + 1]);
            all[k] = pair[0];
            all[k + 1] = pair[1];
        }
        return all;
    }

    template <class Real> DEVICE Run<BitsOf<Real>, 4> four_words() {
        if constexpr (sizeof(Real) == 4) return next();
        // Braces evaluate from left to right.
        else return {{word<u64>(), word<u64>(), word<u64>(), word<u64>()}};
    }

public:
    DEVICE DrawSite(const Stream& stream, u64 place, u64 site) : stream(stream), place(place), slot(site << 48) {}

    template <class Word = u32> DEVICE Word user_bits() {
        static_assert(Same<Word, u32>::VALUE || Same<Word, u64>::VALUE, "bits are u32 or u64");
        return word<Word>();
    }

    template <class Real = f32> DEVICE Real user_uniform() {
        static_assert(CAN_BE_DRAWN<Real>, "a draw is f32 or f64");
        return unit_uniform<Real>(word<BitsOf<Real>>());
    }

    template <class Real = f32> DEVICE Real user_exponential() {
        static_assert(CAN_BE_DRAWN<Real>, "a draw is f32 or f64");
        return (Real)0 - log_uniform<Real>(word<BitsOf<Real>>());
    }

    template <class Real = f32> DEVICE Real user_normal() {
        static_assert(CAN_BE_DRAWN<Real>, "a draw is f32 or f64");
        if constexpr (sizeof(Real) == 4) return normals32.take([&] { return fresh_normals<f32>(); });
        else return normals64.take([&] { return fresh_normals<f64>(); });
    }

    // As gk.random.gamma: a draw too small for Real is its least normal number. A bad shape gives NaN.
    template <class Real = f32, class Number> DEVICE Real user_gamma(Number given) {
        static_assert(CAN_BE_DRAWN<Real>, "a draw is f32 or f64");
        const Real shape = (Real)given;
        if (!is_weight(shape) || shape == (Real)0) return shape == (Real)0 ? (Real)0 : quiet_nan<Real>();
        GammaParts<Real> parts;
#pragma unroll 1
        for (int retry = 0; retry < GAMMA_RETRIES; ++retry)
            if (parts = gamma_retry(gamma_d(shape), four_words<Real>()); parts.accepted()) break;
        const Real draw = shape < (Real)1 ? parts.core * any_exp(parts.slack / shape) : parts.core;
        return greater(draw, from_bits<Real>(Format<Real>::LEAST_NORMAL));
    }

    // A bad mean gives -1.
    DEVICE i64 user_poisson(f64 mean) {
        const Parameters given = {0, mean};
        ParameterRun<1> usable;
        usable.set(0, Poisson::usable(given));
        i64 count = REJECTED;
#pragma unroll 1
        for (int retry = 0; retry < COUNT_ATTEMPTS && count == REJECTED; ++retry)
            count = attempt<Poisson>(usable, next())[0];
        return Poisson::result(given, count);
    }

    // The code of |x| on a grid of rounding.cuh, from 48 bits of fraction and of noise.
    template <class Grid, class Real> DEVICE u32 code_on(Real x) {
        const u64 noise = word<u64>();
        const auto sum = Grid::fixed(x) + (u16)noise + (Grid::HAS_TAIL && Grid::tail(x) > ~(u32)(noise >> 32));
        return (u32)(sum >> NOISE_BITS);
    }
};

// As gk.rounding.stochastic_round with its default options. A NaN rounds to the integer 0.
template <class T, class Number> DEVICE T user_stochastic_round(Number number, DrawSite& site) {
    typedef StoredAs<T> Out;
    static_assert(sizeof(Out) <= 4 && !Same<T, bool>::VALUE, "stochastic_round gives a number of at most 32 bits");
    typedef Either<sizeof(Out) == 4, f64, RealFor<Number>> Real;
    if constexpr (IS_FLOAT<T>) {
        const Real x = (Real)number;
        return T(float_from_code<Out>(x, site.code_on<FloatGrid<Out, Real>>(x), false));
    } else {
        const Real x = clamped_or_zero((Real)number, (Real)Format<Out>::LOWEST, (Real)Format<Out>::HIGHEST);
        const u32 code = site.code_on<IntegerGrid<Real>>(x);
        return (T)(x < (Real)0 ? 0 - code : code);
    }
}
