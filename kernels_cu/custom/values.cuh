// How a user's kernel sees numbers: the narrow floats, and reading and writing one element.
#pragma once
#include "rounding/rounding.cuh"

// A float32 that rounds to a narrower float as x itself does: toward zero, and made odd if that lost anything.
DEVICE f32 rounded_to_odd(f64 x) {
    const f32 truncated = ieee_narrow_truncated(x);
    return from_bits<f32>(to_bits(truncated) | (ieee_widen(truncated) != x));
}

// A 16- or 8-bit float, which counts as a float32 in arithmetic. It rounds to nearest, and 8 bits saturate.
template <class Stored> struct Narrow {
    Stored stored;

    Narrow() = default;
    DEVICE Narrow(Stored bits) : stored(bits) {}
    template <class Number> DEVICE Narrow(Number number) {
        const f32 x = Same<decltype(+number), f32>::VALUE ? (f32)number : rounded_to_odd((f64)number);
        if constexpr (sizeof(Stored) == 2) stored = convert_result<Stored>(x);
        else stored = float_from_code<Stored>(x, FloatGrid<Stored, f32>::nearest(x), true);
    }
    DEVICE operator f32() const { return convert<f32>(stored); }

    template <class Number> DEVICE Narrow& operator+=(Number x) { return *this = (f32)*this + x; }
    template <class Number> DEVICE Narrow& operator-=(Number x) { return *this = (f32)*this - x; }
    template <class Number> DEVICE Narrow& operator*=(Number x) { return *this = (f32)*this * x; }
    template <class Number> DEVICE Narrow& operator/=(Number x) { return *this = (f32)*this / x; }
};

// What holds a value in memory.
template <class T> struct Storage { typedef T Type; };
template <class Stored> struct Storage<Narrow<Stored>> { typedef Stored Type; };
template <> struct Storage<bool> { typedef u8 Type; };
template <class T> using StoredAs = typename Storage<T>::Type;

template <class T> constexpr bool IS_FLOAT = Format<StoredAs<T>>::IS_FLOAT;

// The type in which a function of A and B works: float64 if one is that, or if both are integers.
template <class A, class B = A>
using RealFor = Either<Same<A, f64>::VALUE || Same<B, f64>::VALUE || !(IS_FLOAT<A> || IS_FLOAT<B>), f64, f32>;

// A NaN's bits differ between devices, so it is stored as the one pattern.
template <class T> DEVICE StoredAs<T> to_store(T x) {
    if constexpr (IS_FLOAT<T> && sizeof(T) < 4) return is_nan((f32)x) ? quiet_nan<StoredAs<T>>() : x.stored;
    else if constexpr (IS_FLOAT<T>) return convert_result<T>(x);
    else return x;
}

template <class T> DEVICE T element_at(T number, i64) { return number; }
template <class T> DEVICE T element_at(const T* data, i64 at) { return data[at]; }
template <class T, int SPANS> DEVICE T element_at(const Broadcast<T, SPANS>& operand, i64 at) {
    u64 source = 0;
#pragma unroll
    for (int k = 0; k < SPANS; ++k)
        source += at / operand.span[k].repeat % operand.span[k].length * operand.span[k].stride;
    return operand.data[source];
}

// A `raw` input, which the body indexes. An index out of range gives 0, and raises `status` unless that is null.
template <class T> struct Table {
    const StoredAs<T>* data;
    i64 length;
    u64* status;

    DEVICE i64 user_size() const { return length; }

    template <class Index> DEVICE T operator[](Index index) const {
        static_assert(!IS_FLOAT<Index>, "an index must be an integer");
        if ((u64)index < (u64)length) return T(data[index]);
        if (status) atomicMax(status, (u64)1);
        return T(0);
    }
};

// The flat position in the whole of a shard's element.
DEVICE u64 place_of(u64 origin, i64 at) { return origin + at; }

template <int SPANS> DEVICE u64 place_of(const Shard<SPANS>& shard, i64 at) {
    u64 row = at / shard.width, place = shard.first + at % shard.width;
#pragma unroll
    for (int k = 0; k < SPANS; ++k) {
        place += row % shard.span[k].length * shard.span[k].stride;
        row /= shard.span[k].length;
    }
    return place;
}
