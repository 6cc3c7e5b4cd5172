// Reading and writing runs of N elements. A run that is whole and aligned moves in wide accesses;
// any other moves element by element, and positions outside [0, count) read as zero.
#pragma once
#include "common/formats.cuh"

template <int N, class T> DEVICE bool moves_whole(const T* data, i64 start, i64 count) {
    return start >= 0 && start + N <= count && is_aligned<N>(data, start);
}

template <int N, class T> DEVICE Run<T, N> load(const T* data, i64 start, i64 count) {
    if (moves_whole<N>(data, start, count)) return load<N>(data, start, Whole{});
    Run<T, N> run;
#pragma unroll
    for (int i = 0; i < N; ++i) run[i] = (u64)(start + i) < (u64)count ? data[start + i] : T{};
    return run;
}

template <int N, class T> DEVICE void store(T* data, i64 start, i64 count, const Run<T, N>& run) {
    if (moves_whole<N>(data, start, count)) return store(data, start, Whole{}, run);
#pragma unroll
    for (int i = 0; i < N; ++i)
        if ((u64)(start + i) < (u64)count) data[start + i] = run[i];
}

// Stands for `count` where only the positions in [begin, end) belong to a run.
struct Window { i64 begin, end; };

template <int N, class T> DEVICE Run<T, N> load(const T* data, i64 start, Window window) {
    return load<N>(data + window.begin, start - window.begin, window.end - window.begin);
}

template <int N, class T> DEVICE void store(T* data, i64 start, Window window, const Run<T, N>& run) {
    store(data + window.begin, start - window.begin, window.end - window.begin, run);
}

// The same bytes, as elements of another type.
template <class To, class From, int N> DEVICE Run<To, N * sizeof(From) / sizeof(To)> recast(const Run<From, N>& from) {
    Run<To, N * sizeof(From) / sizeof(To)> run;
    memcpy(&run, &from, sizeof run);
    return run;
}

template <class To, class From, int N> DEVICE Run<To, N> convert_run(const Run<From, N>& from) {
    Run<To, N> run;
    if constexpr (WIDEN_BFLOAT16_IN_PAIRS && Same<From, bf16>::VALUE && Same<To, f32>::VALUE && N % 2 == 0) {
        const auto pairs = recast<u32>(from);
#pragma unroll
        for (int i = 0; i < N; ++i) run[i] = from_bits<f32>(i % 2 ? pairs[i / 2] & 0xffff0000 : pairs[i / 2] << 16);
    } else {
#pragma unroll
        for (int i = 0; i < N; ++i) run[i] = convert<To>(from[i]);
    }
    return run;
}

// An operand is a number, a pointer to one value for each position, or a Broadcast. `read` takes any.

// Position i reads data[sum over k of (i / repeat % length) * stride]. The spans go from the inside out,
// and the first has a stride of 1.
template <class T, int SPANS> struct Broadcast {
    const T* data;
    struct { u64 repeat, length, stride; } span[SPANS];
};
static_assert(sizeof(Broadcast<f32, 2>) == 7 * 8, "Python sends this as 64-bit words");

template <class To, int N, class T, class Count> DEVICE Run<To, N> read(T number, i64, Count) {
    Run<To, N> run;
#pragma unroll
    for (int i = 0; i < N; ++i) run[i] = convert<To>(number);
    return run;
}

template <class To, int N, class T, class Count> DEVICE Run<To, N> read(const T* data, i64 start, Count count) {
    return convert_run<To>(load<N>(data, start, count));
}

