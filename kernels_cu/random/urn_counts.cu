// out[rows][length], which shares `sample` balls, drawn without replacement, among `length` colours. totals[length + 1]
// has the balls before each colour.
//
// As in multinomial_counts.cu, the colours are the leaves of a binary tree, and a node's count waits in the place of
// its first. One hypergeometric draw splits it, from the position of its right half's first colour. That FIXES BITS.
#define ONE_LAW 0
#include "random/named_counts.cuh"

// Splits the nodes whose halves have `half` colours.
KERNEL(BLOCK, URN_LEAST_BLOCKS) split_urn(i64* out, const i64* totals, i64 sample, i64 rows, i64 length, i64 half,
                                          STREAM_PARAMETERS) {
    const Stream stream(STREAM_ARGUMENTS);
    // Only the nodes that have a right half.
    const i64 nodes = ceil_div(length - half, 2 * half), count = rows * nodes;
#pragma unroll 1
    for (const i64 run : thread_share(ceil_div(count, RUN))) {
        GivenRun<RUN> given;
        Run<i64, RUN> place;
        i64 row = run * RUN / nodes, node = run * RUN % nodes;
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
            const i64 first = 2 * half * node, middle = totals[first + half];
            place[i] = row * length + first;
            const i64 drawn = row >= rows ? 0 : 2 * half < length ? out[place[i]] : sample;
            given.set(i, {(f64)(middle - totals[first]), (f64)(totals[lesser(first + 2 * half, length)] - middle),
                          (f64)drawn});
            if (++node == nodes) {
                node = 0;
                ++row;
            }
        }
        const auto left = draw_by_rejection<Hypergeometric>(stream, given, [&](int i) { return place[i] + half; });
#pragma unroll
        for (int i = 0; i < RUN; ++i)
            if (run * RUN + i < count) out[place[i]] = left[i], out[place[i] + half] = (i64)given.c[i] - left[i];
    }
}
