// Speculative sampling (Leviathan, Kalman and Matias, 2023), one block to a request, from the summaries of its rows.
// The target has k + 1 places for each request, and the draft k, whose rows may be shorter. Also defined by the caller:
// DRAFT, the type of the draft's logits. The arithmetic here FIXES BITS.
#include "random/logits_draw.cuh"

// tokens[requests][k + 1] and accepted[requests], from draft_tokens[requests][k]. draft_probabilities[requests][k]
// are theirs. With no draft_summaries, the draft was certain of each. masses[requests][tiles] is scratch.
KERNEL(THREADS, VERIFY_LEAST_BLOCKS) verify_draft(i64* tokens, i64* accepted, u64* masses, RowOption draft_tokens,
                                                  const IN* target_data, Layout target_layout, const Rank* target_peaks,
                                                  const Summary* target_summaries, const DRAFT* draft_data,
                                                  Layout draft_layout, const Summary* draft_summaries,
                                                  const f64* draft_probabilities, RowSeeds seeds, u64 first_request,
                                                  STREAM_PARAMETERS) {
    const Logits target = {target_layout, target_data}, draft = {draft_layout, draft_data};
    __shared__ Scratch scratch;
    const i64 request = blockIdx.x, places = target.places, k = places - 1;
    tokens += request * places;
    const RowIndex first(request * places, places);
    const auto draft_token = [&](i64 place) {
        return place < k ? draft_tokens.integer(first.at_place(place)) : NO_DRAFT;
    };
    const RowNoise noise(seeds, RowIndex(request, 1), first_request + request, STREAM_ARGUMENTS);
    const auto target_row = [&](i64 place) { return TiledRow(target, target_peaks, first.at_place(place)); };
    // The target's row adjusts the draft's logits too.
    const auto draft_row = [&](i64 place) { return GivenRow<DRAFT>(draft, first.at_place(place)); };
    const auto target_summary = [&](i64 place) { return target_summaries[request * places + place]; };
    const auto draft_summary = [&](i64 place) {
        if (draft_summaries) return draft_summaries[request * k + place];
        const Kept any = target_summary(place).kept;
        return Summary{any, mass_of(any.unit()), draft_token(place)};
    };

    // Each thread judges some places. Slot 1 + place has the uniform for each, and slot 0 that of the last draw.
    u64 refused = k, bad = 0;
#pragma unroll 1
    for (i64 place = threadIdx.x; place < places; place += THREADS) {
        const bool is_past = is_past_drafts(draft_tokens, first.at_place(place));
        if (draft_token(place) == NO_DRAFT) {
            refused = lesser<u64>(refused, place);
            bad |= !is_past && target_summary(place).total == 0;
            continue;
        }
        const f64 wanted = target_summary(place).probability(target_row(place), draft_token(place));
        const f64 offered = draft_summaries ? draft_probabilities[request * k + place] : 1.0;
        const f64 uniform = (f64)(i64)(noise.word(1 + place) >> 11) * 0x1p-53;
        // A draft that could not have been drawn would always be accepted.
        bad |= is_past || is_nan(wanted) || !(offered > 0.0);
        if (!(uniform * offered < wanted)) refused = lesser<u64>(refused, place);
    }
    const i64 last = team_reduce<THREADS>(refused, Min(), scratch.warps);
    const bool valid = !team_reduce<THREADS>(bad, Max(), scratch.warps);

    i64 drawn = -1;
    if (valid) {
        const TiledRow row = target_row(last);
        const bool was_refused = draft_token(last) != NO_DRAFT;
        const Summary p = target_summary(last), q = was_refused ? draft_summary(last) : p;
        const auto other = draft_row(was_refused ? last : 0);
        const Rank low = p.kept.floor_of_mass();
        masses += request * row.tiles;
        // The weights of max(p - q, 0), on p's scale. They are p's own after a draft that was all accepted, and if
        // rounding has left no difference.
        bool subtracts;
        const Real scale = convert<Real>((f64)(i64)p.total / (f64)(i64)q.total);
        const auto residual = [&](i64 tile) {
            const i64 start = lane_start(tile);
            Reals left = {};
            // The target's turn, then the draft's. A loop compiles sooner than two copies.
#pragma unroll 1
            for (int turn = 0; turn <= subtracts; ++turn) {
                const Summary model = turn ? draft_summary(last) : target_summary(last);
                Reals weights;
                if (model.only < 0) {
                    Reals logits = turn ? other.given(start) : row.given(start);
                    row.adjust<SHORT>(logits, start);
                    // A penalty that rounds to 0 makes a NaN of the -inf beyond the draft's vocabulary.
#pragma unroll
                    for (int i = 0; i < ITEMS; ++i) logits[i] = either(is_nan(logits[i]), -infinity<Real>(), logits[i]);
                    weights = model.kept.weights(ranks_of(logits));
                } else {
                    const int own = (int)lesser<u64>(model.only - start, ITEMS);
#pragma unroll
                    for (int i = 0; i < ITEMS; ++i) weights[i] = i == own ? model.kept.unit() : (Real)0;
                }
#pragma unroll
                for (int i = 0; i < ITEMS; ++i)
                    left[i] = either(turn, ieee_max(left[i] - weights[i] * scale, (Real)0), weights[i]);
            }
            return left;
        };
        const u64 word = noise.word(0);
        u64 total = 0;
#pragma unroll 1
        for (int attempt = 0; attempt < 2 && drawn < 0 && total == 0; ++attempt) {
            subtracts = was_refused && attempt == 0;
            if constexpr (GUMBEL) drawn = draw_by_gumbel(row, low, residual, noise, scratch);
            else total = row.weigh(low, residual, masses, scratch);
        }
        if constexpr (!GUMBEL) drawn = row.locate(__umul64hi(word, total), residual, masses, scratch);
    }
#pragma unroll 1
    for (i64 place = threadIdx.x; place < places; place += THREADS)
        tokens[place] = !valid || place > last ? -1 : place < last ? draft_token(place) : drawn;
    if (threadIdx.x == 0) accepted[request] = valid ? last : -1;
}
