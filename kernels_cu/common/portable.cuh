// Everything that differs between NVRTC and a CPU compiler.
#pragma once
#include "common/tuning.cuh"

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef float f32;
typedef double f64;

// Takes the block size, and may take the blocks that must fit a multiprocessor, which sets the registers.
#ifndef KERNEL
#define KERNEL(...) extern "C" __global__ void __launch_bounds__(__VA_ARGS__)
#endif

// For a long function with many callers. A CPU keeps one copy of it, which compiles several times sooner.
#ifndef DEVICE_LONG
#define DEVICE_LONG DEVICE
#endif

// CuPy compiles with flush-to-zero. The ieee_ functions keep float32 subnormals: use them, or integer
// bits, on any value that comes from the user.
#ifdef __CUDACC__

#define DEVICE __device__ __forceinline__

DEVICE f32 ieee_add(f32 a, f32 b) { asm("add.rn.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
DEVICE f32 ieee_mul(f32 a, f32 b) { asm("mul.rn.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
DEVICE f32 ieee_div(f32 a, f32 b) { asm("div.rn.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
DEVICE f32 ieee_fma(f32 a, f32 b, f32 c) { asm("fma.rn.f32 %0, %0, %1, %2;" : "+f"(a) : "f"(b), "f"(c)); return a; }
DEVICE f32 ieee_square_root(f32 x) { asm("sqrt.rn.f32 %0, %0;" : "+f"(x)); return x; }
DEVICE f32 ieee_negate(f32 x) { asm("neg.f32 %0, %0;" : "+f"(x)); return x; }
DEVICE f32 ieee_absolute(f32 x) { asm("abs.f32 %0, %0;" : "+f"(x)); return x; }
DEVICE f32 ieee_min(f32 a, f32 b) { asm("min.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
DEVICE f32 ieee_max(f32 a, f32 b) { asm("max.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
DEVICE f64 ieee_min(f64 a, f64 b) { return fmin(a, b); }
DEVICE f64 ieee_max(f64 a, f64 b) { return fmax(a, b); }
DEVICE f64 ieee_widen(f32 x) { f64 y; asm("cvt.f64.f32 %0, %1;" : "=d"(y) : "f"(x)); return y; }
DEVICE f32 ieee_narrow(f64 x) { f32 y; asm("cvt.rn.f32.f64 %0, %1;" : "=f"(y) : "d"(x)); return y; }
DEVICE f32 ieee_narrow_truncated(f64 x) { f32 y; asm("cvt.rz.f32.f64 %0, %1;" : "=f"(y) : "d"(x)); return y; }
DEVICE f32 decode_half(u16 x) { f32 y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x)); return y; }
DEVICE u16 encode_half(f32 x) { u16 y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y) : "f"(x)); return y; }

// The bits of |x| / 2^BINADES, rounded toward zero. Of infinity and NaN, at least those of 2^(128 - BINADES).
template <int BINADES> DEVICE u32 magnitude_shifted_down(f32 x) {
    asm("{ abs.f32 %0, %0; mul.rz.f32 %0, %0, %1; }" : "+f"(x) : "f"(__uint_as_float((127 - BINADES) << 23)));
    return __float_as_uint(x);
}

// The lesser of |x| and a positive `limit`. NaN gives the limit.
DEVICE f32 magnitude_at_most(f32 x, f32 limit) { return ieee_min(ieee_absolute(x), limit); }

// Instructions of newer GPUs. Their callers hold the code for every other device, the CPU included.
#if __CUDA_ARCH__ >= 800
#define HAS_BFLOAT16_CONVERSION
// To nearest.
DEVICE u32 encode_bfloat16_pair(f32 low, f32 high) {
    u32 pair;
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}
#endif
#if __CUDA_ARCH__ >= 890
#define HAS_E4M3_CONVERSION
// To nearest, with saturation.
DEVICE u16 encode_e4m3_pair(f32 low, f32 high) {
    u16 pair;
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(high), "f"(low));
    return pair;
}
// To a pair of float16, which is exact.
DEVICE u32 decode_e4m3_pair(u16 pair) {
    u32 halves;
    asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(halves) : "h"(pair));
    return halves;
}
#endif
#if __CUDA_ARCH__ >= 900
#define HAS_PAIRED_MAXIMUM
DEVICE u32 greater_halves(u32 a, u32 b) { asm("max.u16x2 %0, %0, %1;" : "+r"(a) : "r"(b)); return a; }
DEVICE u32 lesser_halves(u32 a, u32 b) { asm("min.u16x2 %0, %0, %1;" : "+r"(a) : "r"(b)); return a; }
#endif

// IEEE results for a finite x from 2^-90 up (the root: also 0; the reciprocal: up to 2^90). These are the
// compiler's own Newton steps, without its branch for other arguments, which costs as much again and keeps
// neighbouring work from overlapping.
DEVICE f32 square_root(f32 x) {
    f32 estimate;
    asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(estimate) : "f"(x + 0x1p-120f));
    const f32 root = x * estimate;
    return __fmaf_rn(__fmaf_rn(-root, root, x), estimate * 0.5f, root);
}

DEVICE f32 reciprocal(f32 x) {
    f32 estimate;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(estimate) : "f"(x));
    return __fmaf_rn(estimate, -__fmaf_rn(x, estimate, -1.0f), estimate);
}

// Byte i of the result is the one of (high, low) that hexadecimal digit i of PLACES numbers.
template <u32 PLACES> DEVICE u32 pick_bytes(u32 low, u32 high) { return __byte_perm(low, high, PLACES); }
DEVICE u32 swap_bytes_in_halves(u32 word) { return pick_bytes<0x2301>(word, 0); }

// `word` shifted up, with the highest BITS of `next` under it.
template <int BITS> DEVICE u32 shift_in(u32 word, u32 next) { return __funnelshift_l(next, word, BITS); }

// `word`, plus the halves of `pair` times the two low bytes of `factors`.
DEVICE u32 add_products(u32 word, u32 pair, u32 factors) {
    asm("dp2a.lo.u32.u32 %0, %1, %2, %0;" : "+r"(word) : "r"(pair), "r"(factors));
    return word;
}

// Starts to bring global memory into the L2 cache. Any address will do.
DEVICE void fetch_into_cache(const void* global) { asm volatile("prefetch.global.L2 [%0];" ::"l"(global)); }

// Written as a 64-bit product, this costs an extra addition.
DEVICE void multiply_wide(u32 a, u32 b, u32& low, u32& high) {
    asm("{ .reg .b64 p; mul.wide.u32 p, %2, %3; mov.b64 {%0, %1}, p; }" : "=r"(low), "=r"(high) : "r"(a), "r"(b));
}

// As a plain assignment, a wide store can be split again to share code with a narrow one beside it.
template <int WORDS> DEVICE void store_words(void* global, const u32* w) {
    if constexpr (WORDS == 4)
        asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};"
                     ::"l"(global), "r"(w[0]), "r"(w[1]), "r"(w[2]), "r"(w[3]));
    else if constexpr (WORDS == 2)
        asm volatile("st.global.v2.u32 [%0], {%1, %2};" ::"l"(global), "r"(w[0]), "r"(w[1]));
    else
        asm volatile("st.global.u32 [%0], %1;" ::"l"(global), "r"(w[0]));
}

