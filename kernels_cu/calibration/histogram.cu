// counts[bins], which starts at zero, and edges[bins + 1] of x[count], as numpy.histogram gives them for
// float64 values. Defined by the caller: IN, and SHARED (1 if bins + SPARE_COUNTERS fit in shared memory).
#include "calibration/counters.cuh"
#include "common/access.cuh"
#include "common/collectives.cuh"

typedef Wide<IN> Real;
constexpr int THREADS = WIDE_BLOCK, RUN = COUNTING_RUN<IN>;
constexpr int RUNS_IN_FLIGHT = HISTOGRAM_RUNS_IN_FLIGHT<Real, RUN>, ITEMS = RUN * RUNS_IN_FLIGHT;

struct Binning {
    f64 low, high, step;
    int bins;

    // FIXES BITS: NumPy's operations, in its order.
    DEVICE f64 edge(int i) const { return i == bins ? high : (f64)i * step + low; }

    // -1 outside the range. The estimate can be one off, so the edges decide.
    DEVICE int bin_of(f64 x) const {
        if (!(x >= low && x <= high)) return -1;
        const int bin = lesser((int)((x - low) / (high - low) * (f64)bins), bins - 1);
        return x < edge(bin) ? bin - 1 : bin + (bin < bins - 1 && x >= edge(bin + 1));
    }
};

// `density` is bins per unit. An estimate in Real that is `margin` or more inside a bin needs no check.
KERNEL(THREADS) histogram(u64* counts, f64* edges, const IN* x, i64 count, i64 bins, f64 low, f64 high,
                          f64 density, f64 margin) {
    u32* const local = (u32*)dynamic_shared();
    const Binning binning = {low, high, (high - low) / (f64)bins, (int)bins};
    for (const i64 i : thread_share(bins + 1)) edges[i] = binning.edge((int)i);
    if (SHARED) {
        for (int i = threadIdx.x; i < bins + SPARE_COUNTERS; i += THREADS) local[i] = 0;
        __syncthreads();
    }

    const Real origin = (Real)low, scale = (Real)density, safe = (Real)(0.5 - margin);
    // Adding this rounds to an integer, and leaves that integer in the low bits.
    const Real rounder = (Real)(3ull << (Format<Real>::MANTISSA - 1));
    // Zeros are counted in a register. They are half of a ReLU's output, and their atomics would all hit one address.
    u32 zeros = 0;
    const auto add = [&](int bin) {
        if (SHARED) atomicAdd_block(local + bin, 1u);
        else atomicAdd(counts + bin, 1ull);
    };
    // Sets the counter to add to, which is `spare` for a value that is not counted. False if it is too near an edge.
    const auto is_placed = [&](Real value, u32 spare, u32& slot) {
        const Real centred = (value - origin) * scale - (Real)0.5, rounded = centred + rounder;
        const BitsOf<Real> bin = to_bits(rounded) - to_bits(rounder);
        const bool sure = absolute(centred - (rounded - rounder)) < safe, zero = is_zero(value);
        const bool inside = sure & !zero & (bin < (BitsOf<Real>)bins);
        zeros += zero;
        slot = inside ? (u32)bin : spare;
        return sure | zero;
    };
    const auto count_exactly = [&](i64 position) {
        const int bin = binning.bin_of(convert<f64>(x[position]));
        if (bin >= 0) add(bin);
    };

    // Order does not matter, so the body starts at the first aligned address.
    constexpr int STEP = THREADS * RUN, SWEEP = STEP * RUNS_IN_FLIGHT;
    const i64 head = lesser((i64)((0 - (u64)x) % 16 / sizeof(IN)), count), sweeps = (count - head) / SWEEP;
    for (const i64 sweep : block_share(sweeps)) {
        const i64 start = head + sweep * SWEEP + threadIdx.x * RUN;
        Run<IN, RUN> runs[RUNS_IN_FLIGHT];
#pragma unroll
        for (int r = 0; r < RUNS_IN_FLIGHT; ++r) runs[r] = load<RUN>(x, start + r * STEP, Whole{});
        Run<u32, ITEMS> slots, unsure;
#pragma unroll
        for (int r = 0; r < RUNS_IN_FLIGHT; ++r)
#pragma unroll
            for (int i = 0; i < RUN; ++i)
                unsure[r * RUN + i] = !is_placed(convert<Real>(runs[r][i]), spare_counter(bins, i), slots[r * RUN + i]);
        UNROLL_SCATTER
        for (int i = 0; i < ITEMS; ++i)
            if (SHARED || slots[i] < (u32)bins) add(slots[i]);
        for (Mask doubtful = mask_of(unsure); doubtful; doubtful &= doubtful - 1) {
            const int i = first_of(doubtful);
            count_exactly(start + i / RUN * STEP + i % RUN);
        }
    }
    for (const i64 i : thread_share(count - sweeps * SWEEP))
        count_exactly(i < head ? i : i + sweeps * SWEEP);

    zeros = team_reduce<WARP>(zeros, Sum());
    const int zero_bin = binning.bin_of(0.0);
    if (threadIdx.x % WARP == 0 && zeros && zero_bin >= 0) atomicAdd(counts + zero_bin, (u64)zeros);
    if (SHARED) {
        __syncthreads();
        for (int i = threadIdx.x; i < bins; i += THREADS)
            if (local[i]) atomicAdd(counts + i, (u64)local[i]);
    }
}
