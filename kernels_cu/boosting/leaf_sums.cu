// Adds gradients[count] and hessians[count] to sums[leaves][2][SUM_WORDS] by leaf_index[count], exactly.
// Defined by the caller: GRADIENT, HESSIAN, INDEX, REAL, and SHARED (1 if a block first adds to a table of its own).
#include "common/access.cuh"
#include "boosting/exact_sum.cuh"

constexpr int RUN = 4 * GROUPS, FIRST = Reach<REAL>::FIRST, WORDS = Reach<REAL>::WORDS;
// A value is added in pieces of this many digits, each to one counter.
constexpr int PIECE_DIGITS = !SHARED ? 1 : sizeof(REAL) == 4 ? LEAF_PIECE_DIGITS_32 : LEAF_PIECE_DIGITS_64;
constexpr int PIECES = (Reach<REAL>::VALUE_DIGITS + PIECE_DIGITS - 1) / PIECE_DIGITS;
typedef Either<PIECE_DIGITS == 1, i32, i64> Counter;
typedef Either<SHARED, u32, u64> Slot;

// Spreads a sum of pieces over its digits again, so that a word grows by less than 2^16 a row.
DEVICE void add_to_words(u64* words, int word, i64 amount) {
    const int last = lesser(word + PIECE_DIGITS, DIGITS) - 1;
    for (; word < last; ++word) {
        atomicAdd(words + word, (u64)(amount & 0xffff));
        amount >>= DIGIT_BITS;
    }
    atomicAdd(words + word, (u64)amount);
}

// A block takes `block_rows` rows, few enough that no Counter overflows. `bad` is set if a value is not finite or an
// index is out of range.
KERNEL(BLOCK) accumulate_leaves(u64* sums, u64* bad, const GRADIENT* gradients, const HESSIAN* hessians,
                                const INDEX* leaf_index, i64 count, i64 leaves, i64 block_rows) {
    // table[WORDS][2][leaves]: real data reaches only a few words, which then lie together.
    Counter* const table = (Counter*)dynamic_shared();
    const int pitch = 2 * (int)leaves;
    if (SHARED) {
        for (int i = threadIdx.x; i < WORDS * pitch; i += BLOCK) table[i] = 0;
        __syncthreads();
    }
    bool refused = false;
    // `half` is 0 for gradients and 1 for hessians.
    const auto add_run = [&](const Run<REAL, RUN>& values, const Run<INDEX, RUN>& leaf, int half) {
        Run<Slot, RUN> slots;
        Run<Counter, RUN> amounts[PIECES];
        u32 any_bad = 0;
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
            // A row with a bad value or index adds zero to leaf 0, which needs no branch.
            const bool usable = ((u64)leaf[i] < (u64)leaves) & is_finite(values[i]);
            const Digits<REAL> digits(usable ? values[i] : (REAL)0);
            const Slot own = usable ? (Slot)leaf[i] : 0;
            slots[i] = SHARED ? (digits.word - FIRST) * pitch + half * (int)leaves + own
                              : (2 * own + half) * SUM_WORDS + digits.word;
#pragma unroll
            for (int p = 0; p < PIECES; ++p) amounts[p][i] = digits.piece<Counter, PIECE_DIGITS>(p);
            any_bad |= !usable;
        }
        UNROLL_SCATTER
        for (int i = 0; i < RUN; ++i)
#pragma unroll
            for (int p = 0; p < PIECES; ++p) {
                if (amounts[p][i] == 0 && (SKIP_ZERO_PIECES || !SHARED)) continue;
                if (SHARED) atomicAdd_block(table + slots[i] + p * PIECE_DIGITS * pitch, amounts[p][i]);
                else atomicAdd(sums + slots[i] + p, (u64)(i64)amounts[p][i]);
            }
        if (!any_bad) return;
        refused = true;
#pragma unroll
        for (int i = 0; i < RUN; ++i)
            if ((u64)leaf[i] < (u64)leaves && !is_finite(values[i]))
                atomicAdd(sums + (2 * (u64)leaf[i] + half) * SUM_WORDS + DIGITS, 1ull);
    };
    const i64 begin = blockIdx.x * block_rows, end = lesser(begin + block_rows, count);
    for (i64 start = begin + RUN * threadIdx.x; start < end; start += RUN * BLOCK) {
        // Past the end these read as zeros for leaf 0.
        const auto g = read<REAL, RUN>(gradients, start, end), h = read<REAL, RUN>(hessians, start, end);
        const auto leaf = load<RUN>(leaf_index, start, end);
        add_run(g, leaf, 0);
        add_run(h, leaf, 1);
    }
    if (refused) atomicOr(bad, 1ull);
    if (SHARED) {
        __syncthreads();
        // In the order of `sums`, so that the atomics coalesce.
        for (int i = threadIdx.x; i < WORDS * pitch; i += BLOCK) {
            const int sum = i / WORDS, word = i % WORDS;
            const Counter amount = table[word * pitch + sum % 2 * (int)leaves + sum / 2];
            if (amount) add_to_words(sums + (i64)sum * SUM_WORDS, FIRST + word, amount);
        }
    }
}
