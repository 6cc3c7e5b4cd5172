// The first launch on any logits, and the only one that must read them all.
#include "random/logits.cuh"

// A tile's highest rank, for a whole warp. Three extremes of the bits cost less than ranking each logit.
DEVICE Rank peak_of(const Reals& logits) {
    SignedBits<Real> signed_most = -1;
    Rank least = ~(Rank)0, most = 0;
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) {
        const Rank bits = to_bits(logits[i]);
        signed_most = greater<SignedBits<Real>>(signed_most, bits);
        least = lesser(least, bits);
        most = greater(most, bits);
    }
    const bool has_negative_nan = most > to_bits(-infinity<Real>());
    const Real highest = from_bits<Real>(signed_most < 0 ? least : signed_most);
    return team_reduce<WARP>(has_negative_nan ? INF_RANK : rank_of(highest), Max());
}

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
