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
        moved.row += other - place, moved.place = other;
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

// One value for each row. Its type is data, so that a new mixture of options compiles nothing.
struct RowOption {
    static constexpr i64 NUMBER = 0, SIGNED = 1, UNSIGNED = 2, IEEE = 3, BFLOAT = 4;
    // A NUMBER is the 64 bits of `array.address` itself.
    Strided array;
    i64 kind, bytes;

    // In the high bits.
    DEVICE u64 bits(const RowIndex& index) const {
        if (kind == NUMBER) return array.address;
        const u8* const at = (const u8*)array.address + array.offset(index);
        const u64 value = bytes == 8 ? *(const u64*)at
                        : bytes == 4 ? *(const u32*)at
                        : bytes == 2 ? *(const u16*)at : *at;
        return value << (64 - 8 * bytes);
    }

    DEVICE i64 whole(u64 high) const {
        return kind == SIGNED ? (i64)high >> (64 - 8 * bytes) : high >> (64 - 8 * bytes);
    }
    DEVICE i64 integer(const RowIndex& index) const { return whole(bits(index)); }

    DEVICE f64 real(const RowIndex& index) const {
        const u64 high = bits(index);
        const bool is_half = kind == IEEE && bytes == 2;
        const f32 single = either(is_half, decode_half((u16)(high >> 48)), from_bits<f32>(high >> 32));
        const f64 fraction = either(bytes == 8, from_bits<f64>(high), ieee_widen(single));
        return either(kind == SIGNED, (f64)whole(high), either(kind == UNSIGNED, (f64)(u64)whole(high), fraction));
    }
};
