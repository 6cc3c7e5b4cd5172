// out[rows][length] from alpha[alpha_rows][length], whose rows repeat.
// Defined by the caller: IN, OUT, REAL, LOG, TEAM, and RUN, the values that a thread takes at once.
//
// A row is normalized in log space: logs of gamma draws, their peak, shares exp(log - peak), their sum.
// The sum is taken in fixed point, so it is the same however the row is divided among threads.
//
// A huge draw is the exception, since its logarithm would be too coarse to tell it from its neighbours. It is stored
// as itself, and its share is draw / peak. The true logs are scaled by 2^-LOG_SHIFT, which puts them far below any
// huge draw, so comparing the stored values still finds the peak.
#include "common/collectives.cuh"
#include "random/queue.cuh"
#include "random/variates.cuh"

typedef REAL Real;
typedef Run<Real, RUN> Values;

// `place` says where the draw's log is staged.
struct Reject { u64 position; Real shape; u32 place; };
typedef Queue<Reject, DIRICHLET_QUEUE_BYTES> Rejects;

DEVICE Real log_of(GammaParts<Real> parts, Real shape) {
    const Real shifted = shifted_log_gamma(parts, shape);
    return parts.core < huge_draw<Real>() ? shifted : parts.core;
}

DEVICE Real log_of(const Stream& stream, Reject reject) {
    return log_of(deferred_gamma(stream, reject.position, reject.shape), reject.shape);
}

struct Alphas {
    const IN* alpha;
    i64 alpha_rows, length;
    u64 first_row;

    DEVICE i64 runs() const { return ceil_div(length, RUN); }
    DEVICE const IN* alpha_of(i64 row) const {
        return alpha + (row < alpha_rows ? row : alpha_rows == 1 ? 0 : row % alpha_rows) * length;
    }

    // A zero alpha, as past the end of the row, gives -inf and a bad one +inf. So the peak of a row is
    // finite exactly when the row is valid. A draw that goes to `rejects` is -inf for now. The run's logs will be
    // staged from `place` on.
    DEVICE Values draw_logs(const Stream& stream, i64 row, const IN* row_alpha, i64 run, Rejects& rejects,
                            u32 place) const {
        const Values given = read<Real, RUN>(row_alpha, RUN * run, length);
        const auto usable = [](Real alpha) { return is_weight(alpha) & !is_zero(alpha); };
        Values shape, logs;
        // An alpha that cannot be used draws with a large shape instead, which is seldom rejected.
#pragma unroll
        for (int i = 0; i < RUN; ++i) shape[i] = usable(given[i]) ? given[i] : (Real)64;
        // FIXES BITS: each row starts a new group.
        const u64 group = (first_row + row) * ((length + 3) / 4) + run * (RUN / 4);
        const Gammas<Real, RUN> parts(stream, group, shape, 0, [&](int chosen) {
            Real own = given[0];
            with_index<RUN>(chosen, [&](int i) { own = given[i]; });
            return usable(own) && rejects.push({4 * group + chosen, own, place + chosen});
        });
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
            const Real log = log_of(parts[i], shape[i]);
            logs[i] = is_zero(given[i]) ? -infinity<Real>() : is_weight(given[i]) ? log : infinity<Real>();
        }
#pragma unroll
        for (int i = 0; i < RUN; ++i)
            if (parts.deferred >> i & 1) logs[i] = -infinity<Real>();
        return logs;
    }
};

DEVICE Real largest_of(const Values& logs) {
    Values halved = logs;
#pragma unroll
    for (int half = RUN / 2; half; half /= 2)
#pragma unroll
        for (int i = 0; i < half; ++i) halved[i] = greater(halved[i], halved[half + i]);
    return halved[0];
}

// A sum of shares in [0, 1], each cut to `digits` binary places; in float64, to twice as many. FIXES BITS.
struct FixedSum {
    u64 high, low;
    static constexpr bool HAS_LOW = sizeof(Real) == 8;
    static DEVICE int digits(i64 length) { return 63 - bit_length(length); }

    DEVICE void add(Real share, int digits) {
        const Real unit = power_of_two<Real>(digits), fixed = share * unit;
        const i64 whole = (i64)fixed;
        high += whole;
        if constexpr (HAS_LOW) low += (i64)((fixed - (Real)whole) * unit);
    }

    DEVICE Real value(int digits) const {
        const f64 unit = power_of_two<f64>(-digits);
        return convert<Real>(((f64)(i64)high + (f64)(i64)low * unit) * unit);
    }
};

