// The Poisson and binomial laws, in float64. Everything here FIXES BITS.
//
// A mean below 10 is drawn by inversion, and any other by transformed rejection (Hormann, 1993). A count is carried
// as the mean's integer part plus an offset, so no digit is lost however large it is.
#pragma once
#include "common/elementary.cuh"
#include "common/philox.cuh"

constexpr f64 LEAST_REJECTION_MEAN = 10, LARGEST_MEAN = 9e18;
// Inversion passes this count with a probability under 1e-29, and otherwise only by rounding. It then tries again.
constexpr int INVERSION_STEPS = 64;
// An attempt fails less than three times in ten, so this is never reached.
constexpr int COUNT_ATTEMPTS = 128;
constexpr i64 BAD_COUNT = -1, REJECTED = -2;

// In (0, 1).
DEVICE f64 open_uniform(u32 low, u32 high) { return (float_of(join(low, high) >> 12) + 0.5) * 0x1p-52; }

// ln(1 + x). The second term restores what the sum rounded away.
DEVICE f64 log_one_plus(f64 x) {
    const f64 sum = 1.0 + x;
    return logarithm(sum) + (x - (sum - 1.0)) / sum;
}

// ln Gamma(m) less Stirling's formula, for a whole m from 1 up.
DEVICE f64 stirling_error(f64 m) {
    const f64 r = 1.0 / m, s = r * r;
    f64 error = r * (1.0 / 12 - s * (1.0 / 360 - s * (1.0 / 1260 - s * (1.0 / 1680 - s * (1.0 / 1188)))));
    error = either(m == 1.0, 0.08106146679532726, error);
    error = either(m == 2.0, 0.0413406959554093, error);
    error = either(m == 3.0, 0.02767792568499834, error);
    error = either(m == 4.0, 0.020790672103765093, error);
    error = either(m == 5.0, 0.016644691189821193, error);
    error = either(m == 6.0, 0.013876128823070748, error);
    error = either(m == 7.0, 0.01189670994589177, error);
    return error;
}

// The Poisson probability of k is exp(this) sqrt((k + 1) / 2 pi) / mean, where `excess` is k - mean. Unlike
// k ln(mean) - ln k!, it has no terms much larger than the deviation (Loader, 2000).
DEVICE f64 saddle_point(f64 k, f64 excess, f64 mean) {
    const f64 next = k + 1.0, gap = excess + 1.0;
    return gap - next * log_one_plus(gap / mean) - stirling_error(next);
}

// An estimate in float32, which is never further than `error` from the exact form's result. It changes no bit, and
// spares all but a few attempts in ten thousand their logarithms and divisions in float64.
struct Estimate {
    f32 value, error;

    DEVICE Estimate operator+(Estimate other) const { return {value + other.value, error + other.error}; }
    DEVICE Estimate operator-(Estimate other) const { return {value - other.value, error + other.error}; }
    DEVICE bool has_sure_sign() const { return absolute(value) > error; }
};

// saddle_point, for a mean from 10 up and next = k + 1, by Loader's series in s. What the series leaves out is under
// |gap| s^10 up to an s of 0.9, and beyond that only adds to a rejection that is sure.
DEVICE Estimate estimated_saddle_point(f32 next, f32 excess, f32 mean) {
    const f32 gap = excess + 1.0f, s = gap * reciprocal(next + mean), q = s * s, r = reciprocal(next);
    const f32 series = ieee_fma(q, ieee_fma(q, ieee_fma(q, 2.0f / 9, 2.0f / 7), 2.0f / 5), 2.0f / 3);
    const f32 deviance = s * ieee_fma(next * q, series, gap);
    // The other terms cover the roundings here, and those of the exact form.
    const f32 error = ieee_fma(absolute(gap), ieee_fma(q * q, q * q * q, 0x1p-44f), deviance * 0x1p-17f);
    return {ieee_fma(r, ieee_fma(r * r, 1.0f / 360, -1.0f / 12), -deviance), error};
}

// A proposal from Hormann's hat of width b and tail weight a, around mean + shift.
struct Proposal {
    i64 count;
    // count - mean.
    f64 excess;
    f64 a, b, edge;
    u32 low_word, high_word;

    DEVICE Proposal(f64 mean, f64 shift, f64 a, f64 b, const Words& words)
        : a(a), b(b), low_word(words[2]), high_word(words[3]) {
        const f64 u = open_uniform(words[0], words[1]) - 0.5;
        edge = 1.0 / (0.5 - absolute(u));
        const i64 whole = whole_part(mean);
        const f64 fraction = mean - float_of(whole);
        const f64 unbounded = (2.0 * a * edge + b) * u + (fraction + shift);
        const f64 offset = either(unbounded < -0x1p56, -0x1p56, either(unbounded > 0x1p56, 0x1p56, unbounded));
        const i64 steps = whole_part(offset) - (float_of(whole_part(offset)) > offset);
        count = whole + steps, excess = float_of(steps) - fraction;
    }

