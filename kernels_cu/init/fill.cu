// Fills of out[count] that need no randomness. Defined by the caller: OUT, ORIGIN.
#include "common/access.cuh"

constexpr int RUN = FILL_RUN_BYTES / sizeof(OUT);

// `pattern` holds the bits of one element.
KERNEL(BLOCK) fill(OUT* out, i64 count, u64 pattern) {
    Run<OUT, RUN> run;
#pragma unroll
    for (int i = 0; i < RUN; ++i) memcpy(&run[i], &pattern, sizeof(OUT));
    // Runs are aligned to the address, so that only the two ends of a view move by elements.
    for_each_run<RUN>((u64)out / sizeof(OUT), count, [&](u64, i64 start, auto end) {
        store(out, start, end, run);
    }, out);
}

// Repeats the first `period` values, a multiple of RUN, through the rest. They stay in the cache.
KERNEL(BLOCK) repeat(OUT* out, i64 count, i64 period) {
    OUT* const rest = out + period;
    for_each_run<RUN>(0, count - period, [&](u64 run, i64 start, auto end) {
        store(rest, start, end, load<RUN>(out, run % (u64)(period / RUN) * RUN, period));
    }, rest);
}

// FIXES BITS: the order of these operations.
DEVICE f64 tent(u64 x, u64 width) {
    return 1.0 - absolute((f64)x - (f64)(width - 1) * 0.5) / (f64)((width + 1) / 2);
}

// The last two axes of the whole are `height` and `width`.
KERNEL(BLOCK) bilinear(OUT* out, i64 count, ORIGIN origin, u64 height, u64 width) {
    for_each_run<RUN>(origin, count, [&](u64 run, i64 start, auto end) {
        u64 y = run * RUN / width % height, x = run * RUN % width;
        Run<OUT, RUN> values;
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
            values[i] = convert<OUT>(tent(y, height) * tent(x, width));
            if (++x == width) {
                x = 0;
                y = y + 1 == height ? 0 : y + 1;
            }
        }
        store(out, start, end, values);
    }, out);
}
