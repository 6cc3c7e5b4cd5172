// The probabilities of tokens, given the peaks of their rows.
#include "random/logits_row.cuh"

// summaries[rows], and unless that is null the probabilities[rows] of one token for each row.
KERNEL(THREADS, LEAST_BLOCKS) summarize_rows(Summary* summaries, f64* probabilities, RowOption tokens,
                                             const IN* data, Layout layout, const Rank* peaks, SURVEY_PARAMETERS,
                                             Filters filters) {
    __shared__ Scratch scratch;
    const RowIndex index(blockIdx.x, layout.places);
    Distribution row({layout, data}, peaks, index, filters, survey_of(index.row, SURVEY_ARGUMENTS), room, scratch);
    i64 only = -1;
    if (row.greedy) only = row.first_token_of(row.peak, scratch), row.total = mass_of(row.unit());
    else if (row.valid) row.filter(true, nullptr, scratch);
    const Summary summary = {row, row.total, only};
    if (threadIdx.x > 0) return;
    summaries[index.row] = summary;
    const i64 token = tokens.integer(index);
    if (probabilities) probabilities[index.row] = token == NO_DRAFT ? 1.0 : summary.probability(row, token);
}
