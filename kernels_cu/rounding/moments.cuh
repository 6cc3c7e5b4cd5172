// A run of one of AdamW's arrays, as floats or as mxfp8. Constructing one loads it.
#pragma once
#include "common/collectives.cuh"
#include "rounding/parts.cuh"
#include "rounding/scales.cuh"
#include "rounding/sums.cuh"

// A run starts at element `start` of its array. Elements that `part` lacks read as zero, and are not written.
template <class Extent> struct Cursor { i64 start; Extent part; };

template <class T, int N, class Extent> struct Floats {
    T* start;
    Extent part;
    Run<u32, N * sizeof(T) / 4> words;

    DEVICE Floats(const void* data, u8*, Cursor<Extent> at)
        : start(in_global_memory((T*)data) + at.start), part(at.part), words(part.read_words(start)) {}

    DEVICE Run<f32, N> values() const { return convert_run<f32>(recast<T>(words)); }

    // Stores values + changes, rounded stochastically.
    DEVICE void store_sums(const Run<f32, N>& values, const Run<f32, N>& changes, const Noise<N>& noise) const {
        part.write(start, recast<T>(add_and_round<T>(values, changes, noise)));
    }
};

constexpr int MXFP8_BLOCK = 32;

// FIXES BITS: all of it. This is version 2 of the state.
template <int N, class Extent> struct Mxfp8 {
    // A run holds several blocks, or a team of threads shares one.
    static constexpr int BLOCKS = N > MXFP8_BLOCK ? N / MXFP8_BLOCK : 1, EACH = N / BLOCKS, TEAM = MXFP8_BLOCK / EACH;
    typedef PowerScale<e4m3, f32> Scaling;

    u8 *codes, *scales;
    Extent part;
    Packed<e4m3, N> stored;
    Run<u8, BLOCKS> stored_scales;

    DEVICE Mxfp8(void* all_codes, u8* all_scales, Cursor<Extent> at)
        : codes(in_global_memory((u8*)all_codes) + at.start),
          scales(in_global_memory(all_scales) + (u64)at.start / MXFP8_BLOCK), part(at.part),
          stored(part.read_words(codes)) {
#pragma unroll
        for (int block = 0; block < BLOCKS; ++block) stored_scales[block] = has(block) ? scales[block] : 0;
    }

    DEVICE bool has(int block) const { return part.has(block * MXFP8_BLOCK); }
    DEVICE f32 unit(int block) const { return Scaling{}.unit(stored_scales[block]); }

    DEVICE Run<f32, N> values() const {
        Run<f32, N> all = decode<e4m3, f32, N>(stored);
#pragma unroll
        for (int block = 0; block < BLOCKS; ++block) {
            const f32 own = unit(block);
#pragma unroll
            for (int i = 0; i < EACH; ++i) all[block * EACH + i] = ieee_mul(all[block * EACH + i], own);
        }
        return all;
    }

    // For each element, the magnitude under which its block's codes are too coarse to divide by: 3.5 of their least
    // steps. It is never subnormal.
    DEVICE Run<f32, N> resolutions() const {
        Run<f32, N> all;
#pragma unroll
        for (int block = 0; block < BLOCKS; ++block) {
            const f32 own = ieee_add(ieee_mul(unit(block), (f32)0x1.cp-8f), (f32)0x1p-126f);
#pragma unroll
            for (int i = 0; i < EACH; ++i) all[block * EACH + i] = own;
        }
        return all;
    }

    // Rounds stochastically, with 16 bits of noise for each value. Every thread of the warp must call it.
    template <bool IS_SIGNED, class Halves> DEVICE void store(Run<f32, N> values, const Halves& noise) const {
        // As "rceil": the least scale that clips nothing.
        const Scaling scaling = {~to_bits(largest_element<e4m3, f32>()) & (Format<f32>::LEAST_NORMAL - 1)};
        Run<u32, BLOCKS> peaks;
#pragma unroll
        for (int block = 0; block < BLOCKS; ++block) {
            // A moment that is not finite has made its own weight NaN. Stored as 0, it spares its neighbours.
            peaks[block] = team_reduce<TEAM>(clear_all_but_finite<EACH>(values.at + block * EACH), Max());
        }
#pragma unroll
        for (int block = 0; block < BLOCKS; ++block) {
            const f32 peak = from_bits<f32>(peaks[block]);
            const u8 scale = scaling.for_peak(peak);
            if (has(block) && threadIdx.x % TEAM == 0) scales[block] = scale;
            scaling.to_units<EACH>(values.at + block * EACH, peak, scale);
        }
        // The noise stands in the middle of its 2^-16 of a step, in place of any further bits.
        Run<u32, N> noisy;
        SHORT_LOOP
        for (int i = 0; i < N; ++i)
            noisy[i] = (noisy_code<e4m3>(values[i], noise, i) + 0x80) | (IS_SIGNED ? sign_on_top(values[i]) : 0);
        part.write(codes, recast<u8>(top_bits<8>(noisy)));
    }
};

template <class T, int N, class Extent>
using Moment = Either<Same<T, e4m3>::VALUE, Mxfp8<N, Extent>, Floats<T, N, Extent>>;
