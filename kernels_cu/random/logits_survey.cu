// The two launches that spread the work on a long row over a GPU. `start_survey` guesses where the filters will cut.
// `sweep_rows` then reads the row once, to weigh it and to list the candidates that lie there. The guess changes no
// result: where it is wrong, or the list overflows, the block that finishes the row reads the row itself.
// Only a GPU runs these. Also defined by the caller: RAW, 1 to weigh the logits as given too.
#include "random/logits_draw.cuh"

// Counts of some of a row's logits by their distance below the peak, times `scale`.
struct Census {
    static constexpr int BINS_PER_UNIT = BINS / LOGITS_REACH;
    const Kept& kept;
    Real scale;

    // BINS for a rank that is out of reach.
    DEVICE int bin_of(Rank rank) const {
        return (int)ieee_min((ranked(kept.peak) - ranked(rank)) * scale * (Real)BINS_PER_UNIT, (Real)BINS);
    }

    DEVICE Rank top_of(i64 bin) const { return kept.below_peak(ieee_div((Real)bin / (Real)BINS_PER_UNIT, scale)); }
};

// A sample has one run for each thread, evenly spaced. Each of its logits stands for this many.
DEVICE f64 sample_weight(const TiledRow& row) { return (f64)row.length * (1.0 / (THREADS * ITEMS)); }

// Counts the sample in all[BINS], and those of it that are not their tile's peak in ordinary[BINS].
DEVICE void count_sample(const TiledRow& row, const Census& census, u32* all, u32* ordinary) {
    const i64 start = row.length / ITEMS * threadIdx.x / THREADS * ITEMS;
    const Rank tile_peak = row.peaks[start / TILE];
    const Ranks ranks = row.ranks_from(start);
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) {
        const int bin = census.bin_of(ranks[i]);
        if (bin == BINS) continue;
        atomicAdd_block(all + bin, 1u);
        atomicAdd_block(ordinary + bin, (u32)(ranks[i] < tile_peak));
    }
}

// For top-p: a floor below which lies less mass than it will drop. A sample tells the mass of light tokens well, but
// misses most heavy ones. So the total starts from the tiles' peaks, and every heavy token is a candidate.
DEVICE Guess guess_by_mass(const TiledRow& row, const Rules& rules, const Census& census, const u32* all,
                           const u32* ordinary, i64 room, Scratch& scratch) {
    u64 own = 0;
#pragma unroll 1
    for (u32 tile = threadIdx.x; tile < row.tiles; tile += THREADS) own += rules.mass(row.peaks[tile]);
    const f64 of_peaks = (f64)(i64)team_reduce<THREADS>(own, Sum(), scratch.warps);

    // Thread 0 has the lowest bin. One lucky sample may add only so much to the total.
    static_assert(BINS == THREADS, "a thread takes one bin");
    const int bin = BINS - 1 - threadIdx.x;
    const u64 mass = rules.mass(census.top_of(bin));
    const f64 stands_for = lesser((f64)(i64)mass * sample_weight(row), of_peaks * (1.0 / LOGITS_LUCKY_SAMPLES));
    const f64 of_others = (f64)(i64)team_reduce<THREADS>((u64)(ordinary[bin] * stands_for), Sum(), scratch.warps);
    const f64 to_drop = (1.0 - rules.top_p) * (of_peaks + of_others);

    // The number of bins, from the lowest up, that fit in some percentage of that. -1 if they all do.
    const auto bins_within = [&](int percent) {
        u64 target = (u64)(to_drop * (percent * 0.01) / sample_weight(row));
        return find_crossing([&](i64) { return all[bin] * mass; }, BINS, target, scratch);
    };
    const i64 dropped = bins_within(LOGITS_DROPPED_PERCENT);

    // Unless the row is flat, the total may be far too low, and no token is sure. Nor is one while min-p has to come.
    const u32 sampled = team_reduce<THREADS>(threadIdx.x >= dropped ? all[bin] : 0, Sum(), (u32*)scratch.warps);
    const bool is_flat = of_others > of_peaks * LOGITS_FLAT_RATIO || sampled * sample_weight(row) > 0.9 * room;
    const bool may_be_sure = is_flat && dropped >= 0 && to_bits(rules.least_share) == to_bits(rules.min_p);
    const i64 unsure = may_be_sure ? bins_within(LOGITS_UNSURE_PERCENT) : -1;
    if (threadIdx.x > 0) return {};

    Guess guess = {rules.floor_of_mass(convert<Real>(to_drop * (1.0 / LOGITS_HEAVY_TOKENS)))};
    if (dropped >= 0) guess.floor = greater(lesser(guess.floor, census.top_of(BINS - dropped)), rules.floor_of_mass());
    if (unsure >= 0) guess.sure = census.top_of(BINS - 1 - unsure) + 1;
    return guess;
}