// Adds the shares to `sum`, and returns what `normalized` needs: log - peak, or the share (-1 for a zero alpha).
template <bool HUGE_PEAK> DEVICE Values shares_below(const Values& logs, Real peak, FixedSum& sum, int digits) {
    const Real log_peak = HUGE_PEAK ? logarithm(peak) * power_of_two<Real>(-LOG_SHIFT) : peak;
    Values relative;
#pragma unroll
    for (int i = 0; i < RUN; ++i) {
        Real gap = (logs[i] - log_peak) * power_of_two<Real>(LOG_SHIFT), share = exponential(gap);
        if (HUGE_PEAK && logs[i] >= huge_draw<Real>()) {
            share = logs[i] / peak;
            gap = logarithm(share);
        }
        sum.add(share, digits);
        relative[i] = LOG ? gap : logs[i] == -infinity<Real>() ? (Real)-1 : share;
    }
    return relative;
}

DEVICE Values relative_to_peak(const Values& logs, Real peak, FixedSum& sum, int digits) {
    const bool huge = peak >= huge_draw<Real>() && is_finite(peak);
    return huge ? shares_below<true>(logs, peak, sum, digits) : shares_below<false>(logs, peak, sum, digits);
}

DEVICE Real normalizer(Real total) { return LOG ? logarithm(total) : reciprocal(total); }

DEVICE Run<OUT, RUN> normalized(const Values& relative, Real by, bool valid) {
    const Real least = least_share<OUT, Real>();
    Run<OUT, RUN> values;
#pragma unroll
    for (int i = 0; i < RUN; ++i) {
        const Real share = relative[i] < (Real)0 ? (Real)0 : ieee_max(ieee_mul(relative[i], by), least);
        values[i] = valid ? convert<OUT>(LOG ? relative[i] - by : share) : quiet_nan<OUT>();
    }
    return values;
}

// One team to a row. Each thread stages its own runs in shared memory: one Values for each trip.
KERNEL(BLOCK) dirichlet_short(OUT* out, const IN* alpha, i64 rows, i64 alpha_rows, i64 length, u64 first_row,
                              STREAM_PARAMETERS) {
    __shared__ Real peaks[BLOCK / WARP];
    __shared__ u64 sums[BLOCK / WARP];
    __shared__ Rejects::Storage storage;
    Rejects rejects(storage);
    struct alignas(16) Staged { Values values; };
    Staged* const staged = (Staged*)dynamic_shared() + threadIdx.x;
    const Stream stream(STREAM_ARGUMENTS);
    const Alphas input = {alpha, alpha_rows, length, first_row};
    const int runs = (int)input.runs(), digits = FixedSum::digits(length), member = threadIdx.x % TEAM;

    for_each_team<TEAM>(rows, [&](i64 row, bool active) {
        const IN* const row_alpha = input.alpha_of(row);
#pragma unroll 1
        for (int run = member, at = 0; active && run < runs; run += TEAM, at += BLOCK)
            staged[at].values = input.draw_logs(stream, row, row_alpha, run, rejects, RUN * (at + threadIdx.x));
        rejects.drain([&](Reject reject) { ((Real*)dynamic_shared())[reject.place] = log_of(stream, reject); });

        Real peak = -infinity<Real>();
#pragma unroll 1
        for (int run = member, at = 0; active && run < runs; run += TEAM, at += BLOCK)
            peak = ieee_max(peak, largest_of(staged[at].values));
        peak = team_reduce<TEAM>(peak, Max(), peaks);

        FixedSum sum = {};
#pragma unroll 1
        for (int run = member, at = 0; active && run < runs; run += TEAM, at += BLOCK)
            staged[at].values = relative_to_peak(staged[at].values, peak, sum, digits);
        sum.high = team_reduce<TEAM>(sum.high, Sum(), sums);
        if (FixedSum::HAS_LOW) sum.low = team_reduce<TEAM>(sum.low, Sum(), sums);

        const Real by = normalizer(sum.value(digits));
#pragma unroll 1
        for (int run = member, at = 0; active && run < runs; run += TEAM, at += BLOCK)
            store(out + row * length, RUN * run, length, normalized(staged[at].values, by, is_finite(peak)));
    });
}

// Long rows take three launches, one block to a segment, through staged[rows][RUN * runs] and
// totals[rows], which starts at zero.
struct RowTotals { u64 peak_rank; FixedSum sum; };
constexpr int SEGMENT_RUNS = DIRICHLET_SEGMENT / RUN;

