// Counts how often each bfloat16 value occurs in a row. A long row has only a few thousand values, and masses are
// integers, so weighing each value once gives the very total of the row. That takes one read of the row and a few
// instructions a logit, where weighing each logit takes two reads and about thirty.
// Defined by the caller: COUNTED, 1 to count. Otherwise the counters are unused, and take no shared memory.
#pragma once
#include "random/scores.cuh"

// There is a counter for each sign and each of 32 binades of magnitudes, from 2^-23 up to 512. The first and the last
// magnitude also count all that lie beyond them. NaN counts as the last positive one.
struct ValueCounts {
    static constexpr u32 MAGNITUDES = 4096, COUNTERS = 2 * MAGNITUDES;
    static constexpr u32 FIRST = (127 - 23) << 7, LAST = FIRST + MAGNITUDES - 1;
    static constexpr u32 SIGN = Format<bf16>::SIGN, BOTH_HALVES = 0x10001;

    u32 at[COUNTERS];

    static DEVICE Real value_of(u32 counter) {
        return convert<Real>(bf16{(u16)(counter / MAGNITUDES * SIGN + FIRST + counter % MAGNITUDES)});
    }

    // A value's sign, and the distance of its magnitude from the first.
    static DEVICE u32 clamped(u32 bits) {
        const u32 magnitude = bits & (SIGN - 1), sign = magnitude > Format<bf16>::INF ? 0 : bits & SIGN;
        return sign + lesser(greater(magnitude, FIRST), LAST) - FIRST;
    }

    // Two values to a word.
    DEVICE void add(const Run<u32, ITEMS / 2>& pairs) {
        Run<u32, ITEMS / 2> moved;
        u32 any = 0;
#pragma unroll
        for (int i = 0; i < ITEMS / 2; ++i) moved[i] = pairs[i] - FIRST * BOTH_HALVES, any |= moved[i];
        // A magnitude beyond either end sets one of the bits between the sign and the distance.
        if (any & (SIGN - MAGNITUDES) * BOTH_HALVES) {
#pragma unroll
            for (int i = 0; i < ITEMS / 2; ++i) moved[i] = clamped(pairs[i] & 0xffff) | clamped(pairs[i] >> 16) << 16;
        }
#pragma unroll
        for (int i = 0; i < ITEMS / 2; ++i) {
            // The signs move down to the distances. Both halves then become offsets in bytes at once.
            const u32 signs = moved[i] & SIGN * BOTH_HALVES;
            moved[i] = (moved[i] - signs + signs / (SIGN / MAGNITUDES)) * (u32)sizeof(u32);
        }
        const auto offsets = split_halves(moved);
        UNROLL_SCATTER
        for (int i = 0; i < ITEMS; ++i) atomicAdd_block((u32*)((u8*)at + offsets[i]), 1u);
    }

    // Calls body(value, count) for this thread's share of the values that occur.
    template <int MEMBERS, class Body> DEVICE void for_each(Body body) const {
#pragma unroll 1
        for (u32 counter = threadIdx.x; counter < COUNTERS; counter += MEMBERS)
            if (at[counter]) body(value_of(counter), at[counter]);
    }

    // Whether the values that share a counter all weigh the same, and `kept` has the true peak.
    DEVICE bool suffice_for(const Kept& kept) const {
        const Real tiny = value_of(0), peak = ranked(kept.peak);
        // Rounding keeps the order, so what holds at the ends of a range holds within it.
        const bool tiny_are_alike = to_bits(ieee_add(peak, tiny)) == to_bits(ieee_subtract(peak, tiny));
        const bool lowest_weigh_nothing = is_zero(exponential(kept.log_share(value_of(COUNTERS - 1))));
        return !at[MAGNITUDES - 1] && (tiny_are_alike || !(at[0] | at[MAGNITUDES])) &&
               (lowest_weigh_nothing || !at[COUNTERS - 1]);
    }
};