    // A uniform height under the hat there.
    DEVICE f64 height() const { return open_uniform(low_word, high_word) / (a * edge * edge + b); }

    // ln(height x factor).
    DEVICE Estimate estimated_level(f32 factor) const {
        const f32 rough_edge = convert<f32>(edge), uniform = ((f32)high_word + 0.5f) * 0x1p-32f;
        const f32 height = uniform * reciprocal(ieee_fma(convert<f32>(a) * rough_edge, rough_edge, convert<f32>(b)));
        // Then the height is good to 2^-16 of itself, and far from underflow.
        const bool is_sound = (high_word >= 1 << 16) & (rough_edge < 0x1p20f);
        return {logarithm(height * factor), is_sound ? (f32)0x1p-13f : infinity<f32>()};
    }
};

// n and p; or nothing and the mean. A law is built from the `usable` form of those that were given, which has a mean of
// 0 if they are not valid. Its `result` then turns a count into one for the given parameters.
struct Parameters { i64 n; f64 chance; };

template <int N> struct ParameterRun {
    Run<i64, N> n;
    Run<f64, N> chance;

    DEVICE Parameters operator[](int i) const { return {n[i], chance[i]}; }
    DEVICE void set(int i, Parameters own) { n[i] = own.n, chance[i] = own.chance; }
};

struct Poisson {
    f64 mean;

    static DEVICE bool is_valid(Parameters given) { return (given.chance >= 0.0) & (given.chance <= LARGEST_MEAN); }
    static DEVICE Parameters usable(Parameters given) { return {0, is_valid(given) ? given.chance : 0.0}; }
    static DEVICE i64 result(Parameters given, i64 count) { return is_valid(given) ? count : BAD_COUNT; }

    DEVICE Poisson(Parameters usable) : mean(usable.chance) {}

    // For inversion: the probability of 0, and (k + 1) times the ratio of that of k + 1 to that of k.
    DEVICE f64 chance_of_none() const { return exponential(-mean); }
    DEVICE f64 growth(int) const { return mean; }

    DEVICE i64 by_rejection(const Words& words) const {
        constexpr f64 ROOT_TWO_PI = 2.5066282746310002;
        const f64 b = 0.931 + 2.53 * square_root(mean);
        const Proposal proposal(mean, 0.43, 0.02483 * b - 0.059, b, words);
        if constexpr (COUNTS_ESTIMATE_FIRST) {
            if (proposal.count < 0) return REJECTED;
            const f32 next = (f32)proposal.count + 1.0f;
            const f32 hat = ieee_fma(reciprocal(convert<f32>(b) - 3.4f), 1.1328f, 1.1239f) * (f32)(1.01 * ROOT_TWO_PI);
            const Estimate above = proposal.estimated_level(hat * convert<f32>(mean) * square_root(reciprocal(next))) -
                                   estimated_saddle_point(next, convert<f32>(proposal.excess), convert<f32>(mean));
            if (above.has_sure_sign()) return above.value < 0.0f ? proposal.count : REJECTED;
        }
        // The paper's hat dips 0.6% under the probabilities near a mean of 13, so this one is 1% higher.
        const f64 hat = (1.1239 + 1.1328 / (b - 3.4)) * (1.01 * ROOT_TWO_PI);
        const f64 k = float_of(greater<i64>(proposal.count, 0));
        const f64 level = logarithm(proposal.height() * hat * mean / square_root(k + 1.0));
        return (proposal.count >= 0) & (level <= saddle_point(k, proposal.excess, mean)) ? proposal.count : REJECTED;
    }
};

// A binomial law that counts the rarer outcome, whose probability is p.
struct Binomial {
    i64 n;
    f64 p, mean;

    static DEVICE bool is_valid(Parameters given) {
        return (given.n >= 0) & (given.chance >= 0.0) & (given.chance <= 1.0);
    }
    static DEVICE Parameters usable(Parameters given) {
        return {is_valid(given) ? given.n : 0, is_valid(given) ? lesser(given.chance, 1.0 - given.chance) : 0.0};
    }
    static DEVICE i64 result(Parameters given, i64 count) {
        return !is_valid(given) ? BAD_COUNT : given.chance > 0.5 ? given.n - count : count;
    }

    DEVICE Binomial(Parameters usable) : n(usable.n), p(usable.chance), mean(float_of(n) * p) {}

