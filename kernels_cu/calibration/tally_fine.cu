// Thresholds that lie in a tally's first few bins, found again in its fine bins. Each kernel has a block for each
// channel, which leaves at once unless its channel is coarse: unless what it seeks is in the first `coarse` bins.
#include "calibration/tally.cuh"

// The fine bins, and then the bins that are not split. Together they hold each value once. Edges are in bins.
struct Cells {
    const u64* row;
    RowLayout layout;

    DEVICE int size() const { return layout.fine + layout.bins - layout.split; }
    DEVICE u64 count(int cell) const { return row[cell < layout.fine ? cell : cell + layout.split]; }

    DEVICE f64 left_edge(int cell) const {
        if (cell >= layout.fine) return (f64)(cell - layout.fine + layout.split);
        const f64 octave = power_of_two<f64>((cell >> layout.split_bits) - FINE_OCTAVES);
        return cell ? (f64)(layout.split + (cell & (layout.split - 1))) * octave : 0.0;
    }

    DEVICE int at(f64 place) const {
        return place < (f64)layout.split ? layout.fine_bin(place) : layout.fine + (int)place - layout.split;
    }

    // The whole block calls the rest.
    DEVICE u64 sum(int first_slot, int end_slot, u64* scratch) const {
        u64 own = 0;
        for (int slot = first_slot + threadIdx.x; slot < end_slot; slot += BLOCK) own += row[slot];
        return team_reduce<BLOCK>(own, Sum(), scratch);
    }

    // Not so if some of the values come from a file that has no fine bins.
    DEVICE bool are_complete(u64* scratch) const {
        const u64 in_fine_bins = sum(0, layout.fine, scratch);
        return in_fine_bins == sum(layout.fine, layout.fine + layout.split, scratch);
    }

    // The first cell with a value in it and at most `share` of them above. Fills tails[size + 1], with the count of
    // each cell and those above it.
    DEVICE int keeping(f64 share, u64* tails, u64* scratch) const {
        u64 total = 0;
        if (threadIdx.x == 0) tails[size()] = 0;
        for (int last = size() - 1; last >= 0; last -= BLOCK) {
            const int cell = last - threadIdx.x;
            const u64 tail = block_scan<BLOCK>(cell >= 0 ? count(cell) : 0, total, scratch);
            if (cell >= 0) tails[cell] = tail;
        }
        __syncthreads();
        u64 first = size();
        for (int cell = threadIdx.x; cell < size(); cell += BLOCK)
            if (count(cell) && (f64)(i64)tails[cell + 1] <= (f64)(i64)total * share) first = lesser(first, (u64)cell);
        return (int)team_reduce<BLOCK>(first, Min(), scratch);
    }

    // The first cell whose right edge has the least squared error, of rounding all centres to `steps` steps.
    DEVICE int of_least_error(f64 steps, f64* reals, u64* scratch) const {
        f64 own = infinity<f64>();
        u64 best = size();
        for (int candidate = threadIdx.x; candidate < size(); candidate += BLOCK) {
            const f64 step = left_edge(candidate + 1) / steps, inverse = 1.0 / step;
            f64 cost = 0.0;
            for (int cell = 0; cell < size(); ++cell) {
                if (!count(cell)) continue;
                const f64 centre = 0.5 * (left_edge(cell) + left_edge(cell + 1));
                const f64 error = centre - (f64)(i64)lesser(centre * inverse + 0.5, steps) * step;
                cost += (f64)(i64)count(cell) * (error * error);
            }
            if (cost < own) {
                own = cost;
                best = candidate;
            }
        }
        const f64 least = team_reduce<BLOCK>(own, Min(), reals);
        return (int)team_reduce<BLOCK>(own == least ? best : (u64)size(), Min(), scratch);
    }
};

DEVICE Cells own_cells(const u64* counts, i64 bins) {
    const RowLayout layout = RowLayout::of(bins);
    return {counts + (i64)blockIdx.x * layout.width, layout};
}

