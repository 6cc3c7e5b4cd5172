// A threshold for each channel of a tally. Candidate k is the right edge of bin k.
#include "calibration/tally.cuh"

// Over this bin and those above: the count, and the sum of twice the centres, in bins.
struct alignas(16) Tail { f64 count, moment; };

// tails[channels][bins + 1], and unless null, mirrored[channels][2 * bins - 1]. The bins are those of
// counts[channels][width] from `first` on. One block to a channel.
KERNEL(BLOCK) sum_tails(Tail* tails, u64* mirrored, const u64* counts, i64 first, i64 width, i64 bins) {
    __shared__ u64 scratch[BLOCK / WARP];
    tails += blockIdx.x * (bins + 1);
    if (threadIdx.x == 0) tails[bins] = {0.0, 0.0};
    u64 carried[3] = {};
    for (i64 last = bins - 1; last >= 0; last -= BLOCK) {
        const i64 bin = last - threadIdx.x;
        const u64 count = bin >= 0 ? counts[blockIdx.x * width + first + bin] : 0;
        const u64 sum = block_scan<BLOCK>(count, carried[0], scratch);
        // In two pieces, so that no count is too large. FIXES BITS: the cut at 2^30.
        const u64 low = block_scan<BLOCK>((count & 0x3fffffff) * (2 * bin + 1), carried[1], scratch);
        const u64 high = block_scan<BLOCK>((count >> 30) * (2 * bin + 1), carried[2], scratch);
        if (bin < 0) continue;
        tails[bin] = {(f64)(i64)sum, (f64)(i64)high * 0x1p30 + (f64)(i64)low};
        if (mirrored) {
            u64* const centre = mirrored + blockIdx.x * (2 * bins - 1) + bins - 1;
            centre[bin] = centre[-bin] = count;
        }
    }
}

// costs[channels][bins]: the squared error of rounding the bins' centres to `steps` steps, less a constant.
KERNEL(BLOCK) squared_errors(f64* costs, const Tail* tails, i64 channels, i64 bins, i64 steps) {
    for (const i64 item : thread_share(channels * bins)) {
        const Tail* const row = tails + item / bins * (bins + 1);
        const f64 step = (f64)(item % bins + 1) / (f64)steps;
        f64 cost = 0.0;
#pragma unroll 4
        for (int level = 0; level < steps; ++level) {
            // The centres from `edge` up take one more step.
            const f64 edge = ((f64)level + 0.5) * step;
            const Tail tail = row[(int)(edge + 0.5)];
            cost += 2.0 * edge * tail.count - tail.moment;
        }
        costs[item] = cost * step;
    }
}

// Among the candidates that clip at most `share` of the values: the first, or unless `costs` is null, the
// first of least cost. costs[channels][bins - skipped] starts at candidate `skipped`. Unless null, `halvings` is as
// tally_fine.cu's zoom left it. One block to a channel.
KERNEL(BLOCK) choose_threshold(f64* thresholds, const Tail* tails, const Extremes* extremes, const f64* costs,
                               const i64* halvings, i64 skipped, i64 bins, f64 share) {
    __shared__ f64 reals[BLOCK / WARP];
    __shared__ int places[BLOCK / WARP];
    tails += blockIdx.x * (bins + 1);
    const f64 allowed = tails[0].count * share;
    f64 own = infinity<f64>();
    int place = (int)bins;
    for (int k = (int)skipped + threadIdx.x; k < bins; k += BLOCK) {
        const f64 cost = costs ? costs[blockIdx.x * (bins - skipped) + k - skipped] : 0.0;
        if (tails[k].count > 0.0 && tails[k + 1].count <= allowed && cost < own) {
            own = cost;
            place = k;
        }
    }
    const f64 least = team_reduce<BLOCK>(own, Min(), reals);
    place = team_reduce<BLOCK>(own == least ? place : (int)bins, Min(), places);
    const Extremes range = extremes[blockIdx.x];
    const int shift = halvings ? (int)halvings[blockIdx.x] : 0;
    const f64 edge = scaled((f64)(place + 1), range.exponent() - bit_length(bins - 1) - shift);
    if (threadIdx.x == 0)
        thresholds[blockIdx.x] = range.least > range.most || shift < 0 ? quiet_nan<f64>() : lesser(range.peak(), edge);
}