// For a whole block. Thread 0 gets the result.
DEVICE Guess guess_cut(const TiledRow& row, const Rules& rules, i64 room, Scratch& scratch) {
    u32 *const all = scratch.low_words, *const ordinary = scratch.high_words;
    for (int bin = threadIdx.x; bin < BINS; bin += THREADS) all[bin] = ordinary[bin] = 0;
    __syncthreads();
    // The k-th peak is no higher than the k-th logit, and close to it unless k is large.
    const bool from_peaks = rules.top_k > 0 && rules.top_k <= row.tiles / 2;
    const Census census = {rules, rules.top_k ? (Real)1 : rules.inverse_temperature};
    if (from_peaks) {
#pragma unroll 1
        for (u32 tile = threadIdx.x; tile < row.tiles; tile += THREADS)
            if (const int bin = census.bin_of(row.peaks[tile]); bin < BINS) atomicAdd_block(all + bin, 1u);
    } else {
        count_sample(row, census, all, ordinary);
    }
    __syncthreads();
    if (!rules.top_k) return guess_by_mass(row, rules, census, all, ordinary, room, scratch);
    // For any count n, 1.25 n + 16 is at least four deviations more.
    u64 target = from_peaks ? rules.top_k - 1 : (u64)(1.25 * rules.top_k / sample_weight(row)) + 16;
    const i64 bin = find_crossing([&](i64 bin) { return (u64)all[bin]; }, BINS, target, scratch);
    return {bin < 0 ? rules.floor : census.top_of(bin + 1)};
}

// One block to a row.
KERNEL(THREADS, LEAST_BLOCKS) start_survey(SURVEY_PARAMETERS, const IN* data, Layout layout, const Rank* peaks,
                                           const Rank* raw_peaks, Filters filters) {
    __shared__ Scratch scratch;
    const TiledRow row({layout, data}, peaks, RowIndex(blockIdx.x, layout.places));
    const Rules rules(highest_of(row.peaks, row.tiles, scratch), row.length, filters, row.index);
    Rank raw_peak = rules.peak;
    if constexpr (RAW && ADJUSTED) raw_peak = highest_of(raw_peaks + row.index.row * row.tiles, row.tiles, scratch);
    Survey& survey = *survey_of(blockIdx.x, SURVEY_ARGUMENTS);
    if (threadIdx.x == 0) survey = {rules, Guess(), rules.weighs_all() ? rules.floor_of_mass() : INF_RANK, raw_peak};
    if (rules.top_k == 0 && rules.top_p == 1.0) return;
    const Guess guess = guess_cut(row, rules, room, scratch);
    if (threadIdx.x == 0) {
        survey.guess = guess;
        survey.sweep_floor = lesser(survey.sweep_floor, guess.floor);
    }
}

// A bit for each logit that is at least of that rank.
DEVICE u32 reaching(const Reals& logits, Rank rank) {
    // A sum's sign compares subnormals too. As 0 - x is never -0, a logit of -0 counts as 0.
    const Real negated = ieee_subtract((Real)0, ranked(rank));
    u32 below = ~0u;
#pragma unroll
    for (int i = ITEMS - 1; i >= 0; --i)
        below = below << 1 | (u32)(to_bits(ieee_add(logits[i], negated)) >> (Format<Real>::BITS - 1));
    return ~below;
}

// A warp's claim on places in its row's list.
struct Claim {
    // A bit for each of this lane's logits that is claimed for.
    u32 mask = 0;
    // The places of the lanes up to this one; and in the last lane, where the warp's start.
    u32 through = 0, first = 0;

    // The atomic is slow to return, so other work should stand between this and `fill`.
    DEVICE void make(u32 wanted, u32* candidate_count) {
        mask = wanted;
        through = team_scan<WARP>((u32)__popc(mask));
        if (threadIdx.x % WARP == WARP - 1 && through) first = atomicAdd(candidate_count, through);
    }

