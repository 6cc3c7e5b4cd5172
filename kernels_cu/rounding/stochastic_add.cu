// out[count] = beta * x[count] + alpha * update, rounded stochastically. stochastic_add.cuh has the arithmetic.
// Defined by the caller: OUT, ORIGIN, and the operands UPDATE, ALPHA and BETA.
#include "rounding/stochastic_add.cuh"

KERNEL(BLOCK, STOCHASTIC_ADD_LEAST_BLOCKS) stochastic_add(OUT* out, const OUT* x, UPDATE update, ALPHA alpha, BETA beta,
                                                          i64 count, ORIGIN origin, STREAM_PARAMETERS) {
    const Stream stream(STREAM_ARGUMENTS);
    const Factors factors(scalar<f64>(alpha), scalar<f64>(beta));
    for_each_run<RUN>(origin, count, [&](u64 run, i64 start, auto end) {
        const auto values = load<RUN>(x, start, end);
        const auto steps = read<Update, RUN>(update, start, end);
        store(out, start, end, add_run(values, steps, factors, Noise<RUN>(stream, run * RUN)));
    }, out, x, update);
}
