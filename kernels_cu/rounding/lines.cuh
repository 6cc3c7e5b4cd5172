// An array seen as lines along one axis: it is [count / inner][length][inner], and line number l is
// [l / inner][:][l % inner]. A strip is N neighbouring values of one line.
// Defined by the caller: TRANSPOSED (1 if inner > 1).
#pragma once
#include "rounding/parts.cuh"

// `rows` neighbouring lines make a matrix.
#define LINES_PARAMETERS i64 line_count, i64 line_length, i64 inner, i64 rows
#define LINES_ARGUMENTS line_count, line_length, inner, rows

struct Lines {
    i64 count, length, inner, rows;

    // The first line and column of a tile, and how many of its lines exist.
    struct Corner { i64 line, column, height; };

    DEVICE i64 start_of(i64 line) const {
        return TRANSPOSED ? line / inner * length * inner + line % inner : line * length;
    }

    // Columns past the end read as zero.
    template <int N, class T> DEVICE Run<T, N> read(const T* data, i64 line, i64 column) const {
        const Part<N> part(0, length - column);
        if constexpr (TRANSPOSED) {
            const T* const start = data + start_of(line) + column * inner;
            Run<T, N> strip;
#pragma unroll
            for (int i = 0; i < N; ++i) strip[i] = part.has(i) ? start[i * inner] : T{};
            return strip;
        } else {
            return part.read(data + start_of(line) + column);
        }
    }

    // The strips of K lines from `line` on, which are neighbours in memory. K divides `line` and `inner`.
    template <int K, int N, class T> DEVICE auto read_abreast(const T* data, i64 line, i64 column) const {
        Run<decltype(recast<u32>(Run<T, K>{})), N> words;
        const T* start = data + start_of(line) + column * inner;
        if (is_aligned<K>(data, 0) && column + N <= length) {
#pragma unroll
            for (int i = 0; i < N; ++i, start += inner) words[i] = WholePart<K>{}.read_words(start);
        } else {
#pragma unroll
            for (int i = 0; i < N; ++i, start += inner)
                words[i] = Part<K>(0, column + i < length ? K : 0).read_words(start);
        }
        Run<Run<T, N>, K> strips;
#pragma unroll
        for (int i = 0; i < K * N; ++i) strips[i % K][i / K] = recast<T>(words[i / K])[i % K];
        return strips;
    }

    template <int N, class T> DEVICE void write(T* data, i64 line, i64 column, const Run<T, N>& strip) const {
        const Part<N> part(0, length - column);
        if constexpr (TRANSPOSED) {
            T* const start = data + start_of(line) + column * inner;
#pragma unroll
            for (int i = 0; i < N; ++i)
                if (part.has(i)) start[i * inner] = strip[i];
        } else {
            part.write(data + start_of(line) + column, strip);
        }
    }

    // Tiles of HEIGHT lines by WIDTH columns cover each matrix.
    template <int HEIGHT, int WIDTH> DEVICE i64 tiles() const {
        return (HEIGHT == 1 ? count : count / rows * ceil_div(rows, HEIGHT)) * ceil_div(length, WIDTH);
    }

    // Tiles that are neighbours in memory have neighbouring numbers, so that a warp's accesses coalesce.
    template <int HEIGHT, int WIDTH> DEVICE Corner corner_of(i64 tile) const {
        const i64 across = ceil_div(length, WIDTH);
        if constexpr (HEIGHT > 1) {
            const i64 band = tile / across, down = ceil_div(rows, HEIGHT), row = band % down * HEIGHT;
            return {band / down * rows + row, tile % across * WIDTH, lesser<i64>(rows - row, HEIGHT)};
        } else if constexpr (TRANSPOSED) {
            const i64 layer = tile / inner;
            return {layer / across * inner + tile % inner, layer % across * WIDTH, 1};
        } else {
            // The plans join lines where they can, which saves this division.
            const i64 line = count == 1 ? 0 : tile / across;
            return {line, (tile - line * across) * WIDTH, 1};
        }
    }

    // Calls body(line, column) for every strip, across the grid.
    template <int N, class Body> DEVICE void for_each_strip(Body body) const {
#pragma unroll 1
        for (const i64 strip : thread_share(tiles<1, N>())) {
            const Corner corner = corner_of<1, N>(strip);
            body(corner.line, corner.column);
        }
    }
};

// Where a shard's own position lies in the whole.
DEVICE u64 position_in_whole(u64 origin, u64 position) { return origin + position; }

template <int SPANS> DEVICE u64 position_in_whole(const Shard<SPANS>& shard, u64 position) {
    u64 whole = shard.first + position % shard.width, rest = position / shard.width;
#pragma unroll
    for (int k = 0; k < SPANS; ++k) {
        whole += rest % shard.span[k].length * shard.span[k].stride;
        rest /= shard.span[k].length;
    }
    return whole;
}
