// The distribution that a row of logits gives after temperature and filters. One block takes a row, and all of it
// calls each function that has scratch.
//
// Each filter raises a floor on the ranks. Tiles whose peak is below the floor are never read again, and none is read
// while a survey's candidates hold all that matters. Every function is inlined, so steps that share one are written as
// turns of a loop: that halves the time to compile.
#pragma once
#include "random/logits_cut.cuh"
#include "random/logits_survey.cuh"

DEVICE Rank highest_of(const Rank* ranks, u32 count, Scratch& scratch) {
    Rank highest = NO_RANK;
#pragma unroll 1
    for (u32 i = threadIdx.x; i < count; i += THREADS) highest = greater(highest, ranks[i]);
    return team_reduce<THREADS>(highest, Max(), (Rank*)scratch.warps);
}

// A row with the peaks of its tiles.
struct TiledRow : LogitRow {
    const Rank* peaks;

    DEVICE TiledRow(const Logits& logits, const Rank* all_peaks, const RowIndex& index)
        : LogitRow(logits, index), peaks(all_peaks + index.row * tiles) {}

    DEVICE_LONG Ranks ranks_from(i64 start) const {
        if constexpr (SURVEYED && ADJUSTED) {
            // Little of a surveyed row is read here. One token at a time takes a fifth of the code.
            Ranks ranks = {};
#pragma unroll 1
            for (int turn = 0; turn < ITEMS; ++turn) {
                const Rank rank = start + turn < length ? rank_at(start + turn) : MASKED_RANK;
                with_index<ITEMS>(turn, [&](int i) { ranks[i] = rank; });
            }
            return ranks;
        } else {
            Reals logits = given(start);
            adjust<SHORT>(logits, start);
            return ranks_of(logits);
        }
    }

    // This lane's share of a tile.
    DEVICE Ranks ranks(i64 tile) const { return ranks_from(lane_start(tile)); }

    // Calls body(tile) with a whole warp, for each tile that reaches `low`.
    template <class Body> DEVICE void for_each_tile(Rank low, Body body) const {
        for_each_wanted_tile(tiles, threadIdx.x / WARP, WARPS, [&](i64 tile) { return peaks[tile] >= low; }, body);
    }

    // Calls body(rank) for the ranks in [low, high] of some[count], or of the whole row if `some` is null. Where the
    // row is SELDOM_READ, it shares the loop of `some`, which is slower but takes fewer registers.
    template <bool SELDOM_READ, class Body>
    DEVICE void for_each_rank(const Rank* some, u32 count, Rank low, Rank high, Body body) const {
        if (SELDOM_READ || some) {
            if (!some) count = length;
            const auto fetch = [&](u32 i) {
                if (i >= count) return NO_RANK;
                return !SELDOM_READ || some ? some[i] : peaks[i / TILE] < low ? NO_RANK : rank_at(i);
            };
            // Each load is under way a turn early.
            Rank rank = NO_RANK;
#pragma unroll 1
            for (u32 i = threadIdx.x; i < count + THREADS; i += THREADS) {
                const Rank next = fetch(i);
                // low <= rank && rank <= high, in one unsigned comparison.
                if (rank - low <= high - low) body(rank);
                rank = next;
            }
        } else {
            for_each_tile(low, [&](i64 tile) {
                for_each_between(ranks(tile), low, high, [&](int, Rank rank) { body(rank); });
            });
        }
    }

