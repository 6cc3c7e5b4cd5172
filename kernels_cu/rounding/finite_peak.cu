// `peak` starts at zero, and ends as the largest finite magnitude of x or of its rotation, in float64.
// Also defined by the caller: IN, and the flag ROTATED.
#include "common/collectives.cuh"
#include "rounding/elements.cuh"
#include "rounding/hadamard.cuh"
#include "rounding/lines.cuh"

typedef Either<ROTATED || !Format<IN>::IS_FLOAT, Wide<IN>, IN> Held;

KERNEL(BLOCK) finite_peak(u64* peak, const IN* x, LINES_PARAMETERS, i64 signs) {
    __shared__ u64 scratch[BLOCK / WARP];
    const Lines lines = {LINES_ARGUMENTS};
    BitsOf<Held> own = 0;
    lines.for_each_strip<BLOCKS_STRIP>([&](i64 line, i64 column) {
        auto values = prepared<ROTATED>(lines.read<BLOCKS_STRIP>(x, line, column), (u32)signs);
        own = greater(own, clear_all_but_finite<BLOCKS_STRIP>(values.at));
    });
    const u64 largest = team_reduce<BLOCK>(to_bits(convert<f64>(from_bits<Held>(own))), Max(), scratch);
    if (threadIdx.x == 0) atomicMax(peak, largest);
}