    DEVICE f64 chance_of_none() const { return exponential(float_of(n) * log_one_plus(-p)); }
    DEVICE f64 growth(int k) const { return float_of(greater<i64>(n - k, 0)) * (p / (1.0 - p)); }

    // Up to a constant, the probability is that of two Poisson counts, k and n - k.
    DEVICE f64 saddle_points(i64 k, f64 excess) const {
        return saddle_point(float_of(k), excess, mean) + saddle_point(float_of(n - k), -excess, float_of(n) - mean);
    }
    DEVICE f64 spread(i64 k) const { return (float_of(k) + 1.0) * (float_of(n - k) + 1.0); }

    // The same two, for a k whose spread is next x rest.
    struct Rough {
        f32 next, rest;
        Estimate saddle_points;
    };
    DEVICE Rough rough(i64 k, f64 excess) const {
        const f32 next = (f32)k + 1.0f, rest = (f32)(n - k) + 1.0f;
        return {next, rest, estimated_saddle_point(next, convert<f32>(excess), convert<f32>(mean)) +
                                estimated_saddle_point(rest, -convert<f32>(excess), convert<f32>(float_of(n) - mean))};
    }

    DEVICE i64 by_rejection(const Words& words) const {
        const f64 deviation = square_root(mean * (1.0 - p)), b = 1.15 + 2.53 * deviation;
        const Proposal proposal(mean, 0.5, 0.0248 * b - 0.0873 + 0.01 * p, b, words);
        const f64 fraction = mean - float_of(whole_part(mean)), carry = either(fraction + p >= 1.0, 1.0, 0.0);
        const i64 mode = whole_part(mean) + (carry > 0.0), k = lesser(greater<i64>(proposal.count, 0), n);
        if constexpr (COUNTS_ESTIMATE_FIRST) {
            if (k != proposal.count) return REJECTED;
            const Rough own = rough(k, proposal.excess), top = rough(mode, carry - fraction);
            const f32 hat = ieee_fma(reciprocal(convert<f32>(b)), 5.1f, 2.83f) * convert<f32>(deviation);
            const f32 spreads = top.next * reciprocal(own.next) * (top.rest * reciprocal(own.rest));
            const Estimate above =
                proposal.estimated_level(hat * square_root(spreads)) - own.saddle_points + top.saddle_points;
            if (above.has_sure_sign()) return above.value < 0.0f ? k : REJECTED;
        }
        const f64 hat = (2.83 + 5.1 / b) * deviation;
        const f64 level = logarithm(proposal.height() * hat * square_root(spread(mode) / spread(k)));
        const f64 limit = saddle_points(k, proposal.excess) - saddle_points(mode, carry - fraction);
        return (k == proposal.count) & (level <= limit) ? k : REJECTED;
    }
};

template <int LENGTH, class T, int N> DEVICE Run<T, LENGTH> piece_of(const Run<T, N>& run, int first) {
    Run<T, LENGTH> piece;
    memcpy(&piece, &run[first], sizeof piece);
    return piece;
}

template <class Law, int N>
DEVICE_LONG Run<i64, N> all_by_rejection(const ParameterRun<N>& usable, const Run<u32, 4 * N>& words) {
    Run<i64, N> counts;
    SHORT_LOOP
    for (int i = 0; i < N; ++i)
        counts[i] = Law(usable[i]).by_rejection({{words[4 * i], words[4 * i + 1], words[4 * i + 2], words[4 * i + 3]}});
    return counts;
}

template <class Law, int N> DEVICE int count_small(const ParameterRun<N>& usable) {
    int small = 0;
    SHORT_LOOP
    for (int i = 0; i < N; ++i) small += Law(usable[i]).mean < LEAST_REJECTION_MEAN;
    return small;
}

// Replaces the counts whose means are small.
template <class Law, int N>
DEVICE void invert_small(Run<i64, N>& counts, const ParameterRun<N>& usable, const Run<u32, 4 * N>& words) {
    const auto laws = [&](int i) { return Law(usable[i]); };
    // Inversion takes each probability off a uniform in turn. Both are carried times k!, so that no step divides.
    // Once `left` is not above `chance`, it stays at or below 0.
    Run<f64, N> left, chance;
    Run<i64, N> steps = {};
    SHORT_LOOP
    for (int i = 0; i < N; ++i) {
        const f64 uniform = open_uniform(words[4 * i], words[4 * i + 1]);
        left[i] = laws(i).mean < LEAST_REJECTION_MEAN ? uniform : 0.0;
        chance[i] = laws(i).chance_of_none();
    }
    i64 searching = 1;
    for (int k = 0; searching && k < INVERSION_STEPS; ++k) {
        searching = 0;
        SHORT_LOOP
        for (int i = 0; i < N; ++i) {
            const i64 passed = left[i] > chance[i];
            left[i] = (left[i] - chance[i]) * (f64)(k + 1);
            chance[i] = chance[i] * laws(i).growth(k);
            steps[i] += passed;
            searching |= passed;
        }
    }
    SHORT_LOOP
    for (int i = 0; i < N; ++i)
        if (laws(i).mean < LEAST_REJECTION_MEAN) counts[i] = steps[i] < INVERSION_STEPS ? steps[i] : REJECTED;
}

