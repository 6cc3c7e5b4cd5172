// Element-wise sampling: out[count] from the law LAW with the operands FIRST and SECOND.
// Also defined by the caller: OUT, REAL.
#include "laws.cuh"

typedef LAW<OUT, REAL> Law;
typedef Law::Parameter Parameter;

KERNEL(BLOCK) sample(OUT* out, i64 count, u64 origin, FIRST first, SECOND second, STREAM_PARAMETERS) {
    const Stream stream(STREAM_ARGUMENTS);
    for_each_run<4>(origin, count, [&](u64 group, i64 start) {
        const auto a = read<Parameter, 4>(first, start, count), b = read<Parameter, 4>(second, start, count);
        store(out, start, count, Law::draw(stream, group, a, b));
    });
}

// `status` starts at 0 and ends as count minus the first bad position.
KERNEL(BLOCK) find_invalid(u64* status, i64 count, FIRST first, SECOND second) {
    i64 bad = count;
    for_each_run<4>(0, count, [&](u64, i64 start) {
        const auto a = read<Parameter, 4>(first, start, count), b = read<Parameter, 4>(second, start, count);
#pragma unroll
        for (int i = 0; i < 4; ++i)
            if (!Law::valid(a[i], b[i])) bad = lesser(bad, start + i);
    });
    if (bad < count) atomicMax(status, (u64)(count - bad));
}
