// Tallies of x[outer][channels][inner] in one pass. Each block keeps its own range, folds its bins when a
// value outgrows it, and writes one part: parts[segments][channels][width] and extremes to match.
// Defined by the caller: IN, and SHARED (1 if all bins and SPARE_COUNTERS fit in shared memory).
#include "common/access.cuh"
#include "calibration/counters.cuh"
#include "calibration/tally.cuh"

typedef Wide<IN> Real;
typedef BitsOf<Real> Bits;
constexpr int RUN = COUNTING_RUN<IN>, ITEMS = TALLY_ITEMS<Real>, SWEEP = WIDE_BLOCK * ITEMS, APART = RUNNING_EXTREMES;

KERNEL(WIDE_BLOCK, TALLY_LEAST_BLOCKS) tally(u32* parts, Extremes* extremes, const IN* x, i64 outer, i64 channels,
                                             i64 inner, i64 bins) {
    __shared__ u64 scratch[WIDE_BLOCK / WARP];
    __shared__ f64 reals[WIDE_BLOCK / WARP];
    const RowLayout layout = RowLayout::of(bins);
    const int counters = layout.fine + layout.bins;
    u32* const part = parts + (i64)blockIdx.x * layout.width;
    u32* const local = SHARED ? (u32*)dynamic_shared() : part;
    for (int i = threadIdx.x; i < counters; i += WIDE_BLOCK) local[i] = 0;

    const i64 count = outer * inner;
    x += blockIdx.x % (u32)channels * inner;
    const i64 gap = (channels - 1) * inner;
    const auto position = [&](i64 k) { return outer == 1 ? k : k + (inner == 1 ? k : k / inner) * gap; };
    const bool wide = is_aligned<RUN>(x, 0) && (outer == 1 || inner % RUN == 0);
    const int bin_bits = bit_length(bins - 1);

    Run<Real, APART> least, most;
    for (int i = 0; i < APART; ++i) least[i] = infinity<Real>(), most[i] = -infinity<Real>();
    // `limit` is the bits of 2^exponent.
    int exponent = 1 - Format<Real>::BIAS - Format<Real>::MANTISSA;
    Bits limit = 1;
    u32 skipped = 0;
    const Share sweeps(ceil_div(count, SWEEP), blockIdx.x / (u32)channels, gridDim.x / (u32)channels);
    for (const i64 sweep : sweeps) {
        const i64 first = sweep * SWEEP;
        Run<Real, ITEMS> values;
        if (wide && first + SWEEP <= count) {
#pragma unroll
            for (int i = 0; i < ITEMS; i += RUN) {
                const auto run = read<Real, RUN>(x, position(first + i * WIDE_BLOCK + threadIdx.x * RUN), Whole{});
#pragma unroll
                for (int j = 0; j < RUN; ++j) values[i + j] = run[j];
            }
            // The barrier keeps a block's warps in step, so they cannot hide one another's wait for DRAM.
            const i64 next = first + sweeps.step * SWEEP;
            if (outer == 1 && next + SWEEP <= count) {
#pragma unroll
                for (int i = 0; i < ITEMS; i += RUN) fetch_into_cache(x + next + i * WIDE_BLOCK + threadIdx.x * RUN);
            }
        } else {
            // In 32 bits, which leaves the loop enough registers.
            const int left = (int)lesser((i64)SWEEP, count - first) - (int)threadIdx.x;
#pragma unroll
            for (int i = 0; i < ITEMS; ++i) {
                const bool is_there = i * WIDE_BLOCK < left;
                const i64 k = first + i * WIDE_BLOCK + threadIdx.x;
                values[i] = is_there ? convert<Real>(x[position(k)]) : quiet_nan<Real>();
                skipped -= !is_there;
            }
        }
        Bits peak = 0;
#pragma unroll
        for (int i = 0; i < ITEMS; ++i) peak = greater(peak, magnitude_bits(values[i]));
        if (__syncthreads_or(peak >= limit)) {
            peak = 0;
#pragma unroll
            for (int i = 0; i < ITEMS; ++i) {
                // The minimum and maximum pass over NaN.
                if (is_finite(values[i])) peak = greater(peak, magnitude_bits(values[i]));
                else values[i] = quiet_nan<Real>(), ++skipped;
            }
            peak = (Bits)team_reduce<WIDE_BLOCK>((u64)peak, Max(), scratch);
            if (peak >= limit) {
                const int grown = exponent_of<Real>(peak) + 1;
                if (limit > 1) fold(local, layout, grown - exponent);
                exponent = grown;
                limit = to_bits(scaled((Real)1, exponent));
            }
        }
        Run<u32, ITEMS> slots;
#pragma unroll
        for (int i = 0; i < ITEMS; ++i) {
            const Bits magnitude = magnitude_bits(values[i]);
            const Real place = either(magnitude - 1 < Format<Real>::INF,
                                      scaled(from_bits<Real>(magnitude), bin_bits - exponent),
                                      (Real)(i32)spare_counter(bins, i));
            // A value in a split bin counts only in its fine bin, until the end.
            const int in_bins = layout.fine + (i32)place, in_fine_bins = layout.fine_bin(place);
            slots[i] = (u32)(in_fine_bins < layout.fine ? in_fine_bins : in_bins);
            least[i % APART] = ieee_min(least[i % APART], values[i]);
            most[i % APART] = ieee_max(most[i % APART], values[i]);
        }
        UNROLL_SCATTER
        for (int i = 0; i < ITEMS; ++i)
            if (SHARED || slots[i] < (u32)counters) atomicAdd_block(local + slots[i], 1u);
    }

    for (int i = 1; i < APART; ++i) least[0] = ieee_min(least[0], least[i]), most[0] = ieee_max(most[0], most[i]);
    const Extremes found = {team_reduce<WIDE_BLOCK>(convert<f64>(least[0]) + 0.0, Min(), reals),
                            team_reduce<WIDE_BLOCK>(convert<f64>(most[0]) + 0.0, Max(), reals)};
    u32* const in_bins = local + layout.fine;
    __syncthreads();
    for (int bin = threadIdx.x; bin < layout.split; bin += WIDE_BLOCK) in_bins[bin] = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < layout.fine; i += WIDE_BLOCK)
        if (local[i]) atomicAdd_block(in_bins + layout.bin_around(i), local[i]);
    __syncthreads();
    u32 counted = 0;
    for (int bin = threadIdx.x; bin < bins; bin += WIDE_BLOCK) counted += in_bins[bin];
    const u64 sums = team_reduce<WIDE_BLOCK>((u64)skipped << 32 | counted, Sum(), scratch);
    for (int i = threadIdx.x; SHARED && i < counters; i += WIDE_BLOCK) part[i] = local[i];
    if (threadIdx.x == 0) {
        // The zeros are the rest, which spares the loop above from counting them.
        u32 seen = 0;
        for (const i64 sweep : sweeps) seen += (u32)lesser((i64)SWEEP, count - sweep * SWEEP);
        part[counters] = seen - (u32)sums - (u32)(sums >> 32);
        part[counters + 1] = (u32)(sums >> 32);
        extremes[blockIdx.x] = found;
    }
}

