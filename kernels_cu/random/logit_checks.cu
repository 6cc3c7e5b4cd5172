// The one launch that a checked call on logits adds.
#include "random/logits.cuh"

// A dense array whose values must be in [low, high]. NaN is outside.
struct Bounds {
    u64 address;
    i64 kind, bytes, count;
    f64 low, high;

    DEVICE bool hold_at(i64 position) const {
        const f64 value = RowOption{{address, bytes, 0}, kind, bytes}.real(RowIndex(position, 1));
        return value >= low && value <= high;
    }
};

// As _MOST_BOUNDS in plans/logits.py.
struct AllBounds { Bounds each[10]; };

// For a whole warp.
DEVICE bool has_finite_peak(const Rank* peaks, i64 tiles) {
    Rank peak = 0;
    for (i64 tile = threadIdx.x % WARP; tile < tiles; tile += WARP) peak = greater(peak, peaks[tile]);
    return is_finite_rank(team_reduce<WARP>(peak, Max()));
}

// Raises `status` if a row's peak is not finite, in peaks[rows][tiles] or in raw_peaks unless that is null, or if one
// of the first `arrays` of `bounds` does not hold. None of those has more than `longest` values.
KERNEL(BLOCK) find_bad_row(u64* status, const Rank* peaks, const Rank* raw_peaks, i64 rows, i64 tiles,
                           const AllBounds bounds, i64 arrays, i64 longest) {
    bool is_good = true;
    for (const i64 item : thread_share(arrays * longest)) {
        const Bounds own = bounds.each[item / longest];
        if (item % longest < own.count) is_good &= own.hold_at(item % longest);
    }
    for_each_team<WARP>(rows, [&](i64 row, bool) {
        is_good &= has_finite_peak(peaks + row * tiles, tiles);
        if (raw_peaks) is_good &= has_finite_peak(raw_peaks + row * tiles, tiles);
    });
    if (!is_good) atomicMax(status, (u64)1);
}
