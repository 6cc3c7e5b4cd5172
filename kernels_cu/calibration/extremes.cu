// out[channels][2]: the least and the greatest finite value of each channel of x[outer][channels][inner].
// Defined by the caller: IN, and TEAM, the threads that read one channel's rows together.
//
// Values are compared as integers of their own width, so nothing is converted or flushed. Where several blocks read
// one channel, they meet in found[channels][2], which starts at zero, and `finish_extremes` writes `out`.
#include "common/access.cuh"
#include "common/collectives.cuh"

constexpr int RUN = EXTREMES_RUN_BYTES / sizeof(IN);
typedef Either<sizeof(IN) == 1, u8, Either<sizeof(IN) == 2, u16, Either<sizeof(IN) == 4, u32, u64>>> Bits;
// Shuffles and atomics take no narrower word.
typedef Either<sizeof(IN) == 8, u64, u32> Word;
constexpr Bits ONES = (Bits)~0ull, TOP = ONES - ONES / 2;

// The ranks of the finite values of T go from 0 to `LAST`, in the values' order. Those of the others lie beyond.
template <class T, bool = Format<T>::IS_FLOAT> struct Ranks {
    static constexpr Bits LAST = ONES, OFFSET = Format<T>::IS_SIGNED ? TOP : 0;
    static DEVICE Bits of(T x) { return (Bits)x + OFFSET; }
    static DEVICE f64 value(Bits rank) { return (f64)(T)(rank - OFFSET); }
};

template <class T> struct Ranks<T, true> {
    static constexpr Bits OFFSET = Format<T>::LARGEST + 1, LAST = 2 * OFFSET - 1;
    // From a sign and a magnitude to two's complement, with -0 as -1, or back.
    static DEVICE Bits flipped(Bits bits) { return bits ^ (bits & TOP ? TOP - 1 : 0); }
    static DEVICE Bits of(T x) { return flipped(to_bits(x)) + OFFSET; }
    static DEVICE f64 value(Bits rank) { return convert<f64>(from_bits<T>(flipped(rank - OFFSET))) + 0.0; }
};
constexpr Bits LAST = Ranks<IN>::LAST;

// `low` is the least rank so far, and `high` the least counted from the other end. The difference wraps for a value
// that is not finite, so both pass over it with no test.
DEVICE void include(Bits& low, Bits& high, IN value) {
    const Bits rank = Ranks<IN>::of(value);
    low = lesser(low, rank);
    high = lesser(high, (Bits)(LAST - rank));
}

DEVICE void write_pair(f64* out, i64 channel, Bits low, Bits high, bool any = true) {
    any &= low <= LAST;
    out[2 * channel] = any ? Ranks<IN>::value(low) : infinity<f64>();
    out[2 * channel + 1] = any ? Ranks<IN>::value(LAST - high) : -infinity<f64>();
}

// Complemented, so that zero stands for none.
DEVICE void report(u64* found, i64 channel, u64 low, u64 high) {
    atomicMax(found + 2 * channel, ~low);
    atomicMax(found + 2 * channel + 1, ~high);
}

// For long rows, or few of them. A team takes one of `row_parts` shares of a channel's rows, and of those one
// `segment` of the columns. `found` is null if that is the whole channel.
KERNEL(BLOCK, EXTREMES_LEAST_BLOCKS) extremes_by_rows(f64* out, u64* found, const IN* x, i64 outer, i64 channels,
                                                      i64 inner, i64 row_parts, i64 segment) {
    const i64 segments = ceil_div(inner, segment), part_rows = ceil_div(outer, row_parts);
    const int member = threadIdx.x % TEAM;
    for_each_team<TEAM>(row_parts * channels * segments, [&](i64 item, bool active) {
        i64 channel = item, first_row = 0, first_column = 0;
        if (found) {
            channel = item / segments % channels;
            first_row = item / segments / channels * part_rows;
            first_column = item % segments * segment;
        }
        const int count = (int)lesser(segment, inner - first_column);
        Bits low = ONES, high = ONES;
        for (i64 row = first_row; row < lesser(first_row + part_rows, outer); ++row) {
            const IN* const values = x + (row * channels + channel) * inner + first_column;
            if (count < RUN) {
                for (int i = member; i < count; i += TEAM) include(low, high, values[i]);
                continue;
            }
            // Order does not matter, so the runs start at the first aligned address.
            const int head = (int)((0 - (u64)values) % 16 / sizeof(IN));
            const int tail = head + (count - head) / RUN * RUN;
#pragma unroll EXTREMES_IN_FLIGHT
            for (int start = head + member * RUN; start < tail; start += TEAM * RUN) {
                const auto run = load<RUN>(values, start, Whole{});
#pragma unroll
                for (int i = 0; i < RUN; ++i) include(low, high, run[i]);
            }
            for (int i = member; i < head; i += TEAM) include(low, high, values[i]);
            for (int i = tail + member; i < count; i += TEAM) include(low, high, values[i]);
        }
        low = (Bits)team_reduce<TEAM>((Word)low, Min());
        high = (Bits)team_reduce<TEAM>((Word)high, Min());
        if (!active || member > 0) return;
        if (found) report(found, channel, low, high);
        else write_pair(out, channel, low, high);
    });
}

