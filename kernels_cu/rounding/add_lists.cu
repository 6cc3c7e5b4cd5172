// stochastic_add for a list of arrays with the same dtypes. A block takes a chunk of one array at a time.
// The list is an argument: there is no table to upload, a graph can capture it, and a GPU reads it as constants.
// Defined by the caller: OUT, the operands UPDATE (a pointer), ALPHA and BETA, the list's CAPACITY, and ADDS.
// With ADDS 0, out is the update itself, rounded, and x is never read.
#include "rounding/stochastic_add.cuh"

// `rows` stretches of `width` values of one array. Row r starts at position first + r * stride of the whole.
struct Entry {
    OUT* out;
    const OUT* x;
    UPDATE update;
    i64 rows, width;
    u64 first, stride;
    i64 runs_across;
    // The chunks of the list's earlier entries.
    i64 first_chunk;
    // It sets this array's noise apart from the others'.
    u64 slot;
};
static_assert(sizeof(Entry) == 10 * 8, "Python sends this as 64-bit words");

struct List { Entry entries[CAPACITY]; };

// The run at `start` of the entry's arrays, which is at `position` of the whole. `end` is as for `load`.
template <class End>
DEVICE void add_at(const Entry& entry, i64 start, End end, u64 position, const Factors& factors, const Stream& stream) {
    const auto update = read<Update, RUN>(entry.update, start, end);
    if constexpr (ADDS) {
        const auto x = load<RUN>(entry.x, start, end);
        store(entry.out, start, end, add_run(x, update, factors, Noise<RUN>(stream, position, entry.slot)));
    } else {
        store(entry.out, start, end, round_to_floats<OUT>(update, Noise<RUN>(stream, position, entry.slot), false));
    }
}

// The runs at the start of an entry that move whole, as nearly all of a model's do.
DEVICE i64 whole_runs(const Entry& entry) {
    const bool aligned = is_aligned<RUN>(entry.out, 0) & is_aligned<RUN>(entry.x, 0) & is_aligned<RUN>(entry.update, 0);
    return SEPARATE_WHOLE_RUNS && aligned & (entry.rows == 1) & (entry.first % 8 == 0) ? entry.width / RUN : 0;
}

KERNEL(BLOCK) add_lists(const List list, i64 count, i64 chunks, ALPHA alpha, BETA beta, STREAM_PARAMETERS) {
    const Stream stream(STREAM_ARGUMENTS);
    const Factors factors(scalar<f64>(alpha), scalar<f64>(beta));
    for (const i64 chunk : block_share(chunks)) {
        // The last entry that starts at or before this chunk.
        int low = 0;
        for (int high = (int)count; high - low > 1;) {
            const int middle = (low + high) / 2;
            if (list.entries[middle].first_chunk <= chunk) low = middle;
            else high = middle;
        }
        const Entry entry = list.entries[low];
        const i64 first_run = (chunk - entry.first_chunk) * LIST_CHUNK_RUNS;
        const int runs = (int)lesser<i64>(entry.rows * entry.runs_across - first_run, LIST_CHUNK_RUNS);
        const int whole = (int)lesser<i64>(greater<i64>(whole_runs(entry) - first_run, 0), runs);
#pragma unroll 1
        for (int own = threadIdx.x; own < whole; own += BLOCK) {
            const i64 start = (first_run + own) * RUN;
            add_at(entry, start, Whole{}, entry.first + start, factors, stream);
        }
#pragma unroll 1
        for (int own = whole + threadIdx.x; own < runs; own += BLOCK) {
            const i64 run = first_run + own, row = entry.rows == 1 ? 0 : run / entry.runs_across;
            // The noise comes in groups of 8 positions of the whole, so a shard's first run may start before its row.
            const u64 row_start = entry.first + row * entry.stride;
            const i64 column = (run - row * entry.runs_across) * RUN - row_start % 8, begin = row * entry.width;
            add_at(entry, begin + column, Window{begin, begin + entry.width}, row_start + column, factors, stream);
        }
    }
}
