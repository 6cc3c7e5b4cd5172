// Rules out the categories that cannot be among a row's first `draws` finishers; race.cuh explains the race.
// A block takes one of a row's `segments`.
#include "random/race.cuh"

constexpr int RUN = RACE_RUN, TRIP = RUN * BLOCK;

struct Segment {
    i64 row, begin, end;

    DEVICE Segment(i64 length, i64 segments, i64 segment_length)
        : row(blockIdx.x / (u32)segments), begin(blockIdx.x % (u32)segments * segment_length),
          end(lesser(begin + segment_length, length)) {}
};

// Calls body(start, weights, high bits) for each of this thread's runs. The whole block takes the same trips, and
// at least one. Weights past the end are 0.
template <class Body>
DEVICE void scan_segment(const Row& row, const Segment& segment, const Stream& stream, Body body) {
    auto next = load<RUN>(row.weights, segment.begin + RUN * threadIdx.x, segment.end);
    for (i64 first = segment.begin; first == segment.begin || first < segment.end; first += TRIP) {
        const i64 start = first + RUN * threadIdx.x;
        const auto weights = convert_run<Real>(next);
        next = load<RUN>(row.weights, start + TRIP, segment.end);
        body(start, weights, stream.halves<RUN>(row.first_group + start / 8));
    }
}

// Covers every rounding between a bound and its use.
constexpr f64 MARGIN = 1.0001;

// A category can finish by `time` only if its 16 high bits are at most weight * cutoff, since wait >= u.
DEVICE Real cutoff_for(u64 time) {
    const int exponent = (int)(time >> 52) - Format<f64>::BIAS - TIME_BIAS + 16;
    if (exponent >= Format<Real>::BIAS - 1) return infinity<Real>();
    const f64 significand = from_bits<f64>((time << 12 >> 12) | to_bits(1.0));
    return convert<Real>(significand * MARGIN * power_of_two<f64>(greater(exponent, 1 - Format<Real>::BIAS)));
}

// The categories of a run that may finish in time. One with a bad weight counts too, so that it is noticed.
DEVICE Mask candidates(const Run<Real, RUN>& weights, const Run<u16, RUN>& high, Real cutoff) {
    Run<u32, RUN> is_candidate;
#pragma unroll
    for (int i = 0; i < RUN; ++i) {
        const bool may_place = (Real)(i32)high[i] < ieee_mul(weights[i], cutoff) + (Real)1;
        is_candidate[i] = may_place | !is_weight(weights[i]);
    }
    return mask_of(is_candidate);
}

// Few draws, in one read: each segment keeps its first `kept` finishers, a power of two at least `draws`, in
// leaders[rows][segments][kept]. Shared memory holds `capacity` runners.
KERNEL(BLOCK, 2) select_leaders(Runner* leaders, i64 draws, i64 kept, i64 capacity, const IN* weights, i64 length,
                                i64 segments, i64 segment_length, u64 first_row, STREAM_PARAMETERS) {
    __shared__ u32 filled;
    Runner* const runners = (Runner*)dynamic_shared();
    const Stream stream(STREAM_ARGUMENTS);
    const Segment segment(length, segments, segment_length);
    const Row row(weights, length, segment.row, first_row);
    Real cutoff = infinity<Real>();
    int timed = 0;

    // Works out the times of the new runners, which have only an index so far, and keeps the first `draws` of all.
    // The whole block calls it, after a barrier.
    const auto settle = [&] {
        const int count = lesser((int)filled, (int)capacity);
        const int width = 1 << bit_length(greater(count, (int)kept) - 1);
        for (int i = timed + threadIdx.x; i < width; i += BLOCK)
            runners[i] = row.runner(stream, i < count ? runners[i].index : length);
        sort_shared(runners, width, width);
        cutoff = cutoff_for(runners[draws - 1].time);
        timed = (int)draws;
        if (threadIdx.x == 0) filled = timed;
        __syncthreads();
    };

    if (threadIdx.x == 0) filled = 0;
    __syncthreads();
    scan_segment(row, segment, stream, [&](i64 start, const auto& values, const auto& high) {
        const bool last_trip = start - RUN * threadIdx.x + TRIP >= segment.end;
        // Each thread adds its candidates to `runners`. If that fills up, the block drops the slowest, which
        // tightens the cutoff, and those that are still waiting try again.
        for (Mask waiting = ~(Mask)0;;) {
            for (waiting &= candidates(values, high, cutoff); waiting; waiting &= waiting - 1) {
                const i64 index = start + first_of(waiting);
                if (index >= segment.end) continue;
                const u32 slot = atomicAdd_block(&filled, 1u);
                if (slot >= capacity) break;
                runners[slot].index = index;
            }
            const bool overflowed = __syncthreads_or(waiting != 0);
            if (overflowed || last_trip) settle();
            if (!overflowed) break;
        }
    });
    for (int i = threadIdx.x; i < kept; i += BLOCK) leaders[blockIdx.x * kept + i] = runners[i];
}

