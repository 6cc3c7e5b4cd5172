// Puts runners in the order of finishing, and writes out[rows][draws]; race.cuh explains the race.
#include "random/race.cuh"

DEVICE i64 winner(const Runner* sorted, i64 place, i64 draws) {
    return sorted[0].time == BAD_WEIGHT || sorted[draws - 1].time == NEVER ? -1 : sorted[place].index;
}

// Rows of `width` runners, of which a block sorts `tile` in shared memory; both are powers of two. They are
// leaders[rows][width], or every category if that is null.
KERNEL(BLOCK) sort_short_rows(i64* out, const Runner* leaders, i64 rows, i64 width, i64 tile, i64 draws,
                              const IN* weights, i64 length, u64 first_row, STREAM_PARAMETERS) {
    Runner* const shared = (Runner*)dynamic_shared();
    const Stream stream(STREAM_ARGUMENTS);
    const int width_bits = bit_length(width - 1);
    const i64 first = blockIdx.x * tile;
    const int count = (int)lesser(tile, rows * width - first);
    for (int i = threadIdx.x; i < count; i += BLOCK) {
        const i64 at = first + i;
        shared[i] = leaders ? leaders[at]
                            : Row(weights, length, at >> width_bits, first_row).runner(stream, at & (width - 1));
    }
    sort_shared(shared, count, (int)width);
    for (int i = threadIdx.x; i < count; i += BLOCK) {
        const i64 at = first + i, place = at & (width - 1);
        if (place < draws) out[(at >> width_bits) * draws + place] = winner(shared + i - place, place, draws);
    }
}

// Longer rows take a merge sort. Of each row of runners[rows][width], the first counts[row] take part, or all if
// `counts` is null. The host does not know the counts, so it launches every pass that `width` could need, and a
// row sits out those that it does not. `blocks` blocks share a row's tiles.
struct Entrants {
    i64 row, count, first_tile;

    DEVICE Entrants(const u64* counts, i64 width, i64 blocks)
        : row(blockIdx.x / (u32)blocks), count(counts ? (i64)counts[row] : width),
          first_tile(blockIdx.x % (u32)blocks) {}
};

// Sorts each `tile` in place. Runners that were listed with `counts` have only an index, and are timed here.
KERNEL(BLOCK) sort_tiles(Runner* runners, const u64* counts, i64 width, i64 blocks, i64 tile, const IN* weights,
                         i64 length, u64 first_row, STREAM_PARAMETERS) {
    Runner* const shared = (Runner*)dynamic_shared();
    const Stream stream(STREAM_ARGUMENTS);
    const Entrants entrants(counts, width, blocks);
    const Row row(weights, length, entrants.row, first_row);
    for (i64 first = entrants.first_tile * tile; first < entrants.count; first += blocks * tile) {
        Runner* const own = runners + entrants.row * width + first;
        const int count = (int)lesser(tile, entrants.count - first), padded = 1 << bit_length(count - 1);
        for (int i = threadIdx.x; i < padded; i += BLOCK)
            shared[i] = i >= count ? Runner{NEVER, length} : counts ? row.runner(stream, own[i].index) : own[i];
        sort_shared(shared, padded, padded);
        for (int i = threadIdx.x; i < count; i += BLOCK) own[i] = shared[i];
    }
}

// How many of the first `place` runners of a merge come from `a` (the merge path of Odeh and others, 2012).
template <class Index> DEVICE Index taken_from_first(const Runner* a, Index a_count, const Runner* b, Index b_count,
                                                     Index place) {
    Index low = greater<Index>(place - b_count, 0), high = lesser(place, a_count);
    while (low < high) {
        const Index middle = (low + high) / 2;
        if (is_ahead(b[place - 1 - middle], a[middle])) high = middle;
        else low = middle + 1;
    }
    return low;
}

// Merges pairs of sorted stretches of `sorted` runners, a multiple of `tile`. Only the first `draws` of a stretch can
// win, so no more are read or written. A block stages the sources of one tile of the result in shared memory.
KERNEL(BLOCK) merge_pairs(Runner* to, const Runner* from, const u64* counts, i64 width, i64 blocks, i64 tile,
                          i64 sorted, i64 draws) {
    Runner* const shared = (Runner*)dynamic_shared();
    const Entrants entrants(counts, width, blocks);
    if (entrants.count <= sorted) return;
    to += entrants.row * width;
    from += entrants.row * width;
    for (i64 first = entrants.first_tile * tile; first < entrants.count; first += blocks * tile) {
        const i64 place = first & (2 * sorted - 1), pair = first - place, most = lesser(sorted, draws);
        if (place >= draws) continue;
        const Runner *const a = from + pair, *const b = a + sorted;
        const i64 a_count = lesser(entrants.count - pair, most);
        const i64 b_count = lesser(greater<i64>(entrants.count - pair - sorted, 0), most);
        const int count = (int)lesser(tile, lesser(a_count + b_count, draws) - place);
        const i64 a_first = taken_from_first(a, a_count, b, b_count, place), b_first = place - a_first;
        const int from_a = (int)(taken_from_first(a, a_count, b, b_count, place + count) - a_first);
        for (int i = threadIdx.x; i < count; i += BLOCK)
            shared[i] = i < from_a ? a[a_first + i] : b[b_first + i - from_a];
        __syncthreads();

        const int each = (count + BLOCK - 1) / BLOCK, begin = lesser((int)threadIdx.x * each, count);
        int left = taken_from_first(shared, from_a, shared + from_a, count - from_a, begin);
        int right = from_a + begin - left;
        for (int i = begin; i < lesser(begin + each, count); ++i) {
            const bool takes_right = right < count && (left == from_a || is_ahead(shared[right], shared[left]));
            to[first + i] = shared[left + (right - left) * takes_right];
            right += takes_right;
            left += !takes_right;
        }
        __syncthreads();
    }
}

// A row ends in `even` or `odd`, by the number of merges that it took.
KERNEL(BLOCK) write_winners(i64* out, const Runner* even, const Runner* odd, const u64* counts, i64 width,
                            i64 blocks, i64 tile, i64 draws) {
    const Entrants entrants(counts, width, blocks);
    const int merges = bit_length((u64)greater<i64>(entrants.count - 1, 0) / tile);
    const Runner* const sorted = (merges % 2 ? odd : even) + entrants.row * width;
    for (i64 first = entrants.first_tile * tile; first < draws; first += blocks * tile)
        for (i64 place = first + threadIdx.x; place < lesser(first + tile, draws); place += BLOCK)
            out[entrants.row * draws + place] = entrants.count < draws ? -1 : winner(sorted, place, draws);
}
