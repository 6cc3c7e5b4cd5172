// Finds where a filter cuts a row, by histograms over a narrowing range of ranks. Defined by the caller: LONG_ROWS,
// 1 if a block takes a row and 0 if a warp does, all of which calls each function here. A surveyed row's block is wide.
#pragma once
#include "random/logits.cuh"

constexpr int THREADS = SURVEYED ? WIDE_BLOCK : LONG_ROWS ? BLOCK : WARP, WARPS = THREADS / WARP;
constexpr int LEAST_BLOCKS = LOGITS_LEAST_BLOCKS<Real, ADJUSTED>;
constexpr int BIN_BITS = LONG_ROWS ? LOGITS_BLOCK_BIN_BITS : LOGITS_WARP_BIN_BITS, BINS = 1 << BIN_BITS;

// Below the rank of every logit.
constexpr Rank NO_RANK = 0;

struct Scratch {
    // The halves of each bin's amount: a 64-bit atomic on shared memory would be a compare-and-swap loop.
    u32 low_words[BINS], high_words[BINS];
    Rank least[BINS], most[BINS];
    u64 warps[WARPS], before;
    i64 found;
};

// The first i of [0, count) at which the running sum of amount_at(i) exceeds `target`, or -1. The sum before i is
// taken off `target`. `count` is positive.
template <class Amount> DEVICE i64 find_crossing(Amount amount_at, u32 count, u64& target, Scratch& scratch) {
    if (threadIdx.x == 0) {
        scratch.found = -1;
        scratch.before = 0;
    }
    u64 carried = 0;
#pragma unroll 1
    for (u32 first = 0; first < count && carried <= target; first += THREADS) {
        const u64 amount = first + threadIdx.x < count ? amount_at(first + threadIdx.x) : 0;
        const u64 through = team_scan<WARP>(amount);
        if (threadIdx.x % WARP == WARP - 1) scratch.warps[threadIdx.x / WARP] = through;
        __syncthreads();
        // Every warp scans the warps' totals, one in each lane.
        const u64 warp_total = scratch.warps[threadIdx.x % WARPS], warps_through = team_scan<WARPS>(warp_total);
        const u64 end = carried + __shfl_sync(ALL_LANES, warps_through - warp_total, threadIdx.x / WARP) + through;
        if (end - amount <= target && target < end) {
            scratch.found = first + threadIdx.x;
            scratch.before = end - amount;
        }
        carried += team_last<WARPS>(warps_through);
        __syncthreads();
    }
    target -= scratch.before;
    const i64 found = scratch.found;
    __syncthreads();
    return found;
}

// A thread's share of one bin, in registers.
struct Pending {
    u64 amount = 0;
    Rank least = INF_RANK, most = NO_RANK;

    DEVICE void add(Rank rank, u64 more) { amount += more, least = lesser(least, rank), most = greater(most, rank); }

    DEVICE void flush(int bin, Scratch& scratch) {
        if (most == NO_RANK) return;
        // The low word has carried if its new value is less than what was added.
        const u32 low = (u32)amount, carry = atomicAdd_block(scratch.low_words + bin, low) + low < low;
        if (const u32 high = (u32)(amount >> 32) + carry) atomicAdd_block(scratch.high_words + bin, high);
        atomicMin_block(scratch.least + bin, least);
        atomicMax_block(scratch.most + bin, most);
        *this = Pending();
    }
};

// Adds up amount_of(rank) from `high` down to `low`, and returns the rank at which the sum exceeds `target`, or else
// NO_RANK. The amounts above that rank are taken off `target`. visit(low, high, body) calls body(rank) for every rank
// in that range.
//
// Each turn makes a histogram and narrows the range to one bin. The first has bins of equal width in the logit, which
// spreads the atomics. The others have bins of equal width in the rank, so that the range ends as a single rank.
template <class Visit, class Amount>
DEVICE Rank find_cut(Rank low, Rank high, u64& target, Visit visit, Amount amount_of, Scratch& scratch) {
#pragma unroll 1
    for (bool first = true; first || low < high; first = false) {
        for (int bin = threadIdx.x; bin < BINS; bin += THREADS) {
            scratch.low_words[bin] = scratch.high_words[bin] = 0;
            scratch.least[bin] = INF_RANK;
            scratch.most[bin] = NO_RANK;
        }
        __syncthreads();
        const Real top = ranked(high), density = (Real)BINS / ieee_min(top - ranked(low), (Real)LOGITS_REACH);
        const int shift = greater(bit_length(high - low) - BIN_BITS, 0);
        // Two bins can take most of a row, and would serialize its atomics: the last, which has all that is out of
        // reach, and that of a value that repeats.
        Pending distant, latest;
        int latest_bin = 0;
        visit(low, high, [&](Rank rank) {
            const int bin = first ? (int)ieee_min((top - ranked(rank)) * density, (Real)(BINS - 1))
                                  : (int)((high - rank) >> shift);
            const u64 amount = amount_of(rank);
            if (bin == BINS - 1) return distant.add(rank, amount);
            if (bin != latest_bin) {
                latest.flush(latest_bin, scratch);
                latest_bin = bin;
            }
            latest.add(rank, amount);
        });
        latest.flush(latest_bin, scratch);
        if (__ballot_sync(ALL_LANES, distant.most != NO_RANK)) {
            distant = {team_reduce<WARP>(distant.amount, Sum()), team_reduce<WARP>(distant.least, Min()),
                       team_reduce<WARP>(distant.most, Max())};
            if (threadIdx.x % WARP == 0) distant.flush(BINS - 1, scratch);
        }
        __syncthreads();
        const auto amount_at = [&](i64 bin) { return (u64)scratch.high_words[bin] << 32 | scratch.low_words[bin]; };
        const i64 bin = find_crossing(amount_at, BINS, target, scratch);
        if (bin < 0) return NO_RANK;
        low = scratch.least[bin];
        high = scratch.most[bin];
        __syncthreads();
    }
    return low;
}
