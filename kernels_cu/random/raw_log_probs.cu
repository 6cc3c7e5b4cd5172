// Log-probabilities under the logits as given: raw[rows] of the drawn tokens[rows], and the likeliest
// top_tokens[rows][top_n] with theirs. A row that drew no token, or whose own logits are bad, gets -1 and NaN.
#include "random/logits_row.cuh"

struct alignas(16) Listed { u64 rank; i64 token; };

// Lists the `top_n` highest logits in shared memory, in any order. Of those that tie for the last place, it takes the
// lowest tokens. `listed` is shared scratch. Ends with a barrier.
DEVICE void list_likeliest(Listed* list, const TiledRow& row, Rank peak, int top_n, u64* masses, u32& listed,
                           Scratch& scratch) {
    if (threadIdx.x == 0) listed = 0;
    u64 earlier_ties = top_n - 1;
    const Rank last = row.cut<false>({}, MASKED_RANK, peak, earlier_ties, [](Rank) { return 1ull; }, scratch);
    const auto ties = [&](i64 tile) {
        const Ranks ranks = row.ranks(tile);
        Reals flags;
#pragma unroll
        for (int i = 0; i < ITEMS; ++i) flags[i] = ranks[i] == last ? (Real)1 : (Real)0;
        return flags;
    };
    const bool all_ties_fit = row.weigh(last, ties, masses, scratch) == earlier_ties + 1;
    const i64 last_tie = all_ties_fit ? row.length : row.locate(earlier_ties, ties, masses, scratch);
    row.for_each_tile(last, [&](i64 tile) {
        if (row.peaks[tile] == last && tile * TILE > last_tie) return;
        for_each_between(row.ranks(tile), last, INF_RANK, [&](int i, Rank rank) {
            const i64 token = lane_start(tile) + i;
            if (rank > last || token <= last_tie) list[atomicAdd_block(&listed, 1u)] = {rank, token};
        });
    });
    __syncthreads();
}

// masses[rows][tiles] is scratch, and shared memory holds `top_n` of Listed.
KERNEL(THREADS, LEAST_BLOCKS) raw_log_probs(Real* raw, i64* top_tokens, Real* top_raw, i64 top_n, const i64* tokens,
                                            u64* masses, const IN* data, Layout layout, const Rank* peaks,
                                            SURVEY_PARAMETERS) {
    __shared__ Scratch scratch;
    __shared__ u32 listed;
    const i64 number = blockIdx.x, token = tokens[number];
    const TiledRow row({layout, data}, peaks, RowIndex(number, layout.places));
    const Survey* const survey = survey_of(number, SURVEY_ARGUMENTS);
    const Kept all(SURVEYED ? survey->raw_peak : highest_of(row.peaks, row.tiles, scratch), row.length);
    const bool valid = is_finite_rank(all.peak) && token >= 0;
    const auto weights = [&](i64 tile) { return all.weights(row.ranks(tile)); };
    u64 total = 0;
    if (valid) total = SURVEYED ? survey->raw_total : row.weigh(all.floor_of_mass(), weights, nullptr, scratch);
    if (threadIdx.x == THREADS - 1) raw[number] = Summary{all, total, -1}.log_prob(row, token);

    Listed* const list = (Listed*)dynamic_shared();
    if (valid && top_n) list_likeliest(list, row, all.peak, (int)top_n, masses + number * row.tiles, listed, scratch);
    top_tokens += number * top_n, top_raw += number * top_n;
#pragma unroll 1
    for (int i = threadIdx.x; i < top_n; i += THREADS) {
        if (!valid) {
            top_tokens[i] = -1, top_raw[i] = quiet_nan<Real>();
            continue;
        }
        // A token's place is the number of those ahead of it.
        const Listed own = list[i];
        int place = 0;
        for (int j = 0; j < top_n; ++j)
            place += (list[j].rank > own.rank) | ((list[j].rank == own.rank) & (list[j].token < own.token));
        top_tokens[place] = own.token, top_raw[place] = all.log_prob((Rank)own.rank, total);
    }
}
