// What target.cuh lists, for a GPU: short runs in registers, and neighbouring threads on neighbouring data.
#pragma once

// The widest access that divides a run of BYTES.
struct alignas(16) Bytes16 { u32 word[4]; };
struct alignas(8) Bytes8 { u32 word[2]; };
template <int BYTES>
using Access = Either<BYTES % 16 == 0, Bytes16, Either<BYTES == 8, Bytes8, Either<BYTES == 4, u32, u16>>>;

template <int N, class T> DEVICE bool is_aligned(T* data, i64 start) {
    return (u64)(data + start) % sizeof(Access<N * sizeof(T)>) == 0;
}

template <int N, class T> DEVICE Run<T, N> load(const T* data, i64 start, Whole) {
    typedef Access<N * sizeof(T)> Piece;
    constexpr int PIECES = N * sizeof(T) / sizeof(Piece);
    Piece pieces[PIECES];
#pragma unroll
    for (int i = 0; i < PIECES; ++i) pieces[i] = ((const Piece*)(data + start))[i];
    Run<T, N> run;
    memcpy(&run, pieces, sizeof run);
    return run;
}

template <int N, class T> DEVICE void store(T* data, i64 start, Whole, const Run<T, N>& run) {
    constexpr int WORDS = sizeof run / 4, PIECE = sizeof(Access<sizeof run>) / 4;
    u32 words[WORDS];
    memcpy(words, &run, sizeof run);
#pragma unroll
    for (int i = 0; i < WORDS; i += PIECE) store_words<PIECE>((u32*)(data + start) + i, words + i);
}

// Other warps hide the latency.
DEVICE void prefetch(const void*) {}

// Indexing a run by anything but a constant would put it in local memory.
template <int N, class Body> DEVICE void with_index(int chosen, Body body) {
#pragma unroll
    for (int i = 0; i < N; ++i)
        if (i == chosen) body(i);
}

#define UNROLL_SCATTER _Pragma("unroll")
#define SHORT_LOOP _Pragma("unroll")

DEVICE f64 float_of(i64 whole) { return (f64)whole; }
DEVICE i64 whole_part(f64 x) { return (i64)x; }

template <class Real> DEVICE Real either(bool condition, Real if_true, Real if_false) {
    return condition ? if_true : if_false;
}

typedef u32 Mask;

template <int N> DEVICE Mask mask_of(const Run<u32, N>& flags) {
    static_assert(N <= 32, "a mask has 32 bits");
    Mask mask = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) mask |= flags[i] << i;
    return mask;
}

// Halves and top_bits keep to whole words. Narrower types would cost an instruction or two more for each value.
template <int N> struct HalfWords {
    Run<u32, N> words;
    DEVICE u32 operator[](int i) const { return i % 2 ? words[i / 2] >> 16 : words[i / 2] & 0xffff; }
};

template <int N> DEVICE HalfWords<N> split_halves(const Run<u32, N>& words) { return {words}; }

// One instruction picks the half, shifts it and adds it. A plain addition can take a high half as it is.
template <int SHIFT, int N> DEVICE u32 add_half(u32 word, const HalfWords<N>& halves, int i) {
    if (SHIFT == 0 && i % 2) return word + halves[i];
    return add_products(word, halves.words[i / 2], 1 << (SHIFT + i % 2 * 8));
}

template <int BITS, int N> DEVICE Run<u32, N * BITS / 32> top_bits(const Run<u32, N>& words) {
    constexpr int EACH = 32 / BITS;
    Run<u32, N / EACH> packed;
#pragma unroll
    for (int i = 0; i < N / EACH; ++i) {
        const u32* const own = words.at + i * EACH;
        if constexpr (BITS == 16) {
            packed[i] = pick_bytes<0x7632>(own[0], own[1]);
        } else if constexpr (BITS == 8) {
            packed[i] = pick_bytes<0x5410>(pick_bytes<0x73>(own[0], own[1]), pick_bytes<0x73>(own[2], own[3]));
        } else {
            packed[i] = 0;
#pragma unroll
            for (int k = EACH - 1; k >= 0; --k) packed[i] = shift_in<BITS>(packed[i], own[k]);
        }
    }
    return packed;
}

// In float arithmetic, since the integer units are the busier. One product tests two values, and can overflow.
struct FiniteCheck {
    f32 sum = (f32)0, waiting = (f32)0;
    bool is_waiting = false;

    DEVICE void add(f32 x) {
        if (is_waiting) sum = ieee_fma(waiting, x, sum);
        waiting = x, is_waiting = !is_waiting;
    }
    DEVICE bool passed() const {
        const f32 zero = ieee_mul(is_waiting ? ieee_add(sum, waiting) : sum, (f32)0);
        return zero == zero;
    }
};

// Every parts-th number, so that a warp's accesses coalesce.
struct Share : Steps {
    DEVICE Share(i64 count, i64 part, i64 parts) : Steps{part, count, parts} {}
};

// The warp is the vector.
typedef u32 WordVector;
constexpr int VECTOR_WORDS = 1;

DEVICE void count_from(u64 first, WordVector& low, WordVector& high) { low = (u32)first, high = (u32)(first >> 32); }
DEVICE Run<u32, 4> transposed(const Run<WordVector, 4>& vectors) { return vectors; }
