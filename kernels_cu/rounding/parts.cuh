// Runs of which only some elements exist, for kernels that keep one copy of their body for whole and ragged runs.
#pragma once
#include "common/access.cuh"

// Elements [first, stop) of the run of N that starts at `column` of a row of `width`. Small integers, since a kernel
// holds them from its loads to its stores.
template <int N> struct Part {
    int first, stop;

    DEVICE Part(i64 column, i64 width)
        : first((int)greater<i64>(-column, 0)), stop((int)lesser<i64>(greater<i64>(width - column, 0), N)) {}

    DEVICE bool has(int i) const { return i >= first && i < stop; }

    template <class T> DEVICE bool moves_whole(const T* start) const {
        return stop - first == N && is_aligned<N>(start, 0);
    }

    // The others read as zero. If the two paths met as narrow elements, the compiler would take the wide loads apart.
    template <class T> DEVICE auto read_words(const T* start) const {
        constexpr int WORDS = N * sizeof(T) / 4;
        Run<u32, WORDS> words;
        if (moves_whole(start)) {
            words = load<WORDS>((const u32*)start, 0, Whole{});
        } else {
            Run<T, N> run;
#pragma unroll
            for (int i = 0; i < N; ++i) run[i] = has(i) ? start[i] : T{};
            words = recast<u32>(run);
        }
        return words;
    }

    template <class T> DEVICE Run<T, N> read(const T* start) const { return recast<T>(read_words(start)); }

    template <class T> DEVICE void write(T* start, const Run<T, N>& run) const {
        if (moves_whole(start)) return store(start, 0, Whole{}, run);
#pragma unroll
        for (int i = 0; i < N; ++i)
            if (has(i)) start[i] = run[i];
    }
};

// A Part that is known to be whole and aligned.
template <int N> struct WholePart {
    DEVICE bool has(int) const { return true; }

    template <class T> DEVICE auto read_words(const T* start) const {
        return load<N * sizeof(T) / 4>((const u32*)start, 0, Whole{});
    }

    template <class T> DEVICE Run<T, N> read(const T* start) const { return recast<T>(read_words(start)); }
    template <class T> DEVICE void write(T* start, const Run<T, N>& run) const { store(start, 0, Whole{}, run); }
};
