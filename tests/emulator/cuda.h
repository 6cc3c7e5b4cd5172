// The part of CUDA C++ that the kernels use, for g++.
#pragma once
#include "scheduler.h"

#define __global__
#define __launch_bounds__(...)
// One section, so that the scheduler can poison it for each block.
#define __shared__ static __attribute__((section("emulated_shared")))
__shared__ __attribute__((used)) char never_empty;
extern __attribute__((visibility("hidden"))) char __start_emulated_shared[], __stop_emulated_shared[];

#define memcpy __builtin_memcpy

// float32 as CuPy compiles it: every operation and conversion flushes subnormals to zero.
struct FlushingFloat {
    float raw;

    static float flush(float x) { return __builtin_fabsf(x) < 0x1p-126f ? __builtin_copysignf(0, x) : x; }

    FlushingFloat() = default;
    constexpr FlushingFloat(float x) : raw(x) {}
    template <class T> explicit FlushingFloat(T x) : raw(flush((float)x)) {}
    explicit operator float() const { return raw; }
    template <class T> explicit operator T() const { return (T)flush(raw); }
    FlushingFloat operator-() const { return -flush(raw); }
};

#define ARITHMETIC(op) \
    inline FlushingFloat operator op(FlushingFloat a, FlushingFloat b) { \
        return a.flush(a.flush(a.raw) op a.flush(b.raw)); \
    }
#define COMPARISON(op) \
    inline bool operator op(FlushingFloat a, FlushingFloat b) { return a.flush(a.raw) op a.flush(b.raw); }
ARITHMETIC(+) ARITHMETIC(-) ARITHMETIC(*) ARITHMETIC(/)
COMPARISON(<) COMPARISON(<=) COMPARISON(>) COMPARISON(>=) COMPARISON(==) COMPARISON(!=)

inline FlushingFloat sqrtf(FlushingFloat x) { return __builtin_sqrtf(x.flush(x.raw)); }
inline FlushingFloat fabsf(FlushingFloat x) { return __builtin_fabsf(x.flush(x.raw)); }
#define float FlushingFloat

#define sqrt __builtin_sqrt
#define fabs __builtin_fabs

inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return (unsigned __int128)a * b >> 64;
}

// Fibers never run at once, so plain updates are atomic.
template <class T> T atomicAdd(T* at, T value) { const T old = *at; *at = old + value; return old; }
template <class T> T atomicExch(T* at, T value) { const T old = *at; *at = value; return old; }
template <class T> T atomicOr(T* at, T value) { const T old = *at; *at = old | value; return old; }
template <class T> T atomicMin(T* at, T value) { const T old = *at; *at = value < old ? value : old; return old; }
template <class T> T atomicMax(T* at, T value) { const T old = *at; *at = old < value ? value : old; return old; }
#define atomicAdd_block atomicAdd
#define atomicMin_block atomicMin
#define atomicMax_block atomicMax

inline void __syncthreads(int line = __builtin_LINE()) { emulator::block_barrier(line, false); }
inline int __syncthreads_or(int predicate, int line = __builtin_LINE()) {
    return emulator::block_barrier(line, predicate);
}

template <class T> T __shfl_sync(unsigned mask, T value, int lane, int line = __builtin_LINE()) {
    unsigned long long bits = 0;
    memcpy(&bits, &value, sizeof value);
    memcpy(&value, emulator::warp_exchange(line, mask, bits) + lane % 32, sizeof value);
    return value;
}

template <class T> T __shfl_xor_sync(unsigned mask, T value, int distance, int line = __builtin_LINE()) {
    return __shfl_sync(mask, value, threadIdx.x ^ distance, line);
}

template <class T> T __shfl_up_sync(unsigned mask, T value, unsigned distance, int line = __builtin_LINE()) {
    return __shfl_sync(mask, value, threadIdx.x - (threadIdx.x % 32 >= distance ? distance : 0), line);
}

inline unsigned __ballot_sync(unsigned mask, int predicate, int line = __builtin_LINE()) {
    const unsigned long long* const votes = emulator::warp_exchange(line, mask, predicate != 0);
    unsigned ballot = 0;
    for (int lane = 0; lane < 32; ++lane) ballot |= (unsigned)votes[lane] << lane;
    return ballot;
}

namespace emulator {

template <unsigned long... I> struct Indices {};

// Like the driver, this reads each argument's bytes as the parameter's type, unchecked.
template <class... Parameters, unsigned long... I>
void unpack(void (*kernel)(Parameters...), void** arguments, Indices<I...>) { kernel(*(Parameters*)arguments[I]...); }

template <class... Parameters> void call(void (*kernel)(Parameters...), void** arguments) {
    unpack(kernel, arguments, Indices<__integer_pack(sizeof...(Parameters))...>());
}

}  // namespace emulator

#define EXPORT_LAUNCHER(kernel)                                                                    \
    extern "C" const char* launch_##kernel(const emulator::Launch* launch, void** arguments) {    \
        return emulator::run(*launch, [](void** values) { emulator::call(kernel, values); },      \
                             arguments, __start_emulated_shared, __stop_emulated_shared);         \
    }