// Replaces a coarse threshold: with `steps` by that of least squared error, and otherwise by the least that clips at
// most `share`. It becomes NaN if the fine bins do not hold it. tails[channels][cells + 1] is scratch.
KERNEL(BLOCK) refine(f64* thresholds, u64* tails, const u64* counts, const Extremes* extremes, i64 bins, i64 coarse,
                     i64 steps, f64 share) {
    __shared__ u64 scratch[BLOCK / WARP];
    __shared__ f64 reals[BLOCK / WARP];
    const Extremes range = extremes[blockIdx.x];
    const int exponent = range.exponent() - bit_length(bins - 1);
    const f64 found = thresholds[blockIdx.x];
    if (!(found < range.peak() && scaled(found, -exponent) <= (f64)coarse)) return;
    const Cells cells = own_cells(counts, bins);
    tails += (i64)blockIdx.x * (cells.size() + 1);
    int cell = 0;
    if (cells.are_complete(scratch))
        cell = steps ? cells.of_least_error((f64)steps, reals, scratch) : cells.keeping(share, tails, scratch);
    if (threadIdx.x == 0)
        thresholds[blockIdx.x] =
            cell ? lesser(range.peak(), scaled(cells.left_edge(cell + 1), exponent)) : quiet_nan<f64>();
}

// The bins for the entropy search, zoomed[channels][bins], over a range that was halved `halvings` times. In a coarse
// channel it is 2^headroom_bits times the power of two above all but `share` of the values, and the last bin takes
// whatever is beyond. `halvings` is -1 if the fine bins do not hold that much.
KERNEL(BLOCK, 1) zoom(u64* zoomed, i64* halvings, u64* tails, const u64* counts, i64 bins, i64 coarse,
                      i64 headroom_bits, f64 share) {
    __shared__ u64 scratch[BLOCK / WARP];
    const Cells cells = own_cells(counts, bins);
    const int first = cells.layout.fine, end = first + (int)bins;
    zoomed += blockIdx.x * bins;
    tails += (i64)blockIdx.x * (cells.size() + 1);
    const u64 total = cells.sum(first, end, scratch), beyond = cells.sum(first + (int)coarse, end, scratch);
    const bool is_coarse = total && (f64)(i64)beyond <= (f64)(i64)total * share;
    const int kept = is_coarse && cells.are_complete(scratch) ? cells.keeping(share, tails, scratch) : 0;
    if (!kept) {
        for (int bin = threadIdx.x; bin < bins; bin += BLOCK) zoomed[bin] = cells.row[first + bin];
        if (threadIdx.x == 0) halvings[blockIdx.x] = is_coarse ? -1 : 0;
        return;
    }
    const int range_bits = exponent_of<f64>(to_bits(cells.left_edge(kept))) + 1 + (int)headroom_bits;
    const int shift = bit_length(bins - 1) - range_bits;
    // A cell's values are spread evenly. Those of `kept` stay at its right edge, so that no more than `share` is cut.
    const auto tail_from = [&](int bin) {
        const f64 place = (f64)bin * power_of_two<f64>(-shift);
        const int cell = cells.at(place);
        const f64 right = cells.left_edge(cell + 1), part = (right - place) / (right - cells.left_edge(cell));
        const u64 count = cells.count(cell), above = (u64)(i64)((f64)(i64)count * part);
        return tails[cell + 1] + (cell == kept || part == 1.0 ? count : above);
    };
    for (int bin = threadIdx.x; bin < bins; bin += BLOCK)
        zoomed[bin] = tail_from(bin) - (bin + 1 < bins ? tail_from(bin + 1) : 0);
    if (threadIdx.x == 0) halvings[blockIdx.x] = shift;
}

// `status` becomes non-zero if a channel that has values has no threshold.
KERNEL(BLOCK) find_unresolved(u64* status, const f64* thresholds, const Extremes* extremes, i64 channels) {
    for (const i64 channel : thread_share(channels))
        if (is_nan(thresholds[channel]) && extremes[channel].least <= extremes[channel].most)
            atomicMax(status, (u64)(channels - channel));
}