template <class To, int N, class T, int SPANS, class Count>
DEVICE Run<To, N> read(const Broadcast<T, SPANS>& operand, i64 start, Count) {
    // Divide once for the run. `held` counts the spans that stay at one index throughout it.
    const u64 first = greater<i64>(start, 0);
    u64 within[SPANS], index[SPANS], first_source = 0;
    int held = 0;
#pragma unroll
    for (int k = 0; k < SPANS; ++k) {
        const auto span = operand.span[k];
        within[k] = first % span.repeat;
        index[k] = first / span.repeat % span.length;
        first_source += index[k] * span.stride;
        held += within[k] + N <= span.repeat;
    }
    // The usual run has one value, as along a channel, or neighbouring values, as across channels.
    if (held == SPANS) return read<To, N>(operand.data[first_source], start, N);
    Run<To, N> run;
    const auto inner = operand.span[0];
    if (held == SPANS - 1 && inner.repeat == 1 && start >= 0 && index[0] + N <= inner.length) {
#pragma unroll
        for (int i = 0; i < N; ++i) run[i] = convert<To>(operand.data[first_source + i]);
        return run;
    }
    Run<u64, N> source = {};
#pragma unroll
    for (int k = 0; k < SPANS; ++k) {
        // The counters wrap, so no position reads out of bounds.
        const auto span = operand.span[k];
#pragma unroll
        for (int i = 0; i < N; ++i) {
            source[i] += index[k] * span.stride;
            if (start + i >= 0 && ++within[k] == span.repeat) {
                within[k] = 0;
                if (++index[k] == span.length) index[k] = 0;
            }
        }
    }
#pragma unroll
    for (int i = 0; i < N; ++i) run[i] = convert<To>(operand.data[source[i]]);
    return run;
}

// One value of a number or a pointer.
template <class To, class T> DEVICE To scalar(T number, i64 = 0) { return convert<To>(number); }
template <class To, class T> DEVICE To scalar(const T* data, i64 position = 0) { return convert<To>(data[position]); }

// Numbers and Broadcasts are never read in wide accesses.
template <int N, class T> DEVICE bool is_aligned(T, i64) { return true; }

// Calls body(run, start, count or Whole) for every run of N that meets [0, count), across the grid. Runs
// are aligned in the whole array, where this shard starts at `origin`: `run` numbers them there, and
// `start` is local. `operands` are all that the body reads and writes.
template <int N, class Body, class... Operands>
DEVICE void for_each_run(u64 origin, i64 count, Body body, Operands... operands) {
    const i64 lead = origin % N, runs = ceil_div(lead + count, N), head = lead != 0;
    const bool wide = SEPARATE_WHOLE_RUNS && (is_aligned<N>(operands, -lead) && ...);
    const i64 whole = wide ? greater<i64>((lead + count) / N - head, 0) : 0;
#pragma unroll 1
    for (const i64 run : thread_share(whole)) body(origin / N + head + run, (head + run) * N - lead, Whole{});
#pragma unroll 1
    for (const i64 other : thread_share(runs - whole)) {
        const i64 run = other < head ? other : other + whole;
        body(origin / N + run, run * N - lead, count);
    }
}

// A shard cut along other axes: rows of `width`, each contiguous in the whole. Row r starts there at
// `first` plus the sum of its indices times the strides. The spans go from the inside out.
template <int SPANS> struct Shard {
    u64 first, width;
    struct { u64 length, stride; } span[SPANS];
};

template <int N, int SPANS, class Body, class... Operands>
DEVICE void for_each_run(const Shard<SPANS>& shard, i64 count, Body body, Operands... operands) {
    u64 low_bits = shard.first | shard.width;
#pragma unroll
    for (int k = 0; k < SPANS; ++k) low_bits |= shard.span[k].stride;
    const bool even = low_bits % N == 0;
    const bool whole = SEPARATE_WHOLE_RUNS && even && (is_aligned<N>(operands, 0) && ...);
    // A row that may start anywhere in a run meets one more at each end.
    const u64 runs = (shard.width + (even ? 0 : 2 * N - 2)) / N, items = count / shard.width * runs;
#pragma unroll 1
    for (const u64 item : thread_share(items)) {
        const u64 row = item / runs, run = item - row * runs;
        u64 origin = shard.first, rest = row;
#pragma unroll
        for (int k = 0; k < SPANS - 1; ++k) {
            origin += rest % shard.span[k].length * shard.span[k].stride;
            rest /= shard.span[k].length;
        }
        origin += rest * shard.span[SPANS - 1].stride;
        const i64 begin = row * shard.width, start = begin + run * N - origin % N;
        if (whole) body(origin / N + run, start, Whole{});
        else body(origin / N + run, start, Window{begin, begin + (i64)shard.width});
    }
}
