// Draws without replacement: out[rows][draws] from weights[rows][length]. Defined by the caller: IN.
//
// Each category finishes a race at the time exponential / weight, and the order of finishing is that of
// drawing one by one (Efraimidis and Spirakis, 2006). The 16 high bits of each uniform come eight to a
// Philox call and rule out nearly every category; only the rest get 36 more bits and a logarithm.
// race.cu rules out, and race_sort.cu orders those that are left.
#pragma once
#include "common/collectives.cuh"
#include "common/elementary.cuh"
#include "common/philox.cuh"

typedef Wide<IN> Real;

// `time` is a float with 12 exponent bits, so that no weight is too small or too large.
struct alignas(16) Runner { u64 time; i64 index; };
constexpr u64 BAD_WEIGHT = 0, NEVER = ~0ull;
constexpr int TIME_BIAS = 1024;

DEVICE u64 finishing_time(f64 wait, f64 weight) {
    const int exponent = exponent_of<f64>(to_bits(weight));
    return to_bits(wait / scaled(weight, -exponent)) + ((u64)(TIME_BIAS - exponent) << 52);
}

// FIXES BITS: the lower index wins a tie.
DEVICE bool is_ahead(const Runner& a, const Runner& b) {
    return (a.time < b.time) | ((a.time == b.time) & (a.index < b.index));
}

struct Row {
    const IN* weights;
    i64 length;
    u64 first_group;

    DEVICE Row(const IN* all, i64 length, i64 row, u64 first_row)
        : weights(all + row * length), length(length), first_group((first_row + row) * ((length + 7) / 8)) {}

    // FIXES BITS: which words make a category's uniform.
    DEVICE Runner runner(const Stream& stream, i64 index) const {
        const f64 weight = index < length ? convert<f64>(weights[index]) : 0.0;
        if (is_zero(weight)) return {NEVER, index};
        if (!is_weight(weight)) return {BAD_WEIGHT, index};
        const u64 group = first_group + index / 8;
        const int lane = index % 8;
        const Words shared = stream.words(group, 0), own = stream.words(group, 1 + lane);
        const u64 halves = lane < 4 ? join(shared[0], shared[1]) : join(shared[2], shared[3]);
        const u64 uniform = (halves >> 16 * (lane % 4) & 0xffff) << 36 | join(own[0], own[1]) >> 28;
        // -ln(1 - u) for u = (uniform + 1/2) 2^-52; the subtraction is exact.
        const f64 wait = -logarithm((f64)(i64)((1ull << 53) - 2 * uniform - 1), -53);
        return {finishing_time(wait, weight), index};
    }
};

// One comparison of a bitonic sort whose stages all ascend: pair number `pair`, at `distance`. The first
// step of each stage is `mirrored`.
DEVICE void order_pair(Runner* runners, int pair, int distance, bool mirrored) {
    const int low = 2 * pair - (pair & (distance - 1));
    const int high = low ^ (mirrored ? 2 * distance - 1 : distance);
    const Runner a = runners[low], b = runners[high];
    // A swap with no branch: the mask is all ones or all zeros, and x ^ (x ^ y) is y.
    const u64 swap = 0 - (u64)is_ahead(b, a);
    const u64 time = (a.time ^ b.time) & swap;
    const i64 index = (a.index ^ b.index) & swap;
    if (RACE_SORT_ALWAYS_STORES || swap) {
        runners[low] = {a.time ^ time, a.index ^ index};
        runners[high] = {b.time ^ time, b.index ^ index};
    }
}

// The block sorts each stretch of `width` among runners[count], in shared memory. `width` is a power of two that
// divides `count`. Starts and ends with a barrier.
DEVICE void sort_shared(Runner* runners, int count, int width) {
    __syncthreads();
    for (int stage = 1; stage < width; stage *= 2) {
        for (int distance = stage; distance; distance /= 2) {
            for (int pair = threadIdx.x; pair < count / 2; pair += BLOCK)
                order_pair(runners, pair, distance, distance == stage);
            __syncthreads();
        }
    }
}
