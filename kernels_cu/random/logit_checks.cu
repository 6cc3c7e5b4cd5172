// The one launch that a checked call on logits adds.
#include "random/logits.cuh"

// As _MOST_BOUNDS in plans/logits.py.
constexpr int MOST_BOUNDS = 10;

// A dense array's values must be in [low, high]. NaN is outside.
struct Bounds {
    ElementType type;
    i64 count;
    f64 low, high;

    DEVICE bool hold_at(u64 address, i64 position) const {
        const f64 value = type.real(type.bits_at((const u8*)address + position * type.bytes));
        return value >= low && value <= high;
    }
};

// What is the same in every call, and so is packed only once. None of the `arrays` has more than `longest` values.
struct Checks {
    i64 rows, tiles, arrays, longest, places;
    Bounds bounds[MOST_BOUNDS];
};

// peaks[rows][tiles], and raw_peaks unless it is null. With more than one place, drafts[rows / places][places - 1].
struct Checked {
    const Rank *peaks, *raw_peaks;
    RowOption drafts;
    u64 addresses[MOST_BOUNDS];
};

// For a whole warp.
DEVICE bool has_finite_peak(const Rank* peaks, i64 tiles) {
    Rank peak = 0;
    for (i64 tile = threadIdx.x % WARP; tile < tiles; tile += WARP) peak = greater(peak, peaks[tile]);
    return is_finite_rank(team_reduce<WARP>(peak, Max()));
}

// Raises `status` if a row's peak is not finite, a draft follows the padding, or an array is not within its bounds.
KERNEL(BLOCK) find_bad_row(u64* status, const Checks checks, const Checked checked) {
    bool is_good = true;
    for (const i64 item : thread_share(checks.arrays * checks.longest)) {
        const i64 array = item / checks.longest, position = item % checks.longest;
        const Bounds bounds = checks.bounds[array];
        u64 address = 0;
        with_index<MOST_BOUNDS>((int)array, [&](int i) { address = checked.addresses[i]; });
        if (position < bounds.count) is_good &= bounds.hold_at(address, position);
    }
    for_each_team<WARP>(checks.rows, [&](i64 row, bool) {
        const RowIndex index(row, checks.places);
        if (is_past_drafts(checked.drafts, index))
            is_good &= index.place == checks.places - 1 || checked.drafts.integer(index) == NO_DRAFT;
        else
            is_good &= has_finite_peak(checked.peaks + row * checks.tiles, checks.tiles);
        if (checked.raw_peaks) is_good &= has_finite_peak(checked.raw_peaks + row * checks.tiles, checks.tiles);
    });
    if (!is_good) atomicMax(status, (u64)1);
}
