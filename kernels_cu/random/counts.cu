// Element-wise counts: out[count] from the law LAW. Also defined by the caller: ORIGIN, and the operands TRIALS and
// CHANCE, which are n and p, or unused and the mean.
#include "random/counts.cuh"

constexpr int RUN = COUNTS_RUN;

KERNEL(BLOCK, COUNTS_LEAST_BLOCKS) sample_counts(i64* out, i64 count, ORIGIN origin, TRIALS trials, CHANCE chances,
                                                 STREAM_PARAMETERS) {
    const Stream stream(STREAM_ARGUMENTS);
    for_each_run<RUN>(origin, count, [&](u64 run, i64 start, auto end) {
        const ParameterRun<RUN> given = {read<i64, RUN>(trials, start, end), read<f64, RUN>(chances, start, end)};
        const auto words = [&] { return stream.several<u32, 4 * RUN>(run * RUN, 0); };
        store(out, start, end, draw_counts<LAW>(stream, words, given, [&](int i) { return run * RUN + i; }));
    }, out, trials, chances);
}
