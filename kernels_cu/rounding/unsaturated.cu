// out[count] = 1, and 0 where quantizing x[count] saturates or x is NaN.
// Defined by the caller: IN, CODE, and the operands SCALE and ZERO.
#include "rounding/linear.cuh"

constexpr int RUN = ROUNDING_RUN;
typedef Wide<IN> Real;

template <class Code> DEVICE bool fits(Real steps, i32 zero, i32 low, i32 high) {
    if constexpr (Format<Code>::IS_FLOAT) {
        return absolute(steps) <= (Real)largest_value<Code>();
    } else {
        // The addition rounds to a whole number, where that matters: no code is near the rounder in size.
        const Real rounder = (Real)1.5 * power_of_two<Real>(Format<Real>::MANTISSA), whole = steps + rounder - rounder;
        return (whole >= (Real)(low - zero)) & (whole <= (Real)(high - zero));
    }
}

KERNEL(BLOCK) unsaturated(u8* out, const IN* x, SCALE scale, ZERO zero, i64 count, i64 low, i64 high) {
    for_each_run<RUN>(0, count, [&](u64, i64 start, auto end) {
        const auto steps = steps_of<Real, RUN>(x, scale, start, end);
        const auto zeros = among_codes(parameters<i64, RUN>(zero, start, end), low, high);
        Run<u8, RUN> mask;
#pragma unroll
        for (int i = 0; i < RUN; ++i) mask[i] = fits<CODE>(steps[i], zeros[i], low, high);
        store(out, start, end, mask);
    }, out, x, scale, zero);
}
