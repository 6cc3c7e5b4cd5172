// A kernel of the user's own. Every name in its text gets the prefix `user_`, so these are all that it can reach.
// plans/custom.py writes the kernel itself, which follows this file.
#include "custom/draws.cuh"

typedef i8 user_i8, user_int8;
typedef i16 user_i16, user_int16;
typedef i32 user_i32, user_int32;
typedef i64 user_i64, user_int64;
typedef u8 user_u8, user_uint8;
typedef u16 user_u16, user_uint16;
typedef u32 user_u32, user_uint32;
typedef u64 user_u64, user_uint64;
typedef f32 user_f32, user_float32;
typedef f64 user_f64, user_float64;
typedef Narrow<f16> user_f16, user_float16;
typedef Narrow<bf16> user_bf16, user_bfloat16;
typedef Narrow<e4m3> user_e4m3, user_float8_e4m3fn;
typedef Narrow<e5m2> user_e5m2, user_float8_e5m2;

constexpr f64 user_M_PI = 3.141592653589793;
#define user_INFINITY infinity<f32>()
#define user_NAN quiet_nan<f32>()

DEVICE f32 exact_root(f32 x) { return ieee_square_root(x); }
DEVICE f64 exact_root(f64 x) { return square_root(x); }

template <class T> DEVICE RealFor<T> user_log(T x) { return any_log((RealFor<T>)x); }
template <class T> DEVICE RealFor<T> user_exp(T x) { return any_exp((RealFor<T>)x); }
template <class T> DEVICE RealFor<T> user_sin(T x) { return any_sin((RealFor<T>)x); }
template <class T> DEVICE RealFor<T> user_cos(T x) { return any_cos((RealFor<T>)x); }
template <class T> DEVICE RealFor<T> user_sqrt(T x) { return exact_root((RealFor<T>)x); }
template <class T> DEVICE RealFor<T> user_floor(T x) { return rounded_down((RealFor<T>)x); }
template <class T> DEVICE RealFor<T> user_ceil(T x) { return -rounded_down(-(RealFor<T>)x); }
template <class T> DEVICE bool user_isnan(T x) { return is_nan((RealFor<T>)x); }
template <class T> DEVICE bool user_isfinite(T x) { return is_finite((RealFor<T>)x); }
template <class T> DEVICE bool user_isinf(T x) { return !user_isfinite(x) && !user_isnan(x); }

template <class T> DEVICE auto user_abs(T x) {
    if constexpr (IS_FLOAT<T>) return absolute((RealFor<T>)x);
    else return x < 0 ? -x : +x;
}

// C++ leaves open the order of a function's arguments, and fixes it within braces. Hence the macros.
template <class A, class B> struct InOrder {
    A a;
    B b;
    DEVICE InOrder(A a, B b) : a(a), b(b) {}

    DEVICE auto power() const { return any_pow((RealFor<A, B>)a, (RealFor<A, B>)b); }
    // As NumPy's minimum and maximum, these keep a NaN.
    DEVICE auto least() const { return b < a || b != b ? (decltype(a + b))b : (decltype(a + b))a; }
    DEVICE auto greatest() const { return a < b || b != b ? (decltype(a + b))b : (decltype(a + b))a; }
};
#define user_pow(...) (InOrder{__VA_ARGS__}.power())
#define user_min(...) (InOrder{__VA_ARGS__}.least())
#define user_max(...) (InOrder{__VA_ARGS__}.greatest())
