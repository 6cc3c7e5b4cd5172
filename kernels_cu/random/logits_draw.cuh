// The two ways to draw a token from a row's weights. Defined by the caller: GUMBEL, 1 or 0. Which words a draw takes,
// and what it makes of them, FIXES BITS.
#pragma once
#include "common/philox.cuh"
#include "random/logits_row.cuh"

// A kernel's parameter.
struct RowSeeds {
    i64 are_given;
    RowOption seeds, steps;
};

// A row's random words: its own stream's if it has a seed, and else those of its place in the call's.
struct RowNoise {
    Stream stream;
    u64 position;

    DEVICE RowNoise(const RowSeeds& own, const RowIndex& index, u64 position, STREAM_PARAMETERS)
        : stream(own.are_given ? own.seeds.integer(index) : seed, tag, own.are_given ? own.steps.integer(index) : step,
                 own.are_given ? nullptr : device_step),
          position(own.are_given ? 0 : position) {}

    DEVICE u64 word(u64 slot) const {
        const Words words = stream.words(position, slot);
        return join(words[0], words[1]);
    }

    // One word for each token of a lane. Their slots count down from the top, clear of those of `word`.
    DEVICE Run<u32, ITEMS> token_words(i64 tile) const {
        return stream.several<u32, ITEMS>(lane_start(tile) / 4, ~position);
    }

    DEVICE u32 token_word(u32 token) const {
        const Words words = stream.words(token / 4, ~position);
        return token & 2 ? (token & 1 ? words[3] : words[2]) : (token & 1 ? words[1] : words[0]);
    }
};

// -ln(1 - u) for u = (word + 1/2) 2^-32. The series keeps the digits of a short wait, which is what lets an unlikely
// token win.
DEVICE f32 exponential_wait(u32 word) {
    const f32 u = ((f32)word + 0.5f) * 0x1p-32f;
    const f32 series = u + u * u * (0.5f + u * ((f32)(1.0 / 3) + u * 0.25f));
    const f32 direct = -logarithm((f32)~word + 0.5f, -32);
    return word < 1u << 26 ? series : direct;
}

// The Gumbel method draws the token with the largest weight / wait, which is the largest logit plus Gumbel noise; the
// first of any ties. These are the bits of that score, or 0 for a token with no mass.
DEVICE u32 gumbel_score(Real weight, u32 word) {
    const f32 score = convert<f32>(weight) * reciprocal(exponential_wait(word));
    return to_bits(score) & (0 - (u32)(weight >= (Real)1));
}

// The best of the tokens that a thread has met.
struct Leader {
    u32 score = 0;
    u64 token = ~0ull;

    // A thread must meet its tiles in order.
    DEVICE void meet(i64 tile, const Reals& weights, const RowNoise& noise) {
        u32 any_mass = 0;
#pragma unroll
        for (int i = 0; i < ITEMS; ++i) any_mass |= weights[i] >= (Real)1;
        if (!any_mass) return;
        const auto words = noise.token_words(tile);
        Run<u32, ITEMS> scores;
        u32 top = 0;
#pragma unroll
        for (int i = 0; i < ITEMS; ++i) scores[i] = gumbel_score(weights[i], words[i]), top = greater(top, scores[i]);
        if (top <= score) return;
        score = top;
#pragma unroll
        for (int i = ITEMS - 1; i >= 0; --i) token = scores[i] == top ? lane_start(tile) + i : token;
    }

    // For a token under 2^32: a word that is larger for a better leader.
    DEVICE u64 packed() const { return join(~(u32)token, score); }
    static DEVICE i64 token_of(u64 packed) { return ~(u32)packed; }
};

// -1 if no token has mass. Weights are 0 below `low`.
template <class Weights>
DEVICE i64 draw_by_gumbel(const TiledRow& row, Rank low, Weights weights_of, const RowNoise& noise, Scratch& scratch) {
    Leader own;
    row.for_each_tile(low, [&](i64 tile) { own.meet(tile, weights_of(tile), noise); });
    const bool is_best = own.score == team_reduce<THREADS>((u64)own.score, Max(), scratch.warps);
    return (i64)team_reduce<THREADS>(is_best ? own.token : ~0ull, Min(), scratch.warps);
}

// The same for a surveyed row, one token at a time: of its candidates, if they are enough.
DEVICE i64 draw_by_gumbel(const Distribution& row, const RowNoise& noise, Scratch& scratch) {
    const Rank low = row.floor_of_mass();
    const bool is_listed = row.list.has_all_from(low);
    const u32 count = is_listed ? row.list.count() : row.length;
    u64 best = is_listed ? row.list.survey->leader : 0;
#pragma unroll 1
    for (u32 i = threadIdx.x; i < count; i += THREADS) {
        if (!is_listed && row.peaks[i / TILE] < low) continue;
        const u32 token = is_listed ? row.list.tokens()[i] : i;
        const Rank rank = is_listed ? row.list.ranks()[i] : row.rank_at(i);
        if (rank < low) continue;
        best = greater(best, Leader{gumbel_score(row.weight(rank), noise.token_word(token)), token}.packed());
    }
    return Leader::token_of(team_reduce<THREADS>(best, Max(), scratch.warps));
}
