// The generator's own laws of integers. named_parts.cuh says what a law is. Everything here FIXES BITS.
#pragma once
#include "random/named_parts.cuh"

// 1 + floor(x), which stops at the largest int64.
DEVICE i64 trials_of(f64 x, u64 word) { return lesser(count_of(x, word), LARGEST_COUNT - 1) + 1; }

struct Geometric {
    static DEVICE auto draw(const Stream& stream, u64 group, const GivenRun<RUN>& given) {
        const auto words = stream.several<u64, RUN>(group, 0);
        const auto failures = run_of([&](int i) {
            const f64 p = given[i].a;
            return TwoSided(words[i]).exponential() / either(p < 1.0, minus_log_of_rest(1.0 - p, p), infinity<f64>());
        });
        Run<u64, RUN> low_bits = {};
        if (any_in_run([&](int i) { return failures[i] >= 0x1p40; })) low_bits = stream.several<u64, RUN>(group, 1);
        return run_of([&](int i) { return trials_of(failures[i], low_bits[i]); });
    }
};

// Kemp (1981): a geometric count whose chance of success is (1 - p)^u, for a uniform u.
struct Logseries {
    static DEVICE auto draw(const Stream& stream, u64 group, const GivenRun<RUN>& given) {
        const auto words = stream.several<u64, RUN>(group, 0), mixing = stream.several<u64, RUN>(group, 1);
        return run_of([&](int i) {
            const f64 exponent = -minus_log_of_rest(1.0 - given[i].a, given[i].a) * short_uniform(mixing[i]);
            const f64 success = exponential(exponent), failure = greater(-less_one(success, exponent), 0x1p-1000);
            const f64 rate = either(success < 0.5, success + (failure - 1.0), 0.0) - logarithm(failure);
            return trials_of(TwoSided(words[i]).exponential() / rate, mixing[i]);
        });
    }
};

// Devroye (1986), cut off at the largest int64 as NumPy's is. The proposal is the floor of a Pareto variate that is cut
// off there too, so that two attempts in three succeed however near 1 the exponent is.
struct Zipf : ByRejection<Zipf> {
    // The Pareto law's exponent, its masses beyond the cut and within it, and its mass below 2.
    f64 shape, beyond, within, first;

    DEVICE Zipf(Given given) : shape(clamped(given.a - 1.0, 0x1p-52, 2048.0)) {
        beyond = exponential(shape * (-63 * LN2));
        within = -less_one(beyond, shape * (-63 * LN2));
        first = -less_one(exponential(shape * -LN2), shape * -LN2);
    }

    DEVICE Attempt<i64> attempt(u64 across, u64 up) const {
        const TwoSided uniform(across);
        const f64 below = uniform.value() * within;
        const f64 above = either(below < 0.5, 1.0 - below, uniform.complement() * within + beyond);
        const f64 x = exponential_of_any((either(below < 0.5, below + (above - 1.0), 0.0) - logarithm(above)) / shape);
        const i64 count = count_of(greater(x, 1.0), up);
        const f64 k = float_of(count), exponent = -shape * log_one_plus(1.0 / k);
        const f64 height = short_uniform(up) * k * -less_one(exponential(exponent), exponent);
        return {count, (x < 0x1p63) & (height <= first)};
    }
};

// Stadlober's ratio of uniforms (1989). It counts the rarer colour in the smaller of the sample and the rest.
struct Hypergeometric : ByRejection<Hypergeometric> {
    Given given;
    // The count's largest value, its mode, and the hat's centre and width.
    f64 most, mode, centre, width;
    // The two-by-two table of colours and parts at the mode, each plus 1. The first two grow with the count.
    Run<f64, 4> cells;
    f64 slope, errors;

    DEVICE Hypergeometric(Given given) : given(given) {
        const auto [good, bad, sample] = given;
        const f64 total = good + bad, rare = lesser(good, bad), part = lesser(sample, total - sample);
        const f64 share = rare / greater(total, 1.0), mean = part * share;
        const f64 variance = mean * (1.0 - share) * (total - part) / greater(total - 1.0, 1.0);
        most = lesser(rare, part);
        mode = float_of(whole_part((part + 1.0) * (rare + 1.0) / (total + 2.0)));
        // 2 sqrt(2 / e), and 3 - 2 sqrt(3 / e).
        centre = mean + 0.5;
        width = square_root(variance + 0.5) * 1.7155277699214135 + 0.8989161620588988;
        cells = {{mode + 1.0, total - rare - part + mode + 1.0, rare - mode + 1.0, part - mode + 1.0}};
        slope = logarithm(cells[0] * cells[1] / (cells[2] * cells[3]));
        errors = stirling_error(cells[0]) + stirling_error(cells[1]) + stirling_error(cells[2]) +
                 stirling_error(cells[3]);
    }

    // ln Gamma(cell + step) - ln Gamma(cell), less step (ln cell - 1), plus the cell's Stirling error. It has no term
    // much larger than the step, where the log-factorials themselves would cancel.
    static DEVICE f64 growth(f64 cell, f64 step) {
        return (cell + step - 0.5) * log_one_plus(step / cell) + stirling_error(cell + step);
    }

    DEVICE Attempt<i64> attempt(u64 across, u64 up) const {
        const auto [good, bad, sample] = given;
        const f64 height = TwoSided(up).value(), x = centre + width * (TwoSided(across).value() - 0.5) / height;
        const f64 k = float_of(whole_part(clamped(x, 0.0, most))), step = k - mode;
        const f64 fall = growth(cells[0], step) + growth(cells[1], step) + growth(cells[2], -step) +
                         growth(cells[3], -step);
        const bool is_under = logarithm(height) * 2.0 <= errors - fall - step * slope;
        const f64 rare_in_sample = either(sample + sample > good + bad, lesser(good, bad) - k, k);
        const f64 count = either(good > bad, sample - rare_in_sample, rare_in_sample);
        return {whole_part(count), (most == 0.0) | ((x >= 0.0) & (x < most + 1.0) & is_under)};
    }
};

// A Poisson count whose mean is a gamma variate.
struct NegativeBinomial {
    static DEVICE auto draw(const Stream& stream, u64 group, const GivenRun<RUN>& given) {
        const auto shape = run_of([&](int i) { return given[i].a; });
        const Gammas<f64, RUN> parts(stream, group, shape, GAMMA_SLOTS);
        const auto mean = run_of([&](int i) {
            const f64 p = given[i].b, boost = shifted_boost(parts.slack[i], shape[i]) * power_of_two<f64>(LOG_SHIFT);
            return clamped(parts.core[i] * exponential(boost) * (1.0 - p) / p, 0.0, LARGEST_MEAN);
        });
        const auto words = [&] { return stream.several<u32, 4 * RUN>(4 * group, 0); };
        return draw_counts<Poisson, RUN>(stream, words, {{}, mean}, [&](int i) { return 4 * group + i; });
    }
};
