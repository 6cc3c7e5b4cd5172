// What target.cuh lists, for a CPU: long runs that the compiler vectorizes, and one stretch of the data to a thread.
#pragma once

#if defined(__AVX512F__)
constexpr int VECTOR_WORDS = 8;
#elif defined(__AVX2__)
constexpr int VECTOR_WORDS = 4;
#else
constexpr int VECTOR_WORDS = 2;
#endif

template <int N, class T> DEVICE bool is_aligned(T*, i64) { return true; }

DEVICE void prefetch(const void* address) { __builtin_prefetch(address); }

// Asks for the runs that a thread will take soon, so that they arrive while it computes. A short run's cache lines
// would each be asked for many times.
template <int BYTES> DEVICE void prefetch_ahead(const void* run) {
    constexpr int CACHE_LINE = 64;
    for (int line = 0; line < BYTES / CACHE_LINE; ++line)
        prefetch((const void*)((u64)run + PREFETCH_BYTES + line * CACHE_LINE));
}

// A vector at a time. For some CPUs the compiler would call the C library, which keeps the run out of registers.
template <int BYTES> DEVICE void copy_run(void* to, const void* from) {
    constexpr int PIECE = BYTES % (8 * VECTOR_WORDS) ? BYTES : 8 * VECTOR_WORDS;
    _Pragma("GCC unroll 32")
    for (int at = 0; at < BYTES; at += PIECE) memcpy((u8*)to + at, (const u8*)from + at, PIECE);
}

template <int N, class T> DEVICE Run<T, N> load(const T* data, i64 start, Whole) {
    Run<T, N> run;
    prefetch_ahead<sizeof run>(data + start);
    copy_run<sizeof run>(&run, data + start);
    return run;
}

template <int N, class T> DEVICE void store(T* data, i64 start, Whole, const Run<T, N>& run) {
    prefetch_ahead<sizeof run>(data + start);
    copy_run<sizeof run>(data + start, &run);
}

template <int N, class Body> DEVICE void with_index(int chosen, Body body) { body(chosen); }

// Counting the trips would cost as much as the work.
#define UNROLL_SCATTER _Pragma("GCC unroll 32")
// The compiler would unroll a loop of 16 or fewer before it tries to vectorize it.
#define SHORT_LOOP _Pragma("GCC unroll 1")

#if defined(__AVX2__) && !defined(__AVX512DQ__)
// AVX2 has no such conversions. Each half becomes the significand of a float64, and only their sum rounds.
DEVICE f64 float_of(i64 whole) {
    const f64 high = __builtin_bit_cast(f64, (u64)whole >> 32 ^ 0x4530000080000000);
    const f64 low = __builtin_bit_cast(f64, (whole & 0xffffffff) | 0x4330000000000000);
    return (high - (0x1p84 + 0x1p63 + 0x1p52)) + low;
}

DEVICE i64 whole_part(f64 x) {
    const u64 bits = __builtin_bit_cast(u64, x), significand = bits << 11 | 1ull << 63;
    const i64 shift = 1023 + 63 - (bits >> 52 & 0x7ff), is_negative = -(bits >> 63);
    const i64 magnitude = significand >> (shift & 63) & -(u64)(shift < 64);
    return (magnitude ^ is_negative) - is_negative;
}
#else
DEVICE f64 float_of(i64 whole) { return whole; }
DEVICE i64 whole_part(f64 x) { return x; }
#endif

// The compiler would turn a chain of `?:` into branches.
template <class Real> DEVICE Real either(bool condition, Real if_true, Real if_false) {
    typedef Either<sizeof(Real) == 4, u32, u64> Bits;
    const Bits a = __builtin_bit_cast(Bits, if_true), b = __builtin_bit_cast(Bits, if_false);
    const Bits mask = 0 - (Bits)condition;
    return __builtin_bit_cast(Real, (a & mask) | (b & ~mask));
}

typedef u64 Mask;

// Eight bytes that are 0 or 1, as eight bits. The product moves each into the top byte.
DEVICE u64 pack_low_bits(u64 eight) { return eight * 0x0102040810204080 >> 56; }

// A loop that built the mask as it went would not vectorize.
template <int N> DEVICE Mask mask_of(const Run<u32, N>& flags) {
    static_assert(N <= 64, "a mask has 64 bits");
    Mask mask = 0;
#if defined(__AVX512F__) && !defined(__clang__)
    if constexpr (N % 16 == 0) {
        for (int i = 0; i < N; i += 16) {
            i32 __attribute__((vector_size(64))) sixteen;
            memcpy(&sixteen, &flags[i], sizeof sixteen);
            mask |= (Mask)__builtin_ia32_ptestmd512(sixteen, sixteen, 0xffff) << i;
        }
        return mask;
    }
#endif
    u8 bytes[(N + 7) / 8 * 8] = {};
    for (int i = 0; i < N; ++i) bytes[i] = (u8)flags[i];
    for (int i = 0; i < N; i += 8) {
        u64 eight;
        memcpy(&eight, bytes + i, 8);
        mask |= pack_low_bits(eight) << i;
    }
    return mask;
}

