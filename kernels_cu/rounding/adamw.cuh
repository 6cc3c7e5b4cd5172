// What the two kernels of AdamW share. adamw_prepare turns the host's list of arrays into a table of Jobs, and
// adamw_step then works through that table.
#pragma once
#include "common/philox.cuh"

// `rows` stretches of `width` values of one parameter. Row r starts at position first + r * stride of the whole.
// With scales, the moments are mxfp8 codes, whose rows are padded to whole blocks.
struct Arrays {
    void* param;
    const void* grad;
    void* moments[2];
    u8* scales[2];
    i64 rows, width;
    u64 first, stride;
    i64 runs_across;
    // The chunks of the table's earlier Jobs.
    i64 first_chunk;
    // The parameter's place in the caller's lists.
    u64 place;
};
static_assert(sizeof(Arrays) == 13 * 8, "Python sends this as 64-bit words");

// With c = 1 - beta^step.
struct Factors {
    f32 grad_scale;
    f32 rates[2];         // 1 - beta
    f32 eps;
    f32 minus_step_size;  // -lr / c1
    f32 minus_decay;      // -lr weight_decay
    f32 root_correction;  // 1 / sqrt(c2)
    f32 mean_weight;      // c1
    u32 skip;
};

struct Job {
    Arrays arrays;
    Factors factors;
    Stream stream;
};
static_assert(sizeof(Job) == 20 * 8, "Python allocates this as 64-bit words");