    DEVICE void fill(const LogitRow& row, const Reals& logits, u32 start, const Candidates& list) const {
        u32 at = team_last<WARP>(first) + through;
        if (at > list.room) return;
#pragma unroll 1
        for (u32 left = mask; left; left &= left - 1) {
            const int i = first_of(left);
            --at;
            // To read a logit again from the cache takes fewer instructions than to pick it from the registers.
            list.ranks()[at] = ADJUSTED ? rank_of(element(logits, i)) : row.rank_at(start + i);
            list.tokens()[at] = start + i;
        }
    }
};

constexpr int SWEEP_LEAST_BLOCKS = LOGITS_SWEEP_LEAST_BLOCKS<Real, ADJUSTED || GUMBEL, RAW>;

DEVICE void add_across_grid(u64* total, u64 own) {
    own = team_reduce<WARP>(own, Sum());
    if (threadIdx.x % WARP == 0 && own) atomicAdd(total, own);
}

// `parts` warps share a row. For the tokens that are sure, which are all if a row cuts nothing, it also fills
// masses[rows][tiles], or with GUMBEL draws among them.
KERNEL(BLOCK, SWEEP_LEAST_BLOCKS) sweep_rows(u64* masses, const IN* data, Layout layout, const Rank* peaks,
                                             SURVEY_PARAMETERS, i64 rows, i64 parts, RowSeeds seeds, u64 first_row,
                                             STREAM_PARAMETERS) {
    const u32 warp = blockIdx.x * (BLOCK / WARP) + threadIdx.x / WARP, part = warp % (u32)parts;
    // The last rows go first, since `logit_peaks` has left them in the cache.
    const i64 number = rows - 1 - warp / (u32)parts;
    if (number < 0) return;
    Survey& survey = *survey_of(number, SURVEY_ARGUMENTS);
    const Rules rules = survey.rules;
    if (!rules.valid) return;
    const TiledRow row({layout, data}, peaks, RowIndex(number, layout.places));
    const RowNoise noise(seeds, row.index, first_row + number, STREAM_ARGUMENTS);
    const Kept raw(survey.raw_peak, row.length);
    const Guess guess = survey.guess;
    const Rank low = survey.sweep_floor;
    const bool lists = guess.floor < INF_RANK, some_are_sure = guess.sure < INF_RANK;
    const bool draws = some_are_sure || rules.cuts_nothing(), keeps_masses = draws && !GUMBEL;
    u64* const row_masses = masses + number * row.tiles;
    const Candidates list = {&survey, (u32)room};

    u64 total = 0, raw_total = 0, sure_mass = 0;
    Leader leader;
    const auto is_wanted = [&](u32 tile) {
        const bool wanted = RAW || row.peaks[tile] >= low;
        if (keeps_masses && !wanted) row_masses[tile] = 0;
        return wanted;
    };
    for_each_wanted_tile(row.tiles, part, parts, is_wanted, [&](u32 tile) {
        const u32 start = lane_start(tile);
        Reals logits = row.given(start);
        if (RAW && is_finite_rank(raw.peak)) raw_total += lane_mass(raw.uncut_weights(logits));
        if (RAW && !keeps_masses && row.peaks[tile] < low) return;
        row.adjust(logits, start);
        const u32 sure = some_are_sure ? reaching(logits, guess.sure) : 0;
        Claim claim;
        if (lists) claim.make(reaching(logits, guess.floor) & ~sure, &survey.candidate_count);
        if (rules.weighs_all()) {
            Reals weights = rules.uncut_weights(logits);
            u64 mass = lane_mass(weights);
            total += mass;
            if (some_are_sure) {
#pragma unroll
                for (int i = 0; i < ITEMS; ++i) weights[i] = sure >> i & 1 ? weights[i] : (Real)0;
                mass = lane_mass(weights);
                sure_mass += mass;
            }
            if (GUMBEL && draws) leader.meet(tile, weights, noise);
            if (keeps_masses)
                if (const u64 sum = team_reduce<WARP>(mass, Sum()); threadIdx.x % WARP == 0) row_masses[tile] = sum;
        }
        if (lists) claim.fill(row, logits, start, list);
    });
    if (rules.weighs_all()) add_across_grid(&survey.total, total);
    if (RAW) add_across_grid(&survey.raw_total, raw_total);
    if (some_are_sure) add_across_grid(&survey.sure_mass, sure_mass);
    if (GUMBEL && draws)
        if (const u64 best = team_reduce<WARP>(leader.packed(), Max()); threadIdx.x % WARP == 0)
            atomicMax(&survey.leader, best);
}
