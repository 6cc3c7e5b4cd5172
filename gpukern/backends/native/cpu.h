// What the kernels use of CUDA, for a block of one thread.

#define NATIVE
#define KERNEL(...) static inline __attribute__((flatten)) void
#define DEVICE_LONG __attribute__((noinline, flatten))
#define __shared__
#define memcpy __builtin_memcpy
#define sqrt __builtin_sqrt
#define sqrtf __builtin_sqrtf
#define fabs __builtin_fabs
#define fabsf __builtin_fabsf

struct Place { unsigned x; };
constexpr Place threadIdx = {0}, blockDim = {1};
static __thread Place blockIdx, gridDim;
static __thread void* shared_bytes;
inline void* dynamic_shared() { return shared_bytes; }

inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __ffsll(long long x) { return __builtin_ffsll(x); }
inline int __popc(unsigned x) { return __builtin_popcount(x); }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return (unsigned __int128)a * b >> 64;
}

inline void __syncthreads() {}
inline int __syncthreads_or(int predicate) { return predicate; }
inline unsigned __ballot_sync(unsigned, int predicate) { return predicate != 0; }
template <class T> T __shfl_sync(unsigned, T value, int) { return value; }
#define __shfl_xor_sync __shfl_sync
#define __shfl_up_sync __shfl_sync

template <class T> T atomicAdd_block(T* at, T value) { return (*at += value) - value; }
template <class T> void atomicMin_block(T* at, T value) { *at = value < *at ? value : *at; }
template <class T> void atomicMax_block(T* at, T value) { *at = value > *at ? value : *at; }
template <class T> T atomicAdd(T* at, T value) { return __atomic_fetch_add(at, value, __ATOMIC_RELAXED); }
template <class T> T atomicExch(T* at, T value) { return __atomic_exchange_n(at, value, __ATOMIC_RELAXED); }
template <class T> void atomicOr(T* at, T value) { __atomic_fetch_or(at, value, __ATOMIC_RELAXED); }
template <class T> void atomicMax(T* at, T value) {
    T old = __atomic_load_n(at, __ATOMIC_RELAXED);
    while (old < value && !__atomic_compare_exchange_n(at, &old, value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {}
}
