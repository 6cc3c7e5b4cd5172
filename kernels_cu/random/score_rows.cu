// Each row's score, and its Softmax. A warp or a block takes a row, and all of it calls each function here.
// Also defined by the caller: SUMMARIZED, 1 if `summarize_rows` has found what each row keeps, as it must for top-k and
// top-p.
#include "random/logits_row.cuh"
#include "random/scores_counts.cuh"

// Integers, so that no result depends on the order of sums. FIXES BITS
struct Sums {
    u64 mass = 0;
    // With ENTROPY, of each weight times its depth. Such a product is below the peak's weight.
    u64 depth = 0;

    DEVICE void add(Real weight, Real log_share, u32 count = 1) {
        mass += mass_of(weight) * count;
        if constexpr (ENTROPY) depth += mass_of(ieee_mul(weight, depth_of(log_share))) * count;
    }

    DEVICE Sums of_team(u64* scratch) const {
        const u64 total = team_reduce<THREADS>(mass, Sum(), scratch);
        return {total, ENTROPY ? team_reduce<THREADS>(depth, Sum(), scratch) : 0};
    }
};

struct ScoredRow : LogitRow {
    // A value for each warp, in shared memory.
    u64* scratch;

    DEVICE ScoredRow(const Logits& logits, const RowIndex& index, u64* scratch)
        : LogitRow(logits, index), scratch(scratch) {}

    template <int STRETCH, class Body> DEVICE void for_each_run(Body body) const {
        for_each_logit_run<STRETCH>(*this, skew_of(values), length, threadIdx.x / WARP, WARPS, body);
    }

    DEVICE Rank peak() const {
        Rank highest = NO_RANK;
        for_each_run<SCORES_LIGHT_STRETCH<IN>>(
            [&](i64, const auto& run, auto) { highest = greater(highest, highest_rank(convert_run<Real>(run))); });
        return team_reduce<THREADS>(has_valid_penalties ? highest : INF_RANK, Max(), (Rank*)scratch);
    }

    DEVICE i64 first_token_of(Rank rank) const {
        i64 token = threadIdx.x;
#pragma unroll 1
        while (token < length && rank_at(token) != rank) token += THREADS;
        return team_reduce<THREADS>((u64)token, Min(), scratch);
    }

    DEVICE Sums weigh(const Kept& kept) const {
        Sums sums;
        for_each_run<1>([&](i64, const auto& run, auto) {
            const Reals logits = convert_run<Real>(run);
            const Reals weights = SUMMARIZED ? kept.weights(ranks_of(logits)) : kept.uncut_weights(logits);
#pragma unroll
            for (int i = 0; i < ITEMS; ++i) sums.add(weights[i], kept.log_share(logits[i]));
        });
        return sums.of_team(scratch);
    }

    // Returns the rank of the highest counter in use.
    DEVICE Rank count(ValueCounts& counts) const {
        for (u32 i = threadIdx.x; i < ValueCounts::COUNTERS; i += THREADS) counts.at[i] = 0;
        __syncthreads();
        for_each_run<SCORES_LIGHT_STRETCH<IN>>(
            [&](i64, const auto& run, auto) { counts.add(recast<u32>(convert_run<bf16>(run))); });
        __syncthreads();
        Rank highest = NO_RANK;
        counts.for_each<THREADS>([&](Real value, u32) { highest = greater(highest, rank_of(value)); });
        return team_reduce<THREADS>(highest, Max(), (Rank*)scratch);
    }

    DEVICE Sums weigh(const Kept& kept, const ValueCounts& counts) const {
        Sums sums;
        counts.for_each<THREADS>(
            [&](Real value, u32 count) { sums.add(kept.weight(rank_of(value)), kept.log_share(value), count); });
        return sums.of_team(scratch);
    }
};

struct Weighed {
    Summary summary;
    // As in Sums.
    u64 depth;

    DEVICE Weighed(const Summary& summary, u64 depth = 0) : summary(summary), depth(depth) {}
    DEVICE Weighed(const Kept& kept, const Sums& sums) : summary{kept, sums.mass, -1}, depth(sums.depth) {}
};

// For filters that cut nothing by count or by mass.
DEVICE Weighed weigh_uncut(const ScoredRow& row, const Filters& filters, ValueCounts& counts) {
    if (COUNTED) {
        const Rules rules(row.count(counts), row.length, filters, row.index);
        if (rules.weighs_all() && counts.suffice_for(rules)) return {rules, row.weigh(rules, counts)};
    }
    const Rules rules(row.peak(), row.length, filters, row.index);
    if (rules.greedy) return Summary{rules, mass_of(rules.unit()), row.first_token_of(rules.peak)};
    return {rules, rules.valid ? row.weigh(rules) : Sums()};
}

DEVICE Weighed completed(const ScoredRow& row, const Summary& summary) {
    const bool lacks_depth = ENTROPY && summary.total > 0 && summary.only < 0;
    return {summary, lacks_depth ? row.weigh(summary.kept).depth : 0};
}

// scores[rows], and softmaxes[rows] unless that is null. A greedy row has no gradient, and so is bad if they are asked
// for. With `ignores`, a row whose token is `ignored` scores 0 and is not read.
KERNEL(THREADS, SCORING_BLOCKS) score_rows(Real* scores, Softmax* softmaxes, RowOption tokens, i64 ignores, i64 ignored,
                                           const IN* data, Layout layout, Filters filters, const Summary* summaries) {
    __shared__ u64 scratch[WARPS];
    __shared__ ValueCounts counts;
    const RowIndex index(blockIdx.x, layout.places);
    const i64 token = ENTROPY ? 0 : tokens.integer(index);
    if (ignores && token == ignored) {
        if (threadIdx.x == 0) scores[index.row] = (Real)0;
        if (threadIdx.x == 0 && softmaxes) softmaxes[index.row] = {};
        return;
    }
    const ScoredRow row({layout, data}, index, scratch);
    const auto [summary, depth] =
        SUMMARIZED ? completed(row, summaries[index.row]) : weigh_uncut(row, filters, counts);
    if (threadIdx.x > 0) return;

    const Kept& kept = summary.kept;
    const f64 total = (f64)(i64)summary.total;
    Real score = quiet_nan<Real>();
    f64 detail = 0.0;
    if (summary.knows(row, token) && !(softmaxes && summary.only >= 0)) {
        // FIXES BITS. The entropy is the mean depth less the peak's log-probability.
        detail = (f64)(i64)(ENTROPY ? depth : summary.total - kept.mass(row.rank_at(token))) / total;
        score = ENTROPY ? convert<Real>(logarithm(total, -kept.unit_bits) + detail) : summary.log_prob(row, token);
    }
    scores[index.row] = score;
    if (!softmaxes) return;
    Softmax softmax = {};
    if (is_nan(score)) softmax.peak_probability = score;
    if (is_finite(score))
        softmax = {ranked(kept.peak), ranked(kept.floor), kept.inverse_temperature, kept.least_share,
                   convert<Real>(power_of_two<f64>(kept.unit_bits) / total), convert<Real>(detail)};
    softmaxes[index.row] = softmax;
}