// For a channel whose threshold is NaN, as it lies below the fine bins: the right edge of the one that would hold it if
// they went on down. It reads the channel once for each bit of that edge. One block to a channel.
KERNEL(WIDE_BLOCK) deep_percentiles(f64* thresholds, const IN* x, i64 outer, i64 channels, i64 inner, i64 bins,
                                    f64 share) {
    __shared__ u64 scratch[WIDE_BLOCK / WARP];
    if (!is_nan(thresholds[blockIdx.x])) return;
    const auto count_from = [&](u64 least_bits) {
        u64 own = 0;
        for (i64 k = threadIdx.x; k < outer * inner; k += WIDE_BLOCK) {
            const Real value = convert<Real>(x[(k / inner * channels + blockIdx.x) * inner + k % inner]);
            own += is_finite(value) && magnitude_bits(convert<f64>(value)) >= least_bits;
        }
        return team_reduce<WIDE_BLOCK>(own, Sum(), scratch);
    };
    const u64 total = count_from(1), last_bit = 1ull << (Format<f64>::MANTISSA - RowLayout::of(bins).split_bits);
    if (!total) return;
    u64 left_edge = 0;
    for (u64 bit = Format<f64>::SIGN >> 1; bit >= last_bit; bit >>= 1) {
        const u64 tail = count_from(left_edge | bit);
        if (tail == total || (f64)(i64)tail > (f64)(i64)total * share) left_edge |= bit;
    }
    if (threadIdx.x == 0) thresholds[blockIdx.x] = from_bits<f64>(left_edge + last_bit);
}