// Many draws, in two reads. A category's speed is 1 / time, and its high bits give it a least speed, since
// wait <= u / (1 - u). The first read counts these by their leading bits, which shows a time by which `draws`
// categories have surely finished. The second lists all that may have.
constexpr int SPEED_BITS = 12, SPEEDS = 1 << SPEED_BITS, SPEED_SHIFT = Format<Real>::BITS - 1 - SPEED_BITS;

// speeds[rows][SPEEDS] starts at 0.
KERNEL(BLOCK) count_speeds(u64* speeds, const IN* weights, i64 length, i64 segments, i64 segment_length,
                           u64 first_row, STREAM_PARAMETERS) {
    __shared__ u32 counts[SPEEDS];
    const Segment segment(length, segments, segment_length);
    for (int bin = threadIdx.x; bin < SPEEDS; bin += BLOCK) counts[bin] = 0;
    __syncthreads();
    const Row row(weights, length, segment.row, first_row);
    scan_segment(row, segment, Stream(STREAM_ARGUMENTS), [&](i64, const auto& values, const auto& high) {
        Run<u32, RUN> bins;
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
            const f32 odds = (f32)(0xffff - (i32)high[i]) * reciprocal((f32)((i32)high[i] + 1));
            const BitsOf<Real> speed = lesser(to_bits(ieee_mul(values[i], convert<Real>(odds))), Format<Real>::LARGEST);
            // A subnormal speed is too coarse to be a bound.
            bins[i] = is_weight(values[i]) & !is_zero(values[i]) & (speed >= Format<Real>::LEAST_NORMAL)
                          ? (u32)(speed >> SPEED_SHIFT) : 0;
        }
#pragma unroll
        for (int i = 0; i < RUN; ++i)
            if (bins[i]) atomicAdd_block(counts + bins[i], 1u);
    });
    __syncthreads();
    for (int bin = threadIdx.x; bin < SPEEDS; bin += BLOCK)
        if (counts[bin]) atomicAdd(speeds + segment.row * SPEEDS + bin, (u64)counts[bin]);
}

// One block to a row: deadlines[rows], which are NEVER where too few were counted. Clears counts[rows].
KERNEL(BLOCK) find_deadlines(u64* deadlines, u64* counts, const u64* speeds, i64 draws) {
    __shared__ u64 scratch[BLOCK / WARP];
    constexpr int OWN = SPEEDS / BLOCK;
    const int fastest = SPEEDS - 1 - threadIdx.x * OWN;
    speeds += (i64)blockIdx.x * SPEEDS;
    u64 own = 0, total = 0;
    for (int i = 0; i < OWN; ++i) own += speeds[fastest - i];
    u64 finished = block_scan<BLOCK>(own, total, scratch) - own;
    if (finished < (u64)draws && finished + own >= (u64)draws) {
        int bin = fastest;
        // The bin in which the count of finishers reaches `draws`.
        while ((finished += speeds[bin]) < (u64)draws) --bin;
        const Real speed = from_bits<Real>((BitsOf<Real>)bin << SPEED_SHIFT);
        deadlines[blockIdx.x] = finishing_time(MARGIN, convert<f64>(speed));
    }
    if (threadIdx.x == 0 && total < (u64)draws) deadlines[blockIdx.x] = NEVER;
    if (threadIdx.x == 0) counts[blockIdx.x] = 0;
}

// Lists the indices of counts[row] candidates, in any order, at the start of each row of runners[rows][length].
KERNEL(BLOCK) list_candidates(Runner* runners, u64* counts, const u64* deadlines, const IN* weights, i64 length,
                            i64 segments, i64 segment_length, u64 first_row, STREAM_PARAMETERS) {
    const Segment segment(length, segments, segment_length);
    const Row row(weights, length, segment.row, first_row);
    const Real cutoff = cutoff_for(deadlines[segment.row]);
    runners += segment.row * length;
    scan_segment(row, segment, Stream(STREAM_ARGUMENTS), [&](i64 start, const auto& values, const auto& high) {
        Mask listed = candidates(values, high, cutoff);
        if (start + RUN > segment.end) listed &= ((Mask)1 << greater<i64>(segment.end - start, 0)) - 1;
        if (!__ballot_sync(ALL_LANES, listed != 0)) return;
        // One atomic for the warp.
        const u32 own = __popc((u32)listed) + __popc((u32)((u64)listed >> 32)), through = team_scan<WARP>(own);
        const u64 first = threadIdx.x % WARP == WARP - 1 ? atomicAdd(counts + segment.row, (u64)through) : 0;
        for (u64 slot = team_last<WARP>(first) + through - own; listed; listed &= listed - 1)
            runners[slot++].index = start + first_of(listed);
    });
}
