// out[count] = gradient[count], and 0 where mask[count] is. Unlike a product, this also stops inf and NaN.
// Defined by the caller: IN.
#include "rounding/rounding.cuh"

constexpr int RUN = ROUNDING_RUN;

KERNEL(BLOCK) straight_through(IN* out, const IN* gradient, const u8* mask, i64 count) {
    for_each_run<RUN>(0, count, [&](u64, i64 start, auto end) {
        const auto passes = load<RUN>(mask, start, end);
        auto kept = recast<BitsOf<IN>>(load<RUN>(gradient, start, end));
#pragma unroll
        for (int i = 0; i < RUN; ++i) kept[i] = passes[i] ? kept[i] : 0;
        store(out, start, end, recast<IN>(kept));
    }, out, gradient, mask);
}
