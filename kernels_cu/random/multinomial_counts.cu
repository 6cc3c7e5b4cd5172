// out[rows][length], which shares n[rows] among the categories of weights[weight_rows][length], whose rows repeat.
// Defined by the caller: IN, and the operand TRIALS.
//
// The categories are the leaves of a binary tree. A node's count is split between its halves by one binomial draw, so a
// level is parallel, where the usual chain of draws is not. Node j of a level has the categories from j 2^level on, and
// its count waits in the place of the first. The tree, and the order of its sums, FIXES BITS.
#include "random/counts.cuh"

constexpr int RUN = COUNTS_RUN;

// A weight is NaN if it is bad. A sum too large for float64 is held as its negative, times 2^-64.
struct Halves {
    f64 left, right;
    bool shrunk;

    DEVICE Halves(f64 a, f64 b) : shrunk((a < 0.0) | (b < 0.0) | (a + b > largest_value<f64>())) {
        left = a < 0.0 ? -a : shrunk ? a * 0x1p-64 : a;
        right = b < 0.0 ? -b : shrunk ? b * 0x1p-64 : b;
    }

    DEVICE f64 sum() const { return shrunk ? -(left + right) : left + right; }
};

// The level below some nodes: sums[weight_rows][width], or the weights themselves if that is null.
struct Level {
    const f64* sums;
    const IN* weights;
    i64 width;

    DEVICE f64 at(i64 row, i64 node) const {
        if (node >= width) return 0.0;
        if (sums) return sums[row * width + node];
        const f64 weight = convert<f64>(weights[row * width + node]);
        return is_weight(weight) ? weight : quiet_nan<f64>();
    }

    DEVICE Halves halves(i64 row, i64 parent) const { return Halves(at(row, 2 * parent), at(row, 2 * parent + 1)); }
};

// parents[weight_rows][ceil(width / 2)].
KERNEL(BLOCK) sum_pairs(f64* parents, const f64* sums, const IN* weights, i64 width, i64 weight_rows) {
    const Level below = {sums, weights, width};
    const i64 nodes = ceil_div(width, 2);
    for (const i64 i : thread_share(weight_rows * nodes)) parents[i] = below.halves(i / nodes, i % nodes).sum();
}

// Splits the nodes of `level`, from 1 up. A bad row is found at the root, whose -1 then reaches every leaf.
KERNEL(BLOCK, SPLIT_COUNTS_LEAST_BLOCKS) split_counts(i64* out, const f64* sums, const IN* weights, i64 width,
                                                      i64 weight_rows, TRIALS trials, i64 rows, i64 length, i64 level,
                                                      u64 first_row, STREAM_PARAMETERS) {
    const Stream stream(STREAM_ARGUMENTS);
    const Level below = {sums, weights, width};
    const i64 nodes = ceil_div(width, 2), half = (i64)1 << (level - 1);
    for (const i64 run : thread_share(ceil_div(rows * nodes, RUN))) {
        // Each node draws the count of its lighter half, whose probability keeps its digits, from the stream's
        // position for the first category of its right half.
        Run<i64, RUN> n, place;
        Run<u64, RUN> positions;
        Run<f64, RUN> chance;
        Run<bool, RUN> left_is_lighter, has_right;
        i64 row = run * RUN / nodes, node = run * RUN % nodes, weight_row = row % weight_rows;
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
            const Halves halves = below.halves(weight_row, node);
            const f64 total = halves.left + halves.right;
            place[i] = row * length + 2 * half * node;
            positions[i] = first_row * length + place[i] + half;
            n[i] = row >= rows ? 0 : nodes > 1 ? out[place[i]] : total > 0.0 ? scalar<i64>(trials, row) : BAD_COUNT;
            chance[i] = total > 0.0 ? lesser(halves.left, halves.right) / total : 0.0;
            left_is_lighter[i] = halves.left < halves.right;
            has_right[i] = 2 * node + 1 < width;
            if (++node == nodes) {
                node = 0;
                ++row;
                weight_row = weight_row + 1 == weight_rows ? 0 : weight_row + 1;
            }
        }
        const auto position = [&](int i) { return positions[i]; };
        const auto words = [&] { return words_at(stream, positions, 0); };
        const auto lighter = draw_counts<Binomial, RUN>(stream, words, {n, chance}, position);
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
            if (run * RUN + i >= rows * nodes) continue;
            const i64 heavier = lighter[i] < 0 ? BAD_COUNT : n[i] - lighter[i];
            out[place[i]] = left_is_lighter[i] ? lighter[i] : heavier;
            if (has_right[i]) out[place[i] + half] = left_is_lighter[i] ? heavier : lighter[i];
        }
    }
}
