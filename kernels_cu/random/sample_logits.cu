// Draws a token from each row of logits, given their peaks.
#include "random/logits_draw.cuh"

// tokens[rows], and their log-probabilities kept[rows] unless that is null. masses[rows][tiles] is scratch.
KERNEL(THREADS, LEAST_BLOCKS) sample_logits(i64* tokens, Real* kept, u64* masses, const IN* data, Layout layout,
                                            const Rank* peaks, SURVEY_PARAMETERS, Filters filters, RowSeeds seeds,
                                            u64 first_row, STREAM_PARAMETERS) {
    __shared__ Scratch scratch;
    const RowIndex index(blockIdx.x, layout.places);
    Distribution row({layout, data}, peaks, index, filters, survey_of(index.row, SURVEY_ARGUMENTS), room, scratch);
    masses += index.row * row.tiles;
    i64 token = -1;
    if (row.greedy) {
        token = row.first_token_of(row.peak, scratch);
        row.total = mass_of(row.unit());
    } else if (SURVEYED && GUMBEL && row.cuts_nothing()) {
        token = Leader::token_of(row.list.survey->leader);
    } else if (row.valid) {
        const RowNoise noise(seeds, index, first_row + index.row, STREAM_ARGUMENTS);
        const u64 word = noise.word(0);
        row.filter(kept || !GUMBEL, GUMBEL ? nullptr : masses, scratch);
        const auto weights = row.tile_weights();
        if constexpr (!GUMBEL) token = row.locate(__umul64hi(word, row.total), weights, masses, scratch);
        else if constexpr (SURVEYED) token = draw_by_gumbel(row, noise, scratch);
        else token = draw_by_gumbel(row, row.floor_of_mass(), weights, noise, scratch);
    }
    if (threadIdx.x > 0) return;
    tokens[index.row] = token;
    if (kept) kept[index.row] = Summary{row, row.total, row.greedy ? token : -1}.log_prob(row, token);
}