    // Adds up amount_of(rank) from `high` down, and returns the rank at which the sum exceeds `target`, or else `low`.
    // The amounts above that rank are taken off `target`. The search has up to three turns:
    //   CANDIDATES  the survey's list, which is usually enough. Its sure tokens must not exceed `target`.
    //   PEAKS       the tiles' peaks. They are some of the logits, so their cut is no higher, and it raises `low`.
    //   LOGITS      the row itself, but for the tiles whose peak is below `low`.
    template <bool HAS_LIST, class Amount>
    DEVICE Rank cut(const Candidates& list, Rank low, Rank high, u64& target, Amount amount_of,
                    Scratch& scratch) const {
        enum { CANDIDATES, PEAKS, LOGITS };
#pragma unroll 1
        for (int among = list.exist() ? CANDIDATES : LONG_ROWS ? PEAKS : LOGITS;; ++among) {
            const bool is_list = HAS_LIST && among == CANDIDATES;
            const Rank* const some = is_list ? list.ranks() : LONG_ROWS && among == PEAKS ? peaks : nullptr;
            const auto visit = [&](Rank from, Rank to, auto body) {
                for_each_rank<HAS_LIST>(some, is_list ? list.count() : tiles, from, to, body);
            };
            u64 left = is_list ? target - list.survey->sure_mass : target;
            const Rank lowest = is_list ? greater(low, list.floor) : low;
            const Rank highest = is_list ? lesser(high, list.survey->guess.sure - 1) : high;
            const Rank found = find_cut(lowest, highest, left, visit, amount_of, scratch);
            const bool is_final = !some || (is_list && (found != NO_RANK || list.has_all_from(low)));
            low = greater(low, found);
            if (!is_final) continue;
            target = left;
            return low;
        }
    }

    // The total mass of weights_of(tile), which are 0 below `low`. Each tile's goes to masses[tiles], unless that is
    // null. Ends with a barrier.
    template <class Weights> DEVICE u64 weigh(Rank low, Weights weights_of, u64* masses, Scratch& scratch) const {
#pragma unroll 1
        for (u32 tile = threadIdx.x; masses && tile < tiles; tile += THREADS)
            if (peaks[tile] < low) masses[tile] = 0;
        u64 own = 0;
        for_each_tile(low, [&](i64 tile) {
            const u64 lane = lane_mass(weights_of(tile));
            own += lane;
            if (!masses) return;
            const u64 sum = team_reduce<WARP>(lane, Sum());
            if (threadIdx.x % WARP == 0) masses[tile] = sum;
        });
        const u64 total = team_reduce<THREADS>(own, Sum(), scratch.warps);
        __syncthreads();
        return total;
    }

    // The same, from a list that has every kept token with any mass. The sweep has left the sure tokens' in `masses`.
    DEVICE u64 weigh(const Candidates& list, const Kept& kept, u64* masses, Scratch& scratch) const {
        const bool starts_afresh = masses && list.survey->guess.sure == INF_RANK;
#pragma unroll 1
        for (u32 tile = threadIdx.x; starts_afresh && tile < tiles; tile += THREADS) masses[tile] = 0;
        __syncthreads();
        u64 own = 0;
        const int count = list.count();
#pragma unroll 1
        for (int start = threadIdx.x * ITEMS; start < count; start += THREADS * ITEMS) {
            // A list's room is a whole number of runs.
            Ranks ranks = load<ITEMS>(list.ranks(), start, Whole{});
            const auto tokens = load<ITEMS>(list.tokens(), start, Whole{});
            const int inside = count - start;
#pragma unroll
            for (int i = 0; i < ITEMS; ++i) ranks[i] = i < inside ? ranks[i] : NO_RANK;
            const Reals weights = kept.weights(ranks);
            // Neighbours are mostly of one tile, and share an atomic.
            u64 pending = 0;
#pragma unroll
            for (int i = 0; i < ITEMS; ++i) {
                pending += mass_of(weights[i]);
                const int next = lesser(i + 1, ITEMS - 1);
                const bool tile_goes_on = i < next && next < inside && tokens[i] / TILE == tokens[next] / TILE;
                if (tile_goes_on || !pending) continue;
                if (masses) atomicAdd(masses + tokens[i] / TILE, pending);
                own += pending;
                pending = 0;
            }
        }
        return list.survey->sure_mass + team_reduce<THREADS>(own, Sum(), scratch.warps);
    }

    // The first token of the row's highest rank.
    DEVICE i64 first_token_of(Rank peak, Scratch& scratch) const {
        u32 tile = tiles;
#pragma unroll 1
        for (u32 own = threadIdx.x; own < tile; own += THREADS) tile = peaks[own] == peak ? own : tile;
        tile = team_reduce<THREADS>(tile, Min(), (u32*)scratch.warps);
        const Ranks all = ranks(tile);
        int place = TILE;
#pragma unroll
        for (int i = 0; i < ITEMS; ++i) place = lesser<int>(place, all[i] == peak ? lane_start(0) + i : TILE);
        return (i64)tile * TILE + team_reduce<WARP>(place, Min());
    }