// For many short rows. x[count] is read as rows of `period`, a multiple of channels * inner and of 16 bytes, so each
// column has one channel. A block takes a tile of the columns, and a share of the rows.
KERNEL(BLOCK, EXTREMES_LEAST_BLOCKS) extremes_by_columns(u64* found, const IN* x, i64 count, i64 channels, i64 inner,
                                                         i64 period) {
    constexpr int COLUMNS = EXTREMES_COLUMN_BYTES / sizeof(IN), TILE = BLOCK * COLUMNS;
    // By channel, counted from the tile's first.
    __shared__ Word lows[TILE], highs[TILE];
    const u32 tiles = (u32)ceil_div(period, TILE);
    const i64 tile_start = (i64)(blockIdx.x % tiles) * TILE, first = tile_start + threadIdx.x * COLUMNS;
    const int slots = (int)lesser<i64>(channels, lesser<i64>(TILE / inner + 2, TILE));
    for (int i = threadIdx.x; i < slots; i += BLOCK) lows[i] = highs[i] = ONES;
    __syncthreads();

    Run<Bits, COLUMNS> low, high;
#pragma unroll
    for (int i = 0; i < COLUMNS; ++i) low[i] = high[i] = ONES;
    const auto include_row = [&](i64 start, int width, bool aligned) {
#pragma unroll
        for (int at = 0; at < COLUMNS; at += RUN) {
            if (aligned && at + RUN <= width) {
                const auto run = load<RUN>(x, start + at, Whole{});
#pragma unroll
                for (int i = 0; i < RUN; ++i) include(low[at + i], high[at + i], run[i]);
            } else if (at < width) {
#pragma unroll
                for (int i = 0; i < RUN; ++i)
                    if (at + i < width) include(low[at + i], high[at + i], x[start + at + i]);
            }
        }
    };
    const i64 whole_rows = count / period;
    const Share rows(whole_rows, blockIdx.x / tiles, gridDim.x / tiles);
    if (first + COLUMNS <= period && is_aligned<RUN>(x, 0)) {
#pragma unroll EXTREMES_IN_FLIGHT
        for (const i64 row : rows) include_row(row * period + first, COLUMNS, true);
    } else if (first < period) {
        const int width = (int)lesser<i64>(period - first, COLUMNS);
#pragma unroll 1
        for (const i64 row : rows) include_row(row * period + first, width, is_aligned<RUN>(x, 0));
    }
    const i64 rest = whole_rows * period + first;
    if (blockIdx.x < tiles && rest < count) include_row(rest, (int)lesser<i64>(count - rest, COLUMNS), false);

    // Divide once, then count.
    const u32 lead = (u32)(tile_start % inner) + threadIdx.x * COLUMNS;
    u32 within = lead % (u32)inner, slot = lead / (u32)inner % slots;
#pragma unroll
    for (int i = 0; i < COLUMNS; ++i) {
        atomicMin_block(lows + slot, (Word)low[i]);
        atomicMin_block(highs + slot, (Word)high[i]);
        if (++within == inner) {
            within = 0;
            slot = slot + 1 == slots ? 0 : slot + 1;
        }
    }
    __syncthreads();
    const i64 first_channel = tile_start / inner % channels;
    for (int i = threadIdx.x; i < slots; i += BLOCK)
        report(found, first_channel + i - (first_channel + i < channels ? 0 : channels), lows[i], highs[i]);
}

KERNEL(BLOCK) finish_extremes(f64* out, const u64* found, i64 channels, i64 count) {
    for (const i64 channel : thread_share(channels))
        write_pair(out, channel, (Bits)~found[2 * channel], (Bits)~found[2 * channel + 1], count > 0);
}
