// One step of AdamW for jobs[first_job, stop_job), which have the same dtypes. Each value is read and written once.
// A block takes a chunk of one job at a time. adamw_run.cuh has the arithmetic, and the macros to define.
#include "rounding/adamw_run.cuh"

static_assert(ADAMW_CHUNK_RUNS % BLOCK == 0, "whole warps must loop together");
// Wider arrays move so many bytes that the general loop keeps up, and they have no registers to spare.
constexpr int LOADED_BYTES = sizeof(PARAM) + sizeof(GRAD) + sizeof(EXP_AVG) + sizeof(EXP_AVG_SQ);
constexpr bool HAS_WHOLE_CHUNKS = SEPARATE_WHOLE_RUNS && LOADED_BYTES <= 8;

// The last job that starts at or before `chunk`.
DEVICE i64 job_of(i64 chunk, const Job* jobs, i64 low, i64 high) {
    while (high - low > 1) {
        const i64 middle = (low + high) / 2;
        if (jobs[middle].arrays.first_chunk <= chunk) low = middle;
        else high = middle;
    }
    return low;
}

// Whether every run of the chunk moves whole, as nearly all of a model's do.
DEVICE bool is_whole(const Arrays& arrays, i64 first_run) {
    const bool aligned = is_aligned<RUN>((const PARAM*)arrays.param, 0) & is_aligned<RUN>((const GRAD*)arrays.grad, 0) &
                         is_aligned<RUN>((const EXP_AVG*)arrays.moments[0], 0) &
                         is_aligned<RUN>((const EXP_AVG_SQ*)arrays.moments[1], 0);
    const bool full = (first_run + ADAMW_CHUNK_RUNS) * RUN <= arrays.width;
    return aligned & full & (arrays.rows == 1) & (arrays.first % 8 == 0);
}

DEVICE void fetch_run(const Arrays& arrays, i64 start) {
    fetch_into_cache((const GRAD*)arrays.grad + start);
    fetch_into_cache((const EXP_AVG_SQ*)arrays.moments[1] + start);
    fetch_into_cache((const EXP_AVG*)arrays.moments[0] + start);
    fetch_into_cache((const PARAM*)arrays.param + start);
}

// The job is a copy, so that it stays in registers.
DEVICE void step_whole_chunk(const Job job, i64 first_run) {
    constexpr int TURNS = ADAMW_CHUNK_RUNS / BLOCK, STRIDE = BLOCK * RUN;
    if constexpr (IS_MXFP8 && ADAMW_FETCHES_AHEAD) {
        // The threads share out the whole chunk's scales.
        const u64 block = (u64)(first_run + threadIdx.x * TURNS) * RUN / MXFP8_BLOCK;
        fetch_into_cache(job.arrays.scales[0] + block);
        fetch_into_cache(job.arrays.scales[1] + block);
    }
    Cursor<WholePart<RUN>> at = {(first_run + threadIdx.x) * RUN};
#pragma unroll 1
    for (int turn = 0; turn < TURNS; ++turn, at.start += STRIDE) {
        if (ADAMW_FETCHES_AHEAD && turn + 1 < TURNS) fetch_run(job.arrays, at.start + STRIDE);
        step_run(job, at, at, job.arrays.first + at.start);
    }
}

DEVICE void step_any_chunk(const Job& job, i64 first_run) {
    const Arrays& arrays = job.arrays;
    const int runs = (int)lesser<i64>(arrays.rows * arrays.runs_across - first_run, ADAMW_CHUNK_RUNS);
    // Whole warps loop together. A thread past the end works beyond its row, where it reads and writes nothing.
#pragma unroll 1
    for (int own = threadIdx.x; own / WARP * WARP < runs; own += BLOCK) {
        const i64 run = first_run + own, width = arrays.width;
        const i64 row = arrays.rows == 1 ? 0 : lesser(run / arrays.runs_across, arrays.rows - 1);
        // The noise comes in groups of 8 positions of the whole, so a shard's first run may start before its row.
        const u64 row_start = arrays.first + row * arrays.stride;
        const i64 column = (run - row * arrays.runs_across) * RUN - row_start % 8;
        const i64 pitch = IS_MXFP8 ? (u64)(width + MXFP8_BLOCK - 1) / MXFP8_BLOCK * MXFP8_BLOCK : width;
        const Cursor<Part<RUN>> in_param = {row * width + column, {column, width}};
        const Cursor<Part<RUN>> in_moments = {row * pitch + column, {column, pitch}};
        step_run(job, in_param, in_moments, row_start + column);
    }
}

KERNEL(BLOCK, ADAMW_LEAST_BLOCKS) adamw_step(const Job* jobs, i64 first_job, i64 stop_job, i64 chunks) {
    for (const i64 chunk : block_share(chunks)) {
        const Job& job = jobs[job_of(chunk, jobs, first_job, stop_job)];
        if (job.factors.skip) return;
        const i64 first_run = (chunk - job.arrays.first_chunk) * ADAMW_CHUNK_RUNS;
        if (HAS_WHOLE_CHUNKS && is_whole(job.arrays, first_run)) step_whole_chunk(job, first_run);
        else step_any_chunk(job, first_run);
    }
}
