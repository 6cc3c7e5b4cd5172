// out[count] = x[count], rounded stochastically. Defined by the caller: IN, OUT, ORIGIN.
#include "rounding.cuh"

KERNEL(BLOCK) stochastic_round(OUT* out, const IN* x, i64 count, ORIGIN origin, i64 saturate, STREAM_PARAMETERS) {
    const Stream stream(STREAM_ARGUMENTS);
    for_each_run<8>(origin, count, [&](u64 group, i64 start, auto end) {
        const auto values = load<8>(x, start, end);
        const Noise<true> noise(stream, group);
        Run<OUT, 8> rounded;
#pragma unroll
        for (int i = 0; i < 8; ++i) rounded[i] = round_stochastically<OUT>(values[i], noise[i], saturate);
        store(out, start, end, rounded);
    }, out, x);
}
