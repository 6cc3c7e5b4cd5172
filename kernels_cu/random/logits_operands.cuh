// How the kernels for logits find a row in arrays of any strides. backends/plans/logits_operands.py builds these.
#pragma once
#include "common/formats.cuh"

// Rows come in groups of several places, such as the positions of one request's draft.
struct RowIndex {
    i64 row, group, place;

    DEVICE RowIndex(i64 row, i64 places)
        : row(row), group(places == 1 ? row : row / places), place(row - group * places) {}

    DEVICE RowIndex at_place(i64 other) const {
        RowIndex moved = *this;
        moved.row += other - place;
        moved.place = other;
        return moved;
    }
};

// Strides are in bytes, and may be 0 or negative. An array that was not given has the address 0.
struct Strided {
    u64 address;
    i64 group_stride, place_stride;

    DEVICE i64 offset(const RowIndex& index) const { return index.group * group_stride + index.place * place_stride; }

    template <class T> DEVICE const T* at(const RowIndex& index) const {
        return address ? (const T*)(address + offset(index)) : nullptr;
    }
};

// The type of an option's elements is data, so that a new mixture of options compiles nothing. An element travels as
// its bits, in the high end of a word.
struct ElementType {
    static constexpr i64 NUMBER = 0, SIGNED = 1, UNSIGNED = 2, IEEE = 3, BFLOAT = 4;
    i64 kind, bytes;

    DEVICE u64 bits_at(const u8* at) const {
        const u64 value = bytes == 8 ? *(const u64*)at
                        : bytes == 4 ? *(const u32*)at
                        : bytes == 2 ? *(const u16*)at : *at;
        return value << (64 - 8 * bytes);
    }

    DEVICE i64 whole(u64 high) const {
        return kind == SIGNED ? (i64)high >> (64 - 8 * bytes) : high >> (64 - 8 * bytes);
    }

    // An element of an integer type, rounded once to Real.
    template <class Real> DEVICE Real count(u64 high) const {
        return kind == SIGNED ? (Real)whole(high) : (Real)(u64)whole(high);
    }

    DEVICE f64 real(u64 high) const {
        const bool is_half = kind == IEEE && bytes == 2;
        const f32 single = either(is_half, decode_half((u16)(high >> 48)), from_bits<f32>(high >> 32));
        const f64 fraction = either(bytes == 8, from_bits<f64>(high), ieee_widen(single));
        return either(kind == SIGNED || kind == UNSIGNED, count<f64>(high), fraction);
    }
};

template <int BYTES>
using SignedOfSize = Either<BYTES == 1, i8, Either<BYTES == 2, i16, Either<BYTES == 4, i32, i64>>>;

// One row of an array with a value for each token. It is false if the array was not given, and all its bits are 0.
struct TokenValues {
    const u8* data = nullptr;
    ElementType type = {};

    DEVICE explicit operator bool() const { return data; }
    DEVICE u64 operator[](i64 token) const { return data ? type.bits_at(data + token * type.bytes) : 0; }

    // Calls body(zero), with a 0 of the unsigned type that has the elements' size.
    template <class Body> DEVICE void by_size(Body body) const {
        if (type.bytes == 1) body(u8{});
        else if (type.bytes == 8) body(u64{});
        else if (type.bytes == 4) body(u32{});
        else body(u16{});
    }

    // Runs of wider elements need no more than those of two bytes.
    template <int N> DEVICE bool is_aligned_run(i64 start) const {
        return type.bytes == 1 ? is_aligned<N>(data, start) : is_aligned<N>((const u16*)(data + start * type.bytes), 0);
    }
};

// One value for each row, or a row of them.
struct RowOption {
    // A NUMBER is the 64 bits of `array.address` itself.
    Strided array;
    ElementType type;

    DEVICE u64 bits(const RowIndex& index) const {
        if (type.kind == ElementType::NUMBER) return array.address;
        return type.bits_at((const u8*)array.address + array.offset(index));
    }

    DEVICE i64 integer(const RowIndex& index) const { return type.whole(bits(index)); }
    DEVICE f64 real(const RowIndex& index) const { return type.real(bits(index)); }
    DEVICE TokenValues row(const RowIndex& index) const { return {array.at<u8>(index), type}; }
};

// The token that pads a request with fewer drafts than the others.
constexpr i64 NO_DRAFT = -1;

// Whether the drafts[groups][places - 1] before this row have ended, so that nothing reads it.
DEVICE bool is_past_drafts(const RowOption& drafts, const RowIndex& index) {
    return index.place > 0 && drafts.integer(index.at_place(index.place - 1)) == NO_DRAFT;
}
