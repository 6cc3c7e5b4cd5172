// Draws with replacement: out[rows][draws] from weights[rows][length].
// Defined by the caller: IN, and TEAM and ITEMS, whose product is TILE or covers a shorter row.
//
// A row is cut into tiles. Each tile's weights become integers on a scale set by its own largest, so one
// pass over the row suffices. A draw takes 64 random bits to choose a tile and 64 to choose within it.
#include "common/collectives.cuh"
#include "common/philox.cuh"

typedef Wide<IN> Real;
// FIXES BITS: a tile's weights share a scale, and a draw's first word chooses among tiles.
constexpr int TILE = 1024;
constexpr int WIDTH = TEAM * ITEMS;
// FIXES BITS: the largest weight of a tile becomes an integer in [2^51, 2^52).
constexpr int PEAK_BIT = 51;
constexpr int EMPTY_TILE = -4096, BAD_TILE = 4096;

// A tile's total weight, which is sum * 2^(exponent - PEAK_BIT).
struct alignas(16) Mass { u64 sum; i64 exponent; };

template <int N> DEVICE int tile_exponent(const Run<Real, N>& weights) {
    BitsOf<Real> peak = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) peak = greater(peak, weight_bits(weights[i]));
    peak = team_reduce<TEAM>(peak, Max());
    return peak == 0 ? EMPTY_TILE : peak >= Format<Real>::INF ? BAD_TILE : exponent_of<Real>(peak);
}

DEVICE bool has_weight(int exponent) { return exponent != EMPTY_TILE && exponent != BAD_TILE; }

DEVICE u64 fixed_weight(Real weight, int exponent) {
    return (u64)(i64)scaled(weight, has_weight(exponent) ? PEAK_BIT - exponent : 0);
}

// A tile's running sums, ITEMS consecutive ones in each member of the team.
struct TileSums {
    Run<u64, ITEMS> running;
    u64 before;
    Mass mass;

    DEVICE TileSums(const IN* row, i64 tile, i64 length) {
        const auto weights = read<Real, ITEMS>(row, tile * TILE + threadIdx.x % TEAM * ITEMS, length);
        const int exponent = tile_exponent(weights);
        u64 own = 0;
#pragma unroll
        for (int i = 0; i < ITEMS; ++i) {
            own += fixed_weight(weights[i], exponent);
            running[i] = own;
        }
        const u64 through = team_scan<TEAM>(own), sum = team_last<TEAM>(through);
        before = through - own;
        mass = {has_weight(exponent) ? sum : 0, exponent};
    }

    // The one member that holds the drawn category writes it.
    DEVICE void draw(u64 word, i64 tile, i64* out) const {
        const u64 drawn = __umul64hi(word, mass.sum);
        const u64 target = drawn - before;
        // This is before <= drawn && drawn < before + running[ITEMS - 1], in one unsigned comparison.
        const bool is_own = target < running[ITEMS - 1];
        if (!is_own) return;
        int passed = 0;
#pragma unroll
        for (int i = 0; i < ITEMS - 1; ++i) passed += running[i] <= target;
        *out = tile * TILE + threadIdx.x % TEAM * ITEMS + passed;
    }
};

// FIXES BITS: puts the tiles of a row on one scale, on which they sum to just under 2^62. Built by a whole warp.
struct RowScale {
    const Mass* masses;
    i64 tiles;
    int exponent;
    bool valid;

    DEVICE RowScale(const Mass* masses, i64 tiles) : masses(masses), tiles(tiles) {
        int top = EMPTY_TILE;
        for (i64 t = threadIdx.x % WARP; t < tiles; t += WARP) top = greater(top, (int)masses[t].exponent);
        top = team_reduce<WARP>(top, Max());
        valid = has_weight(top);
        // First a scale that cannot overflow, then the finest that the total on it allows.
        exponent = top + bit_length(tiles);
        exponent -= 62 - bit_length(total() + tiles);
    }

    DEVICE u64 share(i64 tile) const {
        if (!valid || tile >= tiles) return 0;
        const Mass mass = masses[tile];
        const int shift = exponent - (int)mass.exponent;
        return shift < 0 ? mass.sum << -shift : mass.sum >> lesser(shift, 63);
    }

    DEVICE u64 total() const {
        u64 sum = 0;
        for (i64 t = threadIdx.x % WARP; t < tiles; t += WARP) sum += share(t);
        return team_reduce<WARP>(sum, Sum());
    }
};

DEVICE u64 tile_word(const Words& words) { return join(words[0], words[1]); }
DEVICE u64 category_word(const Words& words) { return join(words[2], words[3]); }

