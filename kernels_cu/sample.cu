// Element-wise sampling: out[count] from the law LAW. Also defined by the caller: OUT, REAL, ORIGIN, OPERANDS (a
// declaration for each of the law's parameters), NAMES (their names) and ONE_LAW (1 if all are numbers).
#include "laws.cuh"
#include "truncated_normal.cuh"

typedef LAW<OUT, REAL> Law;

template <class... Runs> DEVICE Run<Law, 4> laws_of(const Runs&... runs) {
    return {{Law(runs[0]...), Law(runs[1]...), Law(runs[2]...), Law(runs[3]...)}};
}

template <class Count, class... Operands> DEVICE Run<Law, 4> laws_at(i64 start, Count end, Operands... operands) {
    return laws_of(read<Law::Parameter, 4>(operands, start, end)...);
}

KERNEL(BLOCK) sample(OUT* out, i64 count, ORIGIN origin, OPERANDS, STREAM_PARAMETERS) {
    const Stream stream(STREAM_ARGUMENTS);
#if ONE_LAW
    // The compiler does not take inline PTX out of a loop by itself.
    const Law one = laws_at(0, count, NAMES)[0];
#endif
    for_each_run<4>(origin, count, [&](u64 group, i64 start, auto end) {
#if ONE_LAW
        store(out, start, end, Law::draw(stream, group, {{one, one, one, one}}));
#else
        store(out, start, end, Law::draw(stream, group, laws_at(start, end, NAMES)));
#endif
    }, out, NAMES);
}

// `status` starts at 0 and ends as count minus the first bad position.
KERNEL(BLOCK) find_invalid(u64* status, i64 count, OPERANDS) {
    i64 bad = count;
    for_each_run<4>(0, count, [&](u64, i64 start, auto end) {
        const auto laws = laws_at(start, end, NAMES);
#pragma unroll
        for (int i = 0; i < 4; ++i)
            if (!laws[i].valid) bad = lesser(bad, start + i);
    }, NAMES);
    if (bad < count) atomicMax(status, (u64)(count - bad));
}
