// What the generator's own laws share. They work in float64, and backends/numpy/named_parts.py repeats each line.
// FIXES BITS: every constant but RUN, every slot, and the order of every operation.
//
// A law is a struct whose `draw` gives a run from the words that start at `group`. Its parameters arrive checked, but
// may be NaN in a law of floats: the kernel then writes NaN whatever was drawn.
#pragma once
#include "random/counts.cuh"
#include "random/variates.cuh"

constexpr int RUN = 4 * GROUPS;
constexpr f64 PI = 3.141592653589793;
constexpr i64 LARGEST_COUNT = Format<i64>::HIGHEST;

// An element's parameters, in NumPy's order. Those that a law lacks are 0.
struct Given { f64 a, b, c; };

template <int N> struct GivenRun {
    Run<f64, N> a, b, c;

    // With ONE_LAW, all are numbers. Reading the first lets the compiler take their arithmetic out of a loop.
    DEVICE Given operator[](int i) const { return ONE_LAW ? Given{a[0], b[0], c[0]} : Given{a[i], b[i], c[i]}; }
    DEVICE void set(int i, Given own) { a[i] = own.a, b[i] = own.b, c[i] = own.c; }
};

template <class Body> DEVICE auto run_of(Body body) {
    Run<decltype(body(0)), RUN> values;
#pragma unroll
    for (int i = 0; i < RUN; ++i) values[i] = body(i);
    return values;
}

template <class Test> DEVICE bool any_in_run(Test test) {
    i64 found = 0;
#pragma unroll
    for (int i = 0; i < RUN; ++i) found |= test(i);
    return found;
}

// NaN becomes `low`.
DEVICE f64 clamped(f64 x, f64 low, f64 high) { return either(x > low, either(x < high, x, high), low); }
DEVICE f64 negated_if_odd(f64 x, u64 word) { return from_bits<f64>(to_bits(x) ^ word << 63); }

// e^x for any x, through the subnormals and up to infinity.
DEVICE f64 exponential_of_any(f64 x) {
    constexpr f64 ROUNDER = 0x1.8p52;
    const f64 bounded = clamped(x, -760.0, 720.0), rounded = bounded * LOG2E + ROUNDER, k = rounded - ROUNDER;
    const f64 fraction = exp_polynomial(bounded - k * LN2_HIGH - k * LN2_LOW);
    return either(x == x, scaled(fraction, (int)to_bits(rounded)), x);
}

// x^0 / FIRST! + x^1 / (FIRST + 1)! + ..., up to 13!.
template <int FIRST> DEVICE f64 exponential_series(f64 x, f64 factorial) {
    if constexpr (FIRST == 13) return 1.0 / factorial;
    else return exponential_series<FIRST + 1>(x, factorial * (FIRST + 1)) * x + 1.0 / factorial;
}

// e^x - 1, where `power` is e^x.
DEVICE f64 less_one(f64 power, f64 x) {
    return either(absolute(x) < 0.25, exponential_series<1>(x, 1.0) * x, power - 1.0);
}
DEVICE f64 exponential_less_one(f64 x) { return less_one(exponential_of_any(x), x); }

// -ln(rest), where `rest` is 1 - `part` after rounding. The first term restores what that lost.
DEVICE f64 minus_log_of_rest(f64 rest, f64 part) { return (part + (rest - 1.0)) - logarithm(rest); }

// A uniform in (0, 1) as its distance from the nearer end, so that both tails keep 63 bits.
struct TwoSided {
    f64 distance;
    bool is_high;

    DEVICE TwoSided(u64 word) : distance((float_of(word >> 1) + 0.5) * 0x1p-64), is_high(word & 1) {}

    DEVICE f64 value() const { return either(is_high, 1.0 - distance, distance); }
    DEVICE f64 complement() const { return either(is_high, distance, 1.0 - distance); }
    // A standard exponential, from 2^-65 to 45.
    DEVICE f64 exponential() const { return either(is_high, distance + (value() - 1.0), 0.0) - logarithm(value()); }
};

// A standard Cauchy variate's size, as the tangent of a uniform angle. Neither part is 0. The low bit is left for a
// sign.
struct Tangent {
    f64 rise, base;

