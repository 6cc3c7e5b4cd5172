// Adds packed[n][2] (hessian, gradient) codes to sums[features][bins][2] by binned[n][features], over rows[count],
// or over all rows unless CHOSEN. Defined by the caller: CHOSEN, INDEX, WORD, and TILE, the features of a block.
//
// A block sums in shared memory, with the gradient in the high half of a WORD and the hessian in the low half.
#include "common/access.cuh"

typedef WORD Word;
// An item is SPAN features of one row.
constexpr int SPAN = FEATURE_SPAN < TILE ? FEATURE_SPAN : TILE, SPANS = TILE / SPAN;
constexpr int HALF = 4 * sizeof(Word), IN_FLIGHT = FEATURE_ITEMS_IN_FLIGHT;
// Features go along the banks, so lanes that hold different features never conflict.
typedef Word Table[256][TILE];

// Adds `both` to the bin of each of an item's features, and returns the greatest bin.
template <int N> DEVICE u32 add_item(Table& table, const Run<u8, N>& bins, int column, u32, Word both) {
    u8 greatest = 0;
    for (int j = 0; j < N; ++j) greatest = greater(greatest, bins[j]);
    UNROLL_SCATTER
    for (int j = 0; j < N; ++j) atomicAdd_block(&table[bins[j]][column + j], both);
    return greatest;
}

// The same where a warp holds several rows. Neighbouring rows take their features in different orders.
DEVICE u32 add_item(Table& table, const Run<u8, 4>& bins, int column, u32 row, Word both) {
    u32 four, greatest = 0;
    memcpy(&four, &bins, 4);
#pragma unroll
    for (int j = 0; j < 4; ++j) {
        const u32 feature = (j + row) % 4, bin = four >> 8 * feature & 0xff;
        greatest = greater(greatest, bin);
        atomicAdd_block(&table[bin][column + feature], both);
    }
    return greatest;
}

// Neighbouring lanes take the two halves of a few neighbouring bins, which lie together in `sums`, and then other
// features, which lie in other banks.
DEVICE void write_out(u64* sums, const Table& table, int width, int bins) {
    constexpr int TOGETHER = FEATURE_BINS_WRITTEN_TOGETHER;
    for (u32 i = threadIdx.x; i < 2 * 256 * TILE; i += WIDE_BLOCK) {
        const int half = i % 2, feature = i / 2 / TOGETHER % TILE;
        const int bin = i / 2 / TOGETHER / TILE * TOGETHER + i / 2 % TOGETHER;
        const Word both = table[bin][feature];
        const u64 amount = half ? (u64)(i64)((SignedBits<Word>)both >> HALF) : (u64)(both << HALF >> HALF);
        if (amount && bin < bins && feature < width) atomicAdd(sums + (feature * bins + bin) * 2 + half, amount);
    }
}

// `block_rows` are few enough that neither half overflows. `bad` is set if anything is out of range.
KERNEL(WIDE_BLOCK) feature_histograms(u64* sums, u64* bad, const u8* binned, const i8* packed, const INDEX* rows,
                                      i64 count, i64 n, i64 features, i64 bins, i64 levels, i64 block_rows) {
    __shared__ Table table;
    for (int i = threadIdx.x; i < 256 * TILE; i += WIDE_BLOCK) table[i / TILE][i % TILE] = 0;
    __syncthreads();

    const u32 tiles = (u32)ceil_div(features, TILE);
    const i64 first_feature = blockIdx.x % tiles * TILE, first_row = blockIdx.x / tiles * block_rows;
    const int width = (int)lesser<i64>(features - first_feature, TILE);
    const int items = (int)lesser(block_rows, count - first_row) * SPANS;
    const bool wide = (width == TILE || features % SPAN == 0) && is_aligned<SPAN>(binned, 0) &&
                      is_aligned<SPAN>(binned, features);
    bool refused = false;
    for (int first = threadIdx.x; first < items; first += IN_FLIGHT * WIDE_BLOCK) {
        // An item past the end, or with a bad row or code, adds zero, which needs no branch.
        Run<u8, SPAN> item_bins[IN_FLIGHT] = {};
        i32 hessian[IN_FLIGHT] = {}, gradient[IN_FLIGHT] = {};
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; ++k) {
            const u32 item = first + k * WIDE_BLOCK;
            const int column = item % SPANS * SPAN;
            if (item >= items || column >= width) continue;
            const u64 row = CHOSEN ? (u64)rows[first_row + item / SPANS] : first_row + item / SPANS;
            refused |= CHOSEN && row >= n;
            if (CHOSEN && row >= n) continue;
            const u8* const source = binned + row * features + first_feature;
            item_bins[k] = wide ? load<SPAN>(source, column, Whole{}) : load<SPAN>(source, column, width);
            hessian[k] = packed[2 * row];
            gradient[k] = packed[2 * row + 1];
        }
#pragma unroll
        for (int k = 0; k < IN_FLIGHT; ++k) {
            const u32 item = first + k * WIDE_BLOCK, most = (u32)levels / 2;
            // 0 <= hessian <= levels and -most <= gradient <= most, each in one unsigned comparison.
            const bool fits = (u32)hessian[k] <= (u32)levels && gradient[k] + most <= 2 * most;
            const Word both = fits ? ((Word)gradient[k] << HALF) + hessian[k] : 0;
            refused |= !fits | (add_item(table, item_bins[k], item % SPANS * SPAN, item / SPANS, both) >= (u32)bins);
        }
    }
    if (refused) atomicOr(bad, 1ull);
    __syncthreads();
    write_out(sums + first_feature * bins * 2, table, width, (int)bins);
}