// Rows of one tile and few draws: one team to a row, and nothing but the result is written.
KERNEL(BLOCK) draw_short(i64* out, const IN* weights, i64 rows, i64 length, i64 draws, u64 first_row,
                         STREAM_PARAMETERS) {
    const Stream stream(STREAM_ARGUMENTS);
    for_each_team<TEAM>(rows, [&](i64 row, bool active) {
        const TileSums sums(weights + row * length, 0, length);
        for (i64 draw = 0; active && draw < draws; ++draw) {
            i64* const result = out + row * draws + draw;
            if (sums.mass.sum) sums.draw(category_word(stream.words(first_row + row, draw)), 0, result);
            else if (threadIdx.x % TEAM == 0) *result = -1;
        }
    });
}

#if TEAM * ITEMS == 1024

// Long rows and few draws, first launch: masses[rows][tiles], one warp to a tile.
KERNEL(BLOCK) weigh_tiles(Mass* masses, const IN* weights, i64 rows, i64 length) {
    // Order does not matter to a sum, so lanes take turns and each load is coalesced.
    constexpr int RUN = sizeof(IN) == 2 ? 8 : 4;
    const i64 tiles = ceil_div(length, TILE);
    for_each_team<WARP>(rows * tiles, [&](i64 item, bool active) {
        const IN* const row = weights + item / tiles * length;
        const i64 begin = item % tiles * TILE, start = begin + threadIdx.x % WARP * RUN;
        Run<Real, ITEMS> values;
        const auto keep = [&](int first, const Run<IN, RUN>& run) {
#pragma unroll
            for (int i = 0; i < RUN; ++i) values[first + i] = convert<Real>(run[i]);
        };
        // With no branch between them, all the loads of a tile are in flight together.
        if (moves_whole<TILE>(row, begin, length)) {
#pragma unroll
            for (int i = 0; i < ITEMS; i += RUN) keep(i, load<RUN>(row, start + i * WARP, Whole{}));
        } else {
#pragma unroll
            for (int i = 0; i < ITEMS; ++i) {
                const i64 position = begin + i * WARP + threadIdx.x % WARP;
                values[i] = convert<Real>(position < length ? row[position] : IN{});
            }
        }
        const int exponent = tile_exponent(values);
        u64 sum = 0;
#pragma unroll
        for (int i = 0; i < ITEMS; ++i) sum += fixed_weight(values[i], exponent);
        sum = team_reduce<WARP>(sum, Sum());
        if (active && threadIdx.x % WARP == 0) masses[item] = {has_weight(exponent) ? sum : 0, exponent};
    });
}

// Second launch: one warp to a draw finds its tile, and reads that tile again.
KERNEL(BLOCK) draw_long(i64* out, const Mass* masses, const IN* weights, i64 rows, i64 length, i64 draws,
                        u64 first_row, STREAM_PARAMETERS) {
    const Stream stream(STREAM_ARGUMENTS);
    const i64 tiles = ceil_div(length, TILE);
    for_each_team<WARP>(rows * draws, [&](i64 item, bool active) {
        if (!active) return;
        const i64 row = item / draws;
        const RowScale scale(masses + row * tiles, tiles);
        if (!scale.valid) {
            if (threadIdx.x % WARP == 0) out[item] = -1;
            return;
        }
        const Words words = stream.words(first_row + row, item % draws);
        u64 target = __umul64hi(tile_word(words), scale.total());
        i64 tile = 0;
        // The warp looks at WARP tiles at a time, and goes on while the target lies beyond them all.
        for (int passed = WARP; passed == WARP; tile += passed) {
            const u64 through = team_scan<WARP>(scale.share(tile + threadIdx.x % WARP));
            passed = __popc(__ballot_sync(ALL_LANES, through <= target));
            target -= team_last<WARP>(through);
        }
        TileSums(weights + row * length, tile, length).draw(category_word(words), tile, out + item);
    });
}

#endif

// Many draws: tables, then one thread to a draw. A guide table (Chen and Asau, 1974) narrows the search
// within a tile to a step or two.
constexpr int BUCKETS = WIDTH / 2;

// The number of sums[low..high) that do not exceed the target, plus low.
template <class Index> DEVICE Index search(const u64* sums, Index low, Index high, u64 target) {
    // By arithmetic, since no branch here could be predicted.
    for (Index count = high - low; count;) {
        const Index half = count / 2, passed = sums[low + half] <= target;
        low += passed * (half + 1);
        // What is left: half below the middle, or count - half - 1 above it.
        count = half - (passed & ~count & 1);
    }
    return low;
}