    DEVICE Tangent(u64 word) {
        const f64 t = (float_of(word >> 2) + 0.5) * 0x1p-62, sine = octant_sine(t), cosine = octant_cosine(t);
        rise = either(word & 2, cosine, sine);
        base = either(word & 2, sine, cosine);
    }
};

// The whole part of x >= 0, or the largest int64. Only 40 bits of x are trusted, and across the rest any of our laws is
// flat, so they come from the word's low 23. Every integer can then be drawn.
DEVICE i64 count_of(f64 x, u64 word) {
    const u64 untrusted = greater<i64>((i64)(to_bits(lesser(x, 0x1p62)) >> 52) - (1023 + 39), 0);
    const u64 whole = whole_part(either(x < 0x1p63, x, 0.0));
    const u64 low = word << (63 - untrusted) << 1 >> (63 - untrusted) >> 1;
    return x < 0x1p63 ? (i64)((whole >> untrusted << untrusted) | low) : LARGEST_COUNT;
}

// In (0, 1), from the 41 bits that `count_of` leaves.
DEVICE f64 short_uniform(u64 word) { return (float_of(word >> 23) + 0.5) * 0x1p-41; }

template <class Value> struct Attempt {
    Value value;
    // 0 or 1. It is as wide as the value, or a CPU would not take the attempts as vectors.
    i64 accepted;
};

// An attempt fails less than four times in five, so this is never reached.
constexpr int REJECTION_ATTEMPTS = 256;

// Calls Law(given[i]).attempt(word, word) until it accepts. Element i draws from position(i) of the stream, one slot
// for each attempt. One loop serves the whole run, so a warp waits for its unluckiest lane once and not for each
// element.
template <class Law, class Position>
DEVICE auto draw_by_rejection(const Stream& stream, const GivenRun<RUN>& given, Position position) {
    constexpr int AT_ONCE = COUNTS_RETRIES_AT_ONCE;
    const Law first(given[0]);
    const auto law_for = [&](Given own) {
        if constexpr (ONE_LAW) return first;
        else return Law(own);
    };
    typedef decltype(first.attempt(0, 0).value) Value;
    Run<Value, RUN> values = {};
    // Those `waiting` have yet to try this slot, and those `failed` have tried it.
    Mask waiting = (Mask)-1 >> (8 * sizeof(Mask) - RUN), failed = 0;
    for (int slot = 0; waiting && slot < REJECTION_ATTEMPTS;) {
        Run<int, AT_ONCE> chosen = {};
        GivenRun<AT_ONCE> own = {};
        Run<u64, AT_ONCE> positions = {};
#pragma unroll
        for (int j = 0; j < AT_ONCE; ++j, waiting &= waiting - 1) {
            // Spare places repeat the first.
            chosen[j] = waiting ? first_of(waiting) : chosen[0];
            with_index<RUN>(chosen[j], [&](int i) { own.set(j, given[i]), positions[j] = position(i); });
        }
        const auto words = recast<u64>(words_at(stream, positions, slot));
        Run<Value, AT_ONCE> drawn;
        Run<u64, AT_ONCE> rejected;
        SHORT_LOOP
        for (int j = 0; j < AT_ONCE; ++j) {
            const auto tried = law_for(own[j]).attempt(words[2 * j], words[2 * j + 1]);
            drawn[j] = tried.value, rejected[j] = tried.accepted ^ 1;
        }
#pragma unroll
        for (int j = 0; j < AT_ONCE; ++j) {
            with_index<RUN>(chosen[j], [&](int i) { values[i] = drawn[j]; });
            failed |= (Mask)rejected[j] << chosen[j];
        }
        if (!waiting) {
            waiting = failed;
            failed = 0;
            ++slot;
        }
    }
    return values;
}

template <class Law> struct ByRejection {
    static DEVICE auto draw(const Stream& stream, u64 group, const GivenRun<RUN>& given) {
        return draw_by_rejection<Law>(stream, given, [&](int i) { return 4 * group + i; });
    }
};

// For a law whose `value` is a function of one word.
template <class Law> struct FromOneWord {
    static DEVICE auto draw(const Stream& stream, u64 group, const GivenRun<RUN>& given) {
        const auto words = stream.several<u64, RUN>(group, 0);
        return run_of([&](int i) { return Law::value(given[i], words[i]); });
    }
};