template <int N> DEVICE Run<u16, 2 * N> split_halves(const Run<u32, N>& words) {
    Run<u16, 2 * N> halves;
    copy_run<sizeof halves>(&halves, &words);
    return halves;
}

template <int SHIFT, int N> DEVICE u32 add_half(u32 word, const Run<u16, N>& halves, int i) {
    return word + ((u32)halves[i] << SHIFT);
}

template <int BITS, int N> DEVICE Run<u32, N * BITS / 32> top_bits(const Run<u32, N>& words) {
    Run<Either<BITS == 16, u16, u8>, BITS == 4 ? N / 2 : N> packed;
    if constexpr (BITS == 4) {
        const auto pairs = __builtin_bit_cast(Run<u16, N / 2>, top_bits<8>(words));
        for (int i = 0; i < N / 2; ++i) packed[i] = (pairs[i] >> 4 & 0xf) | (pairs[i] >> 8 & 0xf0);
    } else {
        for (int i = 0; i < N; ++i) packed[i] = words[i] >> (32 - BITS);
    }
    Run<u32, N * BITS / 32> result;
    copy_run<sizeof result>(&result, &packed);
    return result;
}

struct FiniteCheck {
    u32 highest = 0;
    DEVICE void add(f32 x) { highest = greater(highest, __builtin_bit_cast(u32, x) & 0x7fffffff); }
    DEVICE bool passed() const { return highest < 0x7f800000; }
};

// One stretch, so that the hardware prefetches it.
struct Share : Steps {
    DEVICE Share(i64 count, i64 part, i64 parts)
        : Steps{ceil_div(count, parts) * part, lesser(ceil_div(count, parts) * (part + 1), count), 1} {}
};

// Each word is the low half of a 64-bit lane, where the CPU's widening multiplication wants it, and the high half is
// ignored. Left to itself, the compiler packs and unpacks the words around every product.
struct WordVector {
    typedef u64 Wide __attribute__((vector_size(8 * VECTOR_WORDS)));
    typedef i64 SignedWide __attribute__((vector_size(8 * VECTOR_WORDS)));
    typedef i32 Halves __attribute__((vector_size(8 * VECTOR_WORDS)));
    Wide lanes;

    WordVector() = default;
    DEVICE WordVector(Wide lanes) : lanes(lanes) {}
    DEVICE WordVector(u32 word) : lanes(Wide{} + word) {}
    DEVICE WordVector operator^(WordVector other) const { return lanes ^ other.lanes; }

    DEVICE Wide times(WordVector other) const {
#if defined(__AVX512F__) && !defined(__clang__)
        return (Wide)__builtin_ia32_pmuludq512_mask((Halves)lanes, (Halves)other.lanes, SignedWide{}, 0xff);
#elif defined(__AVX2__) && !defined(__clang__)
        return (Wide)__builtin_ia32_pmuludq256((Halves)lanes, (Halves)other.lanes);
#else
        return (lanes & 0xffffffff) * (other.lanes & 0xffffffff);
#endif
    }
};

DEVICE void multiply_wide(WordVector a, u32 b, WordVector& low, WordVector& high) {
    low = a.times(b);
    high = low.lanes >> 32;
}

DEVICE void count_from(u64 first, WordVector& low, WordVector& high) {
    WordVector::Wide steps;
    for (int i = 0; i < VECTOR_WORDS; ++i) steps[i] = i;
    low = steps + first;
    high = low.lanes >> 32;
}

// Gathers one LANE after another, since a shuffle takes its indices as constants.
template <int... LANE> DEVICE Run<u32, 4 * VECTOR_WORDS> transposed(const Run<WordVector, 4>& vectors) {
    constexpr int N = VECTOR_WORDS;
    if constexpr (sizeof...(LANE) < N) {
        return transposed<LANE..., sizeof...(LANE)>(vectors);
    } else {
        const WordVector::Wide front = (vectors[0].lanes & 0xffffffff) | vectors[1].lanes << 32;
        const WordVector::Wide back = (vectors[2].lanes & 0xffffffff) | vectors[3].lanes << 32;
        const WordVector::Wide early = __builtin_shufflevector(front, back, (LANE / 2 + LANE % 2 * N)...);
        const WordVector::Wide late = __builtin_shufflevector(front, back, (N / 2 + LANE / 2 + LANE % 2 * N)...);
        Run<u32, 4 * N> words;
        memcpy(&words[0], &early, sizeof early);
        memcpy(&words[2 * N], &late, sizeof late);
        return words;
    }
}
