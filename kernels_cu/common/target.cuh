// How a thread moves data and takes its share of the work. That differs between a GPU and the native backend, so
// target_gpu.cuh and target_cpu.cuh each define these, and this file alone chooses between them:
//
//   is_aligned<N>(data, start)         whether a run of N there can move whole
//   load<N>(data, start, Whole{})      such a run, and store(data, start, Whole{}, run)
//   prefetch(address)                  a hint
//   with_index<N>(chosen, body)        calls body(chosen), where `body` indexes runs of N
//   UNROLL_SCATTER                     stands before a loop over a run that cannot vectorize, such as of atomics
//   SHORT_LOOP                         stands before a loop that may be as short as one of a CPU's vectors
//   float_of(whole), whole_part(x)     the casts from i64 to f64 and back, in a form that vectorizes
//   either(condition, a, b)            `?:` for floats, in a form that vectorizes even in a chain
//   Mask, mask_of(flags)               a bit for each element of a run, from flags that are 0 or 1
//   split_halves(words)                the low half of each of a run of words, then its high half
//   add_half<SHIFT>(word, halves, i)   word + (halves[i] << SHIFT), for a SHIFT below 8
//   top_bits<BITS>(words)              the highest 4, 8 or 16 bits of each, packed into words from their low end
//   FiniteCheck                        passed() only if all float32 given to add() are finite. Huge ones may fail.
//   Share(count, part, parts)          the numbers of [0, count) that fall to one of `parts`, for a range-for
//   WordVector                         VECTOR_WORDS 32-bit words, with ^ and multiply_wide
//   count_from(first, low, high)       the halves of VECTOR_WORDS consecutive 64-bit numbers
//   transposed(vectors)                word 0 of each of four vectors, then word 1 of each...
#pragma once
#include "common/portable.cuh"

// N neighbouring elements, which one thread takes at once.
template <class T, int N> struct Run {
    T at[N];
    DEVICE T& operator[](int i) { return at[i]; }
    DEVICE const T& operator[](int i) const { return at[i]; }
};

// Stands for `count` where a run is known to be whole and aligned.
struct Whole {};

// From `at` up to `stop`, for a range-for.
struct Steps {
    i64 at, stop, step;

    DEVICE Steps begin() const { return *this; }
    DEVICE i64 end() const { return stop; }
    DEVICE bool operator!=(i64 end) const { return at < end; }
    DEVICE i64 operator*() const { return at; }
    DEVICE void operator++() { at += step; }
};

// The place of the lowest bit that is set.
DEVICE int first_of(u32 mask) { return __ffs(mask) - 1; }
DEVICE int first_of(u64 mask) { return __ffsll(mask) - 1; }

#ifdef NATIVE
#include "common/target_cpu.cuh"
#else
#include "common/target_gpu.cuh"
#endif

DEVICE i64 grid_rank() { return (i64)blockIdx.x * blockDim.x + threadIdx.x; }
DEVICE Share thread_share(i64 count) { return Share(count, grid_rank(), (i64)gridDim.x * blockDim.x); }
DEVICE Share block_share(i64 count) { return Share(count, blockIdx.x, gridDim.x); }