// For a pointer that was read from memory. The compiler would otherwise look up its space at every access.
template <class T> DEVICE T* in_global_memory(T* pointer) {
    __builtin_assume(__isGlobal(pointer));
    return pointer;
}

DEVICE void* dynamic_shared() {
    extern __shared__ __align__(16) u8 shared_bytes[];
    return shared_bytes;
}

#else

#define DEVICE inline

// The emulator replaces `float` with a type that flushes. This is the hardware's own.
typedef decltype(1.0f) cpu_float;

DEVICE f32 ieee_add(f32 a, f32 b) { return (cpu_float)a + (cpu_float)b; }
DEVICE f32 ieee_mul(f32 a, f32 b) { return (cpu_float)a * (cpu_float)b; }
DEVICE f32 ieee_div(f32 a, f32 b) { return (cpu_float)a / (cpu_float)b; }
DEVICE f32 ieee_fma(f32 a, f32 b, f32 c) { return __builtin_fmaf((cpu_float)a, (cpu_float)b, (cpu_float)c); }
DEVICE f32 ieee_square_root(f32 x) { return __builtin_sqrtf((cpu_float)x); }
DEVICE f32 ieee_negate(f32 x) { return -(cpu_float)x; }
DEVICE f32 ieee_absolute(f32 x) { return __builtin_fabsf((cpu_float)x); }
DEVICE f32 ieee_narrow_truncated(f64 x) {
    const cpu_float nearest = x;
    return __builtin_bit_cast(cpu_float, __builtin_bit_cast(u32, nearest) - (fabs(nearest) > fabs(x)));
}
// In integers, since a CPU stalls on a subnormal product.
template <int BINADES> DEVICE u32 magnitude_shifted_down(f32 x) {
    const u32 bits = __builtin_bit_cast(u32, (cpu_float)x) & 0x7fffffff, field = bits >> 23;
    const u32 room = field > BINADES ? BINADES : field ? field - 1 : 0;
    return (bits - (room << 23)) >> (BINADES - room < 31 ? BINADES - room : 31);
}
DEVICE f32 magnitude_at_most(f32 x, f32 limit) {
    const u32 bits = __builtin_bit_cast(u32, (cpu_float)x) & 0x7fffffff;
    const u32 most = __builtin_bit_cast(u32, (cpu_float)limit);
    return __builtin_bit_cast(cpu_float, bits < most ? bits : most);
}
// As on a GPU, and unlike the C library, these pass over a signalling NaN too.
template <class T> DEVICE T unless_nan(T tested, T usual, T other) { return tested == tested ? usual : other; }
DEVICE f64 ieee_min(f64 a, f64 b) { return unless_nan(a, b < a ? b : a, b); }
DEVICE f64 ieee_max(f64 a, f64 b) { return unless_nan(a, a < b ? b : a, b); }
DEVICE f32 ieee_min(f32 x, f32 y) { const cpu_float a(x), b(y); return unless_nan(a, b < a ? b : a, b); }
DEVICE f32 ieee_max(f32 x, f32 y) { const cpu_float a(x), b(y); return unless_nan(a, a < b ? b : a, b); }
DEVICE f64 ieee_widen(f32 x) { return (cpu_float)x; }
DEVICE f32 ieee_narrow(f64 x) { return (cpu_float)x; }
DEVICE f32 decode_half(u16 x) { return (cpu_float)__builtin_bit_cast(_Float16, x); }
DEVICE u16 encode_half(f32 x) { return __builtin_bit_cast(u16, (_Float16)(cpu_float)x); }
DEVICE f32 square_root(f32 x) { return sqrtf(x); }
DEVICE f32 reciprocal(f32 x) { return (f32)1 / x; }
template <u32 PLACES> DEVICE u32 pick_bytes(u32 low, u32 high) {
    u32 picked = 0;
    for (int i = 0; i < 4; ++i) picked |= (u32)(u8)(((u64)high << 32 | low) >> 8 * (PLACES >> 4 * i & 7)) << 8 * i;
    return picked;
}
DEVICE u32 swap_bytes_in_halves(u32 word) { return (word & 0x00ff00ff) << 8 | (word >> 8 & 0x00ff00ff); }
template <int BITS> DEVICE u32 shift_in(u32 word, u32 next) { return word << BITS | next >> (32 - BITS); }
DEVICE u32 add_products(u32 word, u32 pair, u32 factors) {
    return word + (u16)pair * (u8)factors + (pair >> 16) * (u8)(factors >> 8);
}
DEVICE void fetch_into_cache(const void*) {}
DEVICE void multiply_wide(u32 a, u32 b, u32& low, u32& high) { low = a * b, high = (u64)a * b >> 32; }

