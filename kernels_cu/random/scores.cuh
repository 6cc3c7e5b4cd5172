// What the two kernels for scores share. A row's score is the log-probability of one token, or its entropy if the
// caller defines ENTROPY as 1.
#pragma once
#include "random/logits_rules.cuh"

constexpr int SCORING_BLOCKS = SCORES_LEAST_BLOCKS<Real, ADJUSTED>;

// All that the gradient needs of a row beside its logits. Python holds it as six Reals.
struct Softmax {
    // As in Kept, with logits for ranks.
    Real peak, floor, inverse_temperature, least_share;
    // It is 0 for a row that has no gradient, and NaN for a bad row.
    Real peak_probability;
    // With ENTROPY the mean depth, and otherwise the probability of all tokens but the scored one.
    Real detail;
};

// How far a token's log-probability lies below the peak's. It stays finite, so that its product with a weight of 0 is
// 0.
DEVICE Real depth_of(Real log_share) { return ieee_min(ieee_negate(log_share), (Real)1024); }

// How many elements before `row` a wide access could start. An adjusted row is read from its own start, where its
// other arrays are aligned.
template <class T> DEVICE int skew_of(const T* row) {
    return ADJUSTED || is_aligned<ITEMS>(row, 0) ? 0 : (u64)row / sizeof(T) % ITEMS;
}

// A run that may reach beyond either end of the row, where it is -inf.
DEVICE Reals edge_run(const LogitRow& row, i64 start) {
    if constexpr (ADJUSTED) {
        Reals logits = row.given(start);
        row.adjust(logits, start);
        return logits;
    } else {
        Reals logits = convert_run<Real>(load<ITEMS>(row.values, start, row.length));
#pragma unroll
        for (int i = 0; i < ITEMS; ++i) logits[i] = (u64)(start + i) < (u64)row.length ? logits[i] : -infinity<Real>();
        return logits;
    }
}

// Calls body(start, logits, count or Whole) for each run from -skew up to `count`, which is at least the row's length.
// A Whole run comes as it is stored, and any other as Reals. `parts` warps share them, in stretches of that many tiles.
template <int STRETCH, class Body>
DEVICE void for_each_logit_run(const LogitRow& row, int skew, i64 count, u32 part, u32 parts, Body body) {
    const u32 head = skew > 0, inner = greater<i64>((row.length + skew) / TILE - head, 0);
    const u32 stretches = !ADJUSTED && is_aligned<ITEMS>(row.values, -skew) ? inner / STRETCH : 0;
    const Share own(stretches, part, parts);
    const i64 step = own.step * STRETCH * TILE;
    i64 start = lane_start(head + own.at * STRETCH) - skew;
    // The next stretch is on its way while the body works on this one. It is held in words, since moving narrower
    // values between turns would wait for it.
    Run<Run<u32, ITEMS * sizeof(IN) / 4>, STRETCH> next = {};
    const auto fetch = [&](i64 from) {
#pragma unroll
        for (int i = 0; i < STRETCH; ++i) next[i] = recast<u32>(load<ITEMS>(row.values, from + i * TILE, Whole{}));
    };
    if (own.at < own.stop) fetch(start);
#pragma unroll 1
    for (u32 stretch = own.at; stretch < (u32)own.stop; stretch += (u32)own.step, start += step) {
        const auto runs = next;
        if (stretch + (u32)own.step < (u32)own.stop) fetch(start + step);
#pragma unroll
        for (int i = 0; i < STRETCH; ++i) body(start + i * TILE, recast<IN>(runs[i]), Whole{});
    }
    // The last warps have had the fewest stretches.
#pragma unroll 1
    for (const i64 other : Share(ceil_div(count + skew, TILE) - stretches * STRETCH, parts - 1 - part, parts)) {
        start = lane_start(other < head ? other : other + stretches * STRETCH) - skew;
        body(start, edge_run(row, start), count);
    }
}