// running[rows][tiles][WIDTH] and masses[rows][tiles].
KERNEL(BLOCK) tabulate_tiles(u64* running, Mass* masses, const IN* weights, i64 rows, i64 length) {
    const i64 tiles = ceil_div(length, TILE);
    for_each_team<TEAM>(rows * tiles, [&](i64 item, bool active) {
        TileSums sums(weights + item / tiles * length, item % tiles, length);
        if (!active) return;
#pragma unroll
        for (int i = 0; i < ITEMS; ++i) sums.running[i] += sums.before;
        store(running + item * WIDTH, threadIdx.x % TEAM * ITEMS, WIDTH, sums.running);
        if (threadIdx.x % TEAM == 0) masses[item] = sums.mass;
    });
}

// guides[rows][tiles][BUCKETS]: the first and last category that each range of words can draw, 16 bits each.
// For rows of several tiles, also tile_sums[rows][tiles]: running sums, all 0 in a bad row.
KERNEL(BLOCK) tabulate_guides(u32* guides, u64* tile_sums, const u64* running, const Mass* masses, i64 rows,
                              i64 tiles) {
    if (tiles > 1) {
        for_each_team<WARP>(rows, [&](i64 row, bool active) {
            if (!active) return;
            const RowScale scale(masses + row * tiles, tiles);
            u64 before = 0;
            for (i64 first = 0; first < tiles; first += WARP) {
                const i64 tile = first + threadIdx.x % WARP;
                const u64 through = before + team_scan<WARP>(scale.share(tile));
                if (tile < tiles) tile_sums[row * tiles + tile] = through;
                before = team_last<WARP>(through);
            }
        });
    }
    constexpr u64 SPREAD = ~0ull / BUCKETS;
    for (const i64 entry : thread_share(rows * tiles * BUCKETS)) {
        const u64* const sums = running + entry / BUCKETS * WIDTH;
        const u64 total = masses[entry / BUCKETS].sum, word = entry % BUCKETS * (SPREAD + 1);
        const int first = search(sums, 0, WIDTH - 1, __umul64hi(word, total));
        guides[entry] = first | search(sums, 0, WIDTH - 1, __umul64hi(word + SPREAD, total)) << 16;
    }
}

KERNEL(BLOCK) draw_from_tables(i64* out, const u32* guides, const u64* tile_sums, const u64* running,
                               const Mass* masses, i64 rows, i64 tiles, i64 draws, u64 first_row, u64 first_draw,
                               STREAM_PARAMETERS) {
    const Stream stream(STREAM_ARGUMENTS);
    constexpr int BATCH = CATEGORICAL_DRAWS_AT_ONCE;
    for (const i64 batch : thread_share(ceil_div(rows * draws, BATCH))) {
        const int count = BATCH == 1 ? 1 : (int)lesser((i64)BATCH, rows * draws - batch * BATCH);
        i64 first_table[BATCH];
        u64 total[BATCH], target[BATCH], word[BATCH];
        u32 tile[BATCH], guide[BATCH];
        for (int i = 0; i < count; ++i) {
            const i64 item = batch * BATCH + i, row = rows == 1 ? 0 : item / draws;
            const Words words = stream.words(first_row + row, first_draw + (item - row * draws));
            first_table[i] = row * tiles;
            total[i] = tiles > 1 ? tile_sums[first_table[i] + tiles - 1] : masses[row].sum;
            target[i] = __umul64hi(tile_word(words), total[i]);
            word[i] = category_word(words);
            tile[i] = 0;
        }
        // A binary search with the same steps for every draw.
        for (u32 span = (u32)tiles, half; (half = span / 2); span -= half)
            for (int i = 0; i < count; ++i)
                tile[i] += half * (tile_sums[first_table[i] + tile[i] + half - 1] <= target[i]);
        for (int i = 0; i < count; ++i) {
            const i64 table = first_table[i] + tile[i];
            guide[i] = guides[table * BUCKETS + word[i] / (~0ull / BUCKETS + 1)];
            target[i] = __umul64hi(word[i], masses[table].sum);
            prefetch(running + table * WIDTH + (guide[i] & 0xffff));
        }
        for (int i = 0; i < count; ++i) {
            const u64* const sums = running + (first_table[i] + tile[i]) * WIDTH;
            const i64 category = (i64)tile[i] * TILE + search(sums, guide[i] & 0xffff, guide[i] >> 16, target[i]);
            out[batch * BATCH + i] = total[i] ? category : -1;
        }
    }
}
