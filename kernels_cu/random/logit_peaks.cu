// The first launch on any logits, and the only one that must read them all.
#include "random/logits.cuh"

// A tile's highest rank, for a whole warp.
DEVICE Rank peak_of(const Reals& logits) { return team_reduce<WARP>(highest_rank(logits), Max()); }

// peaks[rows][tiles]: the highest rank in each tile. A row with a bad penalty ranks as if it held a NaN. Unless it is
// null, raw_peaks has those of the logits as given. `parts` warps share a row.
KERNEL(BLOCK) logit_peaks(Rank* peaks, Rank* raw_peaks, const IN* data, Layout layout, i64 rows, i64 parts) {
    for_each_team<WARP>(rows * parts, [&](i64 item, bool active) {
        if (!active) return;
        const LogitRow row({layout, data}, RowIndex(item / parts, layout.places));
        const bool writes = threadIdx.x % WARP == 0;
#pragma unroll 1
        for (const i64 tile : Share(row.tiles, item % parts, parts)) {
            const i64 at = row.index.row * row.tiles + tile;
            Reals logits = row.given(lane_start(tile));
            if (ADJUSTED && raw_peaks)
                if (const Rank peak = peak_of(logits); writes) raw_peaks[at] = peak;
            row.adjust(logits, lane_start(tile));
            if (const Rank peak = peak_of(logits); writes) peaks[at] = row.has_valid_penalties ? peak : INF_RANK;
        }
    });
}
