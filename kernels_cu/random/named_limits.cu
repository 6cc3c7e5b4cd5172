// Finds parameters that one of the generator's laws refuses, as backends/limits.py describes them. Defined by the
// caller: OPERAND_A to OPERAND_C.
#include "common/access.cuh"

constexpr int RUN = 4 * GROUPS;

struct Limits {
    struct { f64 low, high; } of[3];
    i64 lets_nan, relation;
};

// In the order of RELATIONS in backends/limits.py.
DEVICE bool breaks(i64 relation, f64 a, f64 b, f64 c) {
    const f64 largest = largest_value<f64>();
    if (relation == 1) return (a > b) | !(b - a <= largest);
    if (relation == 2) return (a > b) | (b > c) | (a == c) | (c - a > largest);
    if (relation == 3) return c > a + b;
    return (relation == 4) && (1.0 - b) * (a + square_root(a) * 10.0) > b * 9e18;
}

// `status` starts at 0 and ends as count minus the first bad position.
KERNEL(BLOCK) find_refused(u64* status, i64 count, OPERAND_A a, OPERAND_B b, OPERAND_C c, Limits limits) {
    const auto is_outside = [&](int k, f64 x) {
        return (x < limits.of[k].low) | (x > limits.of[k].high) | (is_nan(x) & !limits.lets_nan);
    };
    i64 bad = count;
    for (const i64 run : thread_share(ceil_div(count, RUN))) {
        const i64 start = run * RUN;
        const auto x = read<f64, RUN>(a, start, count), y = read<f64, RUN>(b, start, count);
        const auto z = read<f64, RUN>(c, start, count);
        int first = RUN;
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
            const bool is_outside_any = is_outside(0, x[i]) | is_outside(1, y[i]) | is_outside(2, z[i]);
            first = lesser(first, is_outside_any | breaks(limits.relation, x[i], y[i], z[i]) ? i : RUN);
        }
        if (first < RUN) bad = lesser(bad, start + first);
    }
    if (bad < count) atomicMax(status, (u64)(count - bad));
}
