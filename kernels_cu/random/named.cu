// The generator's own element-wise laws: out[count] from law number `chosen` of the list LAWS. Laws share a kernel so
// that they share its compilation. Also defined by the caller: OUT, OPERAND_A to OPERAND_C, and ONE_LAW (1 if all
// three are numbers).
#include "random/named_counts.cuh"
#include "random/named_floats.cuh"

typedef Either<Format<OUT>::IS_FLOAT, f64, i64> Drawn;

template <class Law, class... Others>
DEVICE Run<Drawn, RUN> draw_chosen(i64 chosen, const Stream& stream, u64 group, const GivenRun<RUN>& given) {
    if constexpr (sizeof...(Others) > 0)
        if (chosen > 0) return draw_chosen<Others...>(chosen - 1, stream, group, given);
    return Law::draw(stream, group, given);
}

template <class Out> DEVICE Out finished(Drawn drawn, Given given) {
    if constexpr (!Format<Out>::IS_FLOAT) return drawn;
    else return is_nan(drawn) | is_nan(given.a) | is_nan(given.b) | is_nan(given.c) ? quiet_nan<Out>()
                                                                                    : convert<Out>(drawn);
}

// These laws are bound by arithmetic, so whole runs get no second copy of the loop, which would compile twice as long.
KERNEL(BLOCK, FLOAT64_LAW_LEAST_BLOCKS) sample_named(OUT* out, i64 count, i64 chosen, OPERAND_A a, OPERAND_B b,
                                                     OPERAND_C c, STREAM_PARAMETERS) {
    const Stream stream(STREAM_ARGUMENTS);
#pragma unroll 1
    for (const i64 run : thread_share(ceil_div(count, RUN))) {
        const i64 start = run * RUN;
        const GivenRun<RUN> given = {read<f64, RUN>(a, start, count), read<f64, RUN>(b, start, count),
                                     read<f64, RUN>(c, start, count)};
        const auto drawn = draw_chosen<LAWS>(chosen, stream, run * GROUPS, given);
        store(out, start, count, run_of([&](int i) { return finished<OUT>(drawn[i], given[i]); }));
    }
}