// An unsigned integer that sorts as the value does.
DEVICE u64 rank_of(f64 x) { return to_bits(x) >> 63 ? ~to_bits(x) : to_bits(x) | 1ull << 63; }
DEVICE Real ranked(u64 rank) { return convert<Real>(from_bits<f64>(rank >> 63 ? rank ^ 1ull << 63 : ~rank)); }

struct Segment {
    i64 runs, row, begin, first, end;
    DEVICE Segment(i64 length) : runs(ceil_div(length, RUN)) {
        const u32 segments = (u32)ceil_div(runs, SEGMENT_RUNS);
        begin = (i64)(blockIdx.x % segments) * SEGMENT_RUNS;
        row = blockIdx.x / segments;
        first = begin + threadIdx.x;
        end = lesser(begin + SEGMENT_RUNS, runs);
    }
    DEVICE Real* row_of(Real* staged) const { return staged + row * runs * RUN; }
    DEVICE Values staged_run(Real* staged, i64 run) const { return load<RUN>(row_of(staged), RUN * run, Whole{}); }
};

constexpr int DRAW_LEAST_BLOCKS = sizeof(Real) == 8 ? FLOAT64_LAW_LEAST_BLOCKS : 0;

KERNEL(BLOCK, DRAW_LEAST_BLOCKS) dirichlet_draw(Real* staged, RowTotals* totals, const IN* alpha, i64 alpha_rows,
                                                i64 length, i64 skipped_rows, u64 first_row, STREAM_PARAMETERS) {
    __shared__ Real peaks[BLOCK / WARP];
    __shared__ Rejects::Storage storage;
    Rejects rejects(storage);
    const Stream stream(STREAM_ARGUMENTS);
    const Alphas input = {alpha, alpha_rows, length, first_row};
    const Segment segment(length);
    const i64 row = skipped_rows + segment.row;
    const IN* const row_alpha = input.alpha_of(row);
    Real peak = -infinity<Real>();
#pragma unroll 1
    for (i64 run = segment.first; run < segment.end; run += BLOCK) {
        const Values logs = input.draw_logs(stream, row, row_alpha, run, rejects, RUN * (u32)(run - segment.begin));
        store(segment.row_of(staged), RUN * run, Whole{}, logs);
        peak = ieee_max(peak, largest_of(logs));
    }
    rejects.drain([&](Reject reject) {
        const Real log = log_of(stream, reject);
        segment.row_of(staged)[RUN * segment.begin + reject.place] = log;
        peak = ieee_max(peak, log);
    });
    peak = team_reduce<BLOCK>(peak, Max(), peaks);
    if (threadIdx.x == 0) atomicMax(&totals[segment.row].peak_rank, rank_of(convert<f64>(peak)));
}

KERNEL(BLOCK) dirichlet_sum(Real* staged, RowTotals* totals, i64 length) {
    __shared__ u64 sums[BLOCK / WARP];
    const Segment segment(length);
    RowTotals& total = totals[segment.row];
    const Real peak = ranked(total.peak_rank);
    FixedSum sum = {};
    for (i64 run = segment.first; run < segment.end; run += BLOCK)
        relative_to_peak(segment.staged_run(staged, run), peak, sum, FixedSum::digits(length));
    sum.high = team_reduce<BLOCK>(sum.high, Sum(), sums);
    if (FixedSum::HAS_LOW) sum.low = team_reduce<BLOCK>(sum.low, Sum(), sums);
    if (threadIdx.x == 0) {
        atomicAdd(&total.sum.high, sum.high);
        atomicAdd(&total.sum.low, sum.low);
    }
}

KERNEL(BLOCK) dirichlet_normalize(OUT* out, Real* staged, const RowTotals* totals, i64 length) {
    const Segment segment(length);
    const int digits = FixedSum::digits(length);
    const Real peak = ranked(totals[segment.row].peak_rank);
    const Real by = normalizer(totals[segment.row].sum.value(digits));
    for (i64 run = segment.first; run < segment.end; run += BLOCK) {
        // Computing the shares again costs less than writing them.
        FixedSum unused = {};
        const Values relative = relative_to_peak(segment.staged_run(staged, run), peak, unused, digits);
        store(out + segment.row * length, RUN * run, length, normalized(relative, by, is_finite(peak)));
    }
}
