// What is done with sums[leaves][2][SUM_WORDS] once they are taken.
#include "collectives.cuh"
#include "exact_sum.cuh"

KERNEL(BLOCK) add_sums(i64* sums, const i64* other, i64 words) {
    for (i64 i = grid_rank(); i < words; i += grid_size()) sums[i] += other[i];
}

// results[3][leaves]: gradient sums, hessian sums and outputs. Two threads to a leaf, one for each sum.
KERNEL(BLOCK) finish_leaves(f64* results, const i64* sums, i64 leaves, f64 l1, f64 l2, f64 max_delta_step) {
    for_each_team<2>(leaves, [&](i64 leaf, bool active) {
        const int half = threadIdx.x % 2;
        const f64 sum = round_sum(sums + (2 * leaf + half) * SUM_WORDS), curvature = team_last<2>(sum) + l2;
        if (active) results[half * leaves + leaf] = sum;
        if (!active || half) return;
        const f64 shrunk = greater(absolute(sum) - l1, 0.0);
        f64 output = curvature == 0.0 ? 0.0 : (sum > 0.0 ? -shrunk : shrunk) / curvature + 0.0;
        if (max_delta_step > 0.0) output = lesser(greater(output, -max_delta_step), max_delta_step);
        results[2 * leaves + leaf] = is_nan(sum) || is_nan(output) ? quiet_nan<f64>() : output;
    });
}