    // The token at which the running mass exceeds `target`, which is below the total. `masses` are from `weigh`.
    template <class Weights>
    DEVICE i64 locate(u64 target, Weights weights_of, const u64* masses, Scratch& scratch) const {
        const i64 tile = find_crossing([&](i64 tile) { return masses[tile]; }, tiles, target, scratch);
        if (threadIdx.x < WARP) {
            const Reals weights = weights_of(tile);
            const u64 own = lane_mass(weights);
            u64 prefix = team_scan<WARP>(own) - own;
            if (prefix <= target && target < prefix + own) {
                int passed = 0;
#pragma unroll
                for (int i = 0; i < ITEMS; ++i) prefix += mass_of(weights[i]), passed += prefix <= target;
                scratch.found = lane_start(tile) + passed;
            }
        }
        __syncthreads();
        const i64 token = scratch.found;
        __syncthreads();
        return token;
    }
};

struct Distribution : TiledRow, Rules {
    Candidates list;
    // The mass of what is kept, or 0 while it is not known.
    u64 total;

    // With SURVEYED it reads `survey`, and otherwise `filters`.
    DEVICE Distribution(const Logits& logits, const Rank* all_peaks, const RowIndex& index, const Filters& filters,
                        Survey* survey, u32 room, Scratch& scratch)
        : TiledRow(logits, all_peaks, index),
          Rules(SURVEYED ? survey->rules : Rules(highest_of(peaks, tiles, scratch), length, filters, index)),
          list(Candidates::of(survey, room)), total(SURVEYED ? survey->total : 0) {}

    DEVICE auto tile_weights() const {
        return [this](i64 tile) { return weights(ranks(tile)); };
    }

    // Makes the cuts of a valid row that is not greedy, one in each turn. If it `wants_total`, it then finds `total`,
    // and each tile's part of it in masses[tiles] unless that is null.
    DEVICE void filter(bool wants_total, u64* masses, Scratch& scratch) {
#pragma unroll 1
        for (;; total = 0) {
            const bool by_count = top_k > 0, by_mass = !by_count && top_p < 1.0 && floor < peak;
            const bool is_done = !by_count && !by_mass;
            if (is_done) least_share = min_p;
            if (total == 0 && (by_mass || (is_done && wants_total))) {
                const Rank low = floor_of_mass();
                u64* const parts = is_done ? masses : nullptr;
                total = list.has_all_from(low) ? weigh(list, *this, parts, scratch)
                                               : weigh(low, tile_weights(), parts, scratch);
            }
            if (is_done) return;
            // FIXES BITS
            const u64 needed = by_count ? top_k : greater<i64>((i64)(top_p * (f64)(i64)total), 1);
            // Tokens so light that a whole row of them fits in the mass to spare are never needed, so the long tail
            // stays out of the histograms.
            const Real light = ieee_div((Real)(i64)(total - needed), (Real)length);
            const Rank low = by_count ? floor : floor_of_mass(light);
            u64 target = needed - 1;
            if (list.exist() && list.survey->sure_mass > target) list.give_up();
            const auto amount_of = [&](Rank rank) { return by_count ? 1 : mass(rank); };
            floor = cut<SURVEYED>(list, low, peak, target, amount_of, scratch);
            if (by_count) top_k = 0;
            else top_p = 1.0;
        }
    }
};

// All that gives any token's probability, for later launches.
struct Summary {
    Kept kept;
    // The total is 0 for a bad row. If `only` is not negative, that token has all the mass.
    u64 total;
    i64 only;

    // The two below are NaN unless this holds.
    DEVICE bool knows(const LogitRow& row, i64 token) const { return total > 0 && token >= 0 && token < row.length; }

    DEVICE f64 probability(const LogitRow& row, i64 token) const {
        if (!knows(row, token)) return quiet_nan<f64>();
        return only >= 0 ? token == only : (f64)(i64)kept.mass(row.rank_at(token)) / (f64)(i64)total;
    }

    DEVICE Real log_prob(const LogitRow& row, i64 token) const {
        if (!knows(row, token)) return quiet_nan<Real>();
        return only < 0 ? kept.log_prob(row.rank_at(token), total) : token == only ? (Real)0 : -infinity<Real>();
    }
};
static_assert(sizeof(Summary) <= 64, "Python allocates 64 bytes for each");
