// out[count] = beta * x[count] + alpha * update, in float64 and rounded once.
// Defined by the caller: OUT, ORIGIN, and the operands UPDATE, ALPHA and BETA.
#include "rounding.cuh"

KERNEL(BLOCK) stochastic_add(OUT* out, const OUT* x, UPDATE update, ALPHA alpha, BETA beta, i64 count,
                             ORIGIN origin, STREAM_PARAMETERS) {
    const Stream stream(STREAM_ARGUMENTS);
    const f64 a = scalar<f64>(alpha), b = scalar<f64>(beta);
    for_each_run<8>(origin, count, [&](u64 group, i64 start, auto end) {
        const auto old = read<f64, 8>(x, start, end), step = read<f64, 8>(update, start, end);
        const Noise<true> noise(stream, group);
        Run<OUT, 8> sums;
#pragma unroll
        for (int i = 0; i < 8; ++i) sums[i] = round_to_float<OUT>(b * old[i] + a * step[i], noise[i], false);
        store(out, start, end, sums);
    }, out, x, update);
}