template <int WORDS> DEVICE void store_words(void* global, const u32* w) {
    struct alignas(4 * WORDS) Piece { u32 word[WORDS]; };
    for (int i = 0; i < WORDS; ++i) ((Piece*)global)->word[i] = w[i];
}

template <class T> DEVICE T* in_global_memory(T* pointer) { return pointer; }

#endif

DEVICE f64 ieee_add(f64 a, f64 b) { return a + b; }
DEVICE f64 ieee_mul(f64 a, f64 b) { return a * b; }
DEVICE f64 ieee_div(f64 a, f64 b) { return a / b; }
DEVICE f64 ieee_negate(f64 x) { return -x; }
template <class Real> DEVICE Real ieee_subtract(Real a, Real b) { return ieee_add(a, ieee_negate(b)); }

DEVICE f64 square_root(f64 x) { return sqrt(x); }
DEVICE f64 reciprocal(f64 x) { return 1.0 / x; }
DEVICE f32 absolute(f32 x) { return fabsf(x); }
DEVICE f64 absolute(f64 x) { return fabs(x); }

template <class T> DEVICE T lesser(T a, T b) { return b < a ? b : a; }
template <class T> DEVICE T greater(T a, T b) { return a < b ? b : a; }
DEVICE int bit_length(u64 x) { return 64 - __clzll((i64)x); }
DEVICE i64 ceil_div(i64 a, i64 b) { return (a + b - 1) / b; }

// NVRTC has no <type_traits>.
template <bool CONDITION, class A, class B> struct Choice { typedef A Type; };
template <class A, class B> struct Choice<false, A, B> { typedef B Type; };
template <bool CONDITION, class A, class B> using Either = typename Choice<CONDITION, A, B>::Type;
template <class A, class B> struct Same { static constexpr bool VALUE = false; };
template <class A> struct Same<A, A> { static constexpr bool VALUE = true; };
