// Finds parameters under which a law's draws do not fit float32. Defined by the caller: EXTENT (a function below),
// OPERANDS (a declaration for each of its parameters) and NAMES (their names). backends/numpy/float32_fit.py must
// refuse exactly the same ones.
#include "common/access.cuh"

constexpr int RUN = 4;

// Draws are of about `size`, differ by about `spread`, and seldom pass `reach`.
struct Extent { f64 size, spread, reach; };

DEVICE f64 binade(f64 x) { return (f64)((i64)(magnitude_bits(x) >> 52) - 1023); }

DEVICE Extent Normal(f64 loc, f64 scale) { return {absolute(loc), scale, absolute(loc) + 7 * scale}; }

DEVICE Extent Uniform(f64 low, f64 high) {
    const f64 size = greater(absolute(low), absolute(high));
    return {size, high - low, size};
}

DEVICE Extent TruncatedNormal(f64 lower, f64 upper, f64 loc, f64 scale) {
    const f64 mode = lesser(greater(lower, 0.0), upper);
    const f64 width = lesser(upper - lower, 1 / greater(absolute(mode), 1.0));
    const f64 least = loc + greater(lower, mode - 7) * scale, most = loc + lesser(upper, mode + 7) * scale;
    return {absolute(loc + mode * scale), width * scale, greater(absolute(least), absolute(most))};
}

// A draw is raised to 2**-126, which is the last place of 2**-103.
DEVICE Extent Gamma(f64 shape, f64 scale) {
    if (shape == 0 || scale == 0) return {0, 0, 0};
    shape = greater(shape, 1.0);
    return {greater(shape * scale, 0x1p-103), square_root(shape) * scale, (2 * shape + 32) * scale};
}

DEVICE Extent LogGamma(f64 shape, f64 scale) {
    if (shape == 0 || scale == 0) return {0, 0, 0};
    return {absolute(binade(shape) + binade(scale)) * 0.6875, 1 / square_root(shape), 32 / shape};
}

// With a parameter below 1 the mass lies at the ends, where rounding to them is right.
DEVICE Extent Beta(f64 a, f64 b) {
    if (lesser(a, b) < 1) return {0, 0, 0};
    const f64 mean = 1 / (1 + b / a);
    return {mean, square_root(1 / a + 1 / b) * mean / (1 + a / b), 1};
}

// A number that is 0, infinite or in float32's normal range, which starts at 64 last places of 2**-109.
DEVICE Extent Number(f64 x) { return {0x1p-109, absolute(x), is_finite(x) ? absolute(x) : 0}; }

DEVICE bool is_unfit(Extent extent) {
    const f64 power = from_bits<f64>(to_bits(greater(extent.size, 0x1p-126)) >> 52 << 52);
    const f64 spread = extent.spread > 0 ? extent.spread : extent.reach;
    return extent.reach > largest_value<f32>() || (spread > 0 && spread < power * 0x1p-17);
}

template <class... Runs> DEVICE int first_unfit(const Runs&... runs) {
    int first = RUN;
    for (int i = 0; i < RUN; ++i) first = lesser(first, is_unfit(EXTENT(runs[i]...)) ? i : RUN);
    return first;
}

template <class Count, class... Operands> DEVICE int first_unfit_at(i64 start, Count end, Operands... operands) {
    return first_unfit(read<f64, RUN>(operands, start, end)...);
}

// `status` starts at 0 and ends as count minus the first bad position.
KERNEL(BLOCK) find_unfit(u64* status, i64 count, OPERANDS) {
    i64 bad = count;
    for_each_run<RUN>(0, count, [&](u64, i64 start, auto end) {
        const int first = first_unfit_at(start, end, NAMES);
        if (first < RUN) bad = lesser(bad, start + first);
    }, NAMES);
    if (bad < count) atomicMax(status, (u64)(count - bad));
}
