// Fills that need no randomness. Defined by the caller: OUT.
#include "access.cuh"

constexpr int RUN = 16 / sizeof(OUT);

// `pattern` holds the bits of one element.
KERNEL(BLOCK) fill(OUT* out, i64 count, u64 pattern) {
    Run<OUT, RUN> run;
#pragma unroll
    for (int i = 0; i < RUN; ++i) memcpy(&run[i], &pattern, sizeof(OUT));
    // Runs are aligned to the address, so that only the two ends of a view move by elements.
    for_each_run<RUN>((u64)out / sizeof(OUT), count, [&](u64, i64 start) { store(out, start, count, run); });
}

DEVICE f64 tent(u64 x, u64 width) {
    return 1.0 - absolute((f64)x - (f64)(width - 1) * 0.5) / (f64)((width + 1) / 2);
}

KERNEL(BLOCK) bilinear(OUT* out, i64 count, u64 origin, u64 height, u64 width) {
    for (i64 i = grid_rank(); i < count; i += grid_size()) {
        const u64 position = origin + i;
        out[i] = convert<OUT>(tent(position / width % height, height) * tent(position % width, width));
    }
}