// One attempt for each element of a run. Either method is skipped if no element needs it.
template <class Law, int N> DEVICE Run<i64, N> attempt(const ParameterRun<N>& usable, const Run<u32, 4 * N>& words) {
    const int small = count_small<Law>(usable);
    Run<i64, N> counts = {};
    // In pieces as long as the retries', so that one copy of the code serves both and compiles sooner.
    constexpr int PIECE = N < COUNTS_RETRIES_AT_ONCE ? N : COUNTS_RETRIES_AT_ONCE;
    for (int first = 0; small < N && first < N; first += PIECE) {
        const ParameterRun<PIECE> own = {piece_of<PIECE>(usable.n, first), piece_of<PIECE>(usable.chance, first)};
        const auto drawn = all_by_rejection<Law>(own, piece_of<4 * PIECE>(words, 4 * first));
        memcpy(&counts[first], &drawn, sizeof drawn);
    }
    if (small) invert_small<Law>(counts, usable, words);
    return counts;
}

// The words of one slot at any positions.
template <int N> DEVICE Run<u32, 4 * N> words_at(const Stream& stream, const Run<u64, N>& positions, u64 slot) {
    Run<u32, 4 * N> words;
    SHORT_LOOP
    for (int i = 0; i < N; ++i) {
        const Words own = stream.words(positions[i], slot);
        words[4 * i] = own[0];
        words[4 * i + 1] = own[1];
        words[4 * i + 2] = own[2];
        words[4 * i + 3] = own[3];
    }
    return words;
}

// A count for each element of a run. Element i draws from position(i) of the stream, one slot for each attempt.
// first_words() gives those of slot 0. One loop serves all the retries, as in variates.cuh.
template <class Law, int N, class FirstWords, class Position>
DEVICE Run<i64, N> draw_counts(const Stream& stream, FirstWords first_words, const ParameterRun<N>& given,
                               Position position) {
    constexpr int RETRIES = COUNTS_RETRIES_AT_ONCE;
    ParameterRun<N> usable;
#pragma unroll
    for (int i = 0; i < N; ++i) usable.set(i, Law::usable(given[i]));
    Run<i64, N> counts;
    int slot = 1;
    if constexpr (COUNTS_REJECT_IN_ONE_LOOP) {
#pragma unroll
        for (int i = 0; i < N; ++i) counts[i] = REJECTED;
        if (count_small<Law>(usable) == N) invert_small<Law>(counts, usable, first_words());
        else slot = 0;
    } else {
        counts = attempt<Law>(usable, first_words());
    }
    Run<u32, N> flags;
#pragma unroll
    for (int i = 0; i < N; ++i) flags[i] = counts[i] == REJECTED;

    // Those `waiting` have yet to try this slot, and those `failed` have tried it.
    Mask waiting = mask_of(flags), failed = 0;
    while (waiting && slot < COUNT_ATTEMPTS) {
        Run<int, RETRIES> chosen = {};
        ParameterRun<RETRIES> own = {};
        Run<u64, RETRIES> positions = {};
#pragma unroll
        for (int j = 0; j < RETRIES; ++j, waiting &= waiting - 1) {
            // Spare places repeat the first.
            chosen[j] = waiting ? first_of(waiting) : chosen[0];
            with_index<N>(chosen[j], [&](int i) { own.set(j, given[i]), positions[j] = position(i); });
            // Worked out again, so that `usable` need not be held in registers too.
            own.set(j, Law::usable(own[j]));
        }
        const auto retried = attempt<Law>(own, words_at(stream, positions, slot));
#pragma unroll
        for (int j = 0; j < RETRIES; ++j) {
            with_index<N>(chosen[j], [&](int i) { counts[i] = retried[j]; });
            failed |= (Mask)(retried[j] == REJECTED) << chosen[j];
        }
        if (!waiting) {
            waiting = failed;
            failed = 0;
            ++slot;
        }
    }
#pragma unroll
    for (int i = 0; i < N; ++i) counts[i] = Law::result(given[i], counts[i]);
    return counts;
}
