// Adds parts[segments][channels][width] to a tally, in place. Defined by the caller: PART.
#include "calibration/tally.cuh"

// First launch, one block to a channel: the range grows to cover every part.
KERNEL(BLOCK) widen(u64* counts, Extremes* extremes, const Extremes* part_extremes, i64 segments, i64 bins,
                    i64 fresh) {
    __shared__ f64 scratch[BLOCK / WARP];
    const Extremes old = fresh ? Extremes{infinity<f64>(), -infinity<f64>()} : extremes[blockIdx.x];
    Extremes own = old;
    for (i64 segment = threadIdx.x; segment < segments; segment += BLOCK) {
        const Extremes part = part_extremes[segment * gridDim.x + blockIdx.x];
        own = {lesser(own.least, part.least), greater(own.most, part.most)};
    }
    const Extremes all = {team_reduce<BLOCK>(own.least, Min(), scratch), team_reduce<BLOCK>(own.most, Max(), scratch)};
    if (threadIdx.x == 0) extremes[blockIdx.x] = all;
    const int shift = all.exponent() - old.exponent();
    const RowLayout layout = RowLayout::of(bins);
    if (shift && !fresh) fold(counts + (i64)blockIdx.x * layout.width, layout, shift);
}

// Second launch, one block to a part.
KERNEL(BLOCK) add_parts(u64* counts, const Extremes* extremes, const PART* parts, const Extremes* part_extremes,
                        i64 channels, i64 bins) {
    const u32 channel = blockIdx.x % (u32)channels;
    const int shift = extremes[channel].exponent() - part_extremes[blockIdx.x].exponent();
    const RowLayout layout = RowLayout::of(bins);
    counts += (i64)channel * layout.width;
    parts += (i64)blockIdx.x * layout.width;
#pragma unroll 4
    for (int slot = threadIdx.x; slot < layout.width; slot += BLOCK) {
        const u64 count = parts[slot];
        const auto add = [&](int home) { atomicAdd(counts + home, count); };
        if (count && slot < layout.fine + layout.bins) layout.move(slot, shift, add);
        else if (count) add(slot);
    }
}
