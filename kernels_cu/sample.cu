// Element-wise sampling: out[count] from the law LAW with the operands FIRST and SECOND.
// Also defined by the caller: OUT, REAL, ORIGIN.
#include "laws.cuh"

typedef LAW<OUT, REAL> Law;
typedef Law::Parameter Parameter;

template <class T> constexpr bool IS_NUMBER = Same<T, f64>::VALUE || Same<T, i64>::VALUE;
constexpr bool ONE_LAW = IS_NUMBER<FIRST> && IS_NUMBER<SECOND>;

template <class Count> DEVICE Run<Law, 4> laws_at(FIRST first, SECOND second, i64 start, Count end) {
    const auto a = read<Parameter, 4>(first, start, end), b = read<Parameter, 4>(second, start, end);
    return {{Law(a[0], b[0]), Law(a[1], b[1]), Law(a[2], b[2]), Law(a[3], b[3])}};
}

KERNEL(BLOCK) sample(OUT* out, i64 count, ORIGIN origin, FIRST first, SECOND second, STREAM_PARAMETERS) {
    const Stream stream(STREAM_ARGUMENTS);
    // The compiler does not take inline PTX out of a loop by itself.
    const Law one = ONE_LAW ? laws_at(first, second, 0, count)[0] : Law((Parameter)0, (Parameter)0);
    for_each_run<4>(origin, count, [&](u64 group, i64 start, auto end) {
        const auto laws = ONE_LAW ? Run<Law, 4>{{one, one, one, one}} : laws_at(first, second, start, end);
        store(out, start, end, Law::draw(stream, group, laws));
    }, out, first, second);
}

// `status` starts at 0 and ends as count minus the first bad position.
KERNEL(BLOCK) find_invalid(u64* status, i64 count, FIRST first, SECOND second) {
    i64 bad = count;
    for_each_run<4>(0, count, [&](u64, i64 start, auto end) {
        const auto laws = laws_at(first, second, start, end);
#pragma unroll
        for (int i = 0; i < 4; ++i)
            if (!laws[i].valid) bad = lesser(bad, start + i);
    }, first, second);
    if (bad < count) atomicMax(status, (u64)(count - bad));
}
