// out[rows][length] = mean[length] + the product of normals[rank][rows], transposed, and factor[rank][length]. Defined
// by the caller: OUT and MEAN. Each sum runs over the rank in order, and the mean comes last. That FIXES BITS.
#include "common/access.cuh"

constexpr int RUN = CORRELATE_ROWS;

// A thread takes one column of RUN rows. A warp's lanes then share their normals, and read and write side by side.
KERNEL(BLOCK) correlate(OUT* out, const f64* normals, const f64* factor, const MEAN* mean, i64 rows, i64 length,
                        i64 rank) {
    for (const i64 item : thread_share(ceil_div(rows, RUN) * length)) {
        const i64 first = item / length * RUN, column = item % length;
        Run<f64, RUN> sums = {};
        for (i64 k = 0; k < rank; ++k) {
            const auto normal = load<RUN>(normals + k * rows, first, rows);
            const f64 weight = factor[k * length + column];
#pragma unroll
            for (int i = 0; i < RUN; ++i) sums[i] = sums[i] + normal[i] * weight;
        }
        const f64 centre = convert<f64>(mean[column]);
#pragma unroll
        for (int i = 0; i < RUN; ++i)
            if (first + i < rows) out[(first + i) * length + column] = convert_result<OUT>(sums[i] + centre);
    }
}
