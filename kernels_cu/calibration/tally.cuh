// A tally is the state of a streaming histogram: for each channel, a row of counts and Extremes. A row has the fine
// bins, the bins, and the counts of zeros and of skipped values.
//
// The bins cut the magnitudes in (0, 2^exponent) evenly. One outlier would leave all other values in the first few,
// so the first `split` bins are counted a second time, in fine bins: `split` to each of the octaves below, as in
// Tene's HdrHistogram. When the range doubles, every count still has one place to go.
#pragma once
#include "common/collectives.cuh"
#include "common/formats.cuh"

struct Extremes {
    f64 least, most;

    DEVICE f64 peak() const { return greater(0.0, greater(-least, most)); }
    // The exponent of the least power of two above the peak.
    DEVICE int exponent() const { return exponent_of<f64>(to_bits(peak())) + 1; }
};

// FIXES BITS, as in binning.py.
constexpr int FINE_OCTAVES = 32, BINS_PER_SPLIT = 64, MOST_SPLIT = 64;

struct RowLayout {
    int bins, split, split_bits, fine, width;

    DEVICE static RowLayout of(i64 bins) {
        const int split = lesser(greater((int)bins / BINS_PER_SPLIT, 1), MOST_SPLIT), fine = FINE_OCTAVES * split;
        return {(int)bins, split, bit_length(split) - 1, fine, fine + (int)bins + 2};
    }

    // The fine bin of a magnitude that is `place` bin widths, where place < split. Fine bin 0 takes all below it too.
    template <class Real> DEVICE int fine_bin(Real place) const {
        const int lowest = (Format<Real>::BIAS + split_bits - FINE_OCTAVES) << split_bits;
        return greater((int)(to_bits(place) >> (Format<Real>::MANTISSA - split_bits)) - lowest, 0);
    }

    // The bin in which a fine bin lies.
    DEVICE int bin_around(int fine_bin) const {
        return (split + fine_bin % split) >> lesser(FINE_OCTAVES - (fine_bin >> split_bits), 31);
    }

    // Calls add(place in the row) for each new home of the count at `slot`, when the range doubles `shift` times.
    template <class Add> DEVICE void move(int slot, int shift, Add add) const {
        if (slot < fine) return add(greater(slot - shift * split, 0));
        const int bin = slot - fine, wider = bin >> lesser(shift, 31);
        add(fine + wider);
        if (bin >= split && wider < split) add(greater(fine_bin((f32)bin) - shift * split, 0));
    }
};

// Doubles a row's range `shift` times. The whole block calls it, and it ends with a barrier.
template <class Count> DEVICE void fold(Count* row, RowLayout layout, int shift) {
    const int slots = layout.fine + layout.bins;
    for (int first = 0; first < slots; first += blockDim.x) {
        const int slot = first + threadIdx.x;
        const Count count = slot < slots ? row[slot] : 0;
        if (count) row[slot] = 0;
        __syncthreads();
        if (count) layout.move(slot, shift, [&](int home) { atomicAdd_block(row + home, count); });
    }
    __syncthreads();
}
