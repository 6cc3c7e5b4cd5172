// Instructions on integers, bits and predicates. Each is a formula for `lanewise`.
#pragma once
#include <algorithm>

#include "step.h"

namespace integer {

static u64 add(Form, u64 a, u64 b) { return a + b; }
static u64 subtract(Form, u64 a, u64 b) { return a - b; }
static u64 negate(Form, u64 a) { return -a; }
static u64 absolute(Form form, u64 a) { return (i64)form.type.extend(a) < 0 ? -a : a; }
static u64 least(Form form, u64 a, u64 b) { return form.type.extend(form.type.less(b, a) ? b : a); }
static u64 greatest(Form form, u64 a, u64 b) { return form.type.extend(form.type.less(a, b) ? b : a); }

static u64 greatest_halves(Form, u64 a, u64 b) {
    return std::max(a & 0xffff0000, b & 0xffff0000) | std::max(a & 0xffff, b & 0xffff);
}

static u64 least_halves(Form, u64 a, u64 b) {
    return std::min(a & 0xffff0000, b & 0xffff0000) | std::min(a & 0xffff, b & 0xffff);
}

// Two halves times two bytes.
static u64 add_products(Form, u32 halves, u32 bytes, u32 sum) {
    return sum + (halves & 0xffff) * (bytes & 255) + (halves >> 16) * (bytes >> 8 & 255);
}

// The product of two extended values serves for .lo and .wide alike.
static u64 multiply(Form form, u64 a, u64 b) {
    const u64 x = form.type.extend(a), y = form.type.extend(b);
    if (!form.has("hi")) return x * y;
    if (form.type.is_signed()) return (__int128)(i64)x * (i64)y >> form.type.bits;
    return (unsigned __int128)x * y >> form.type.bits;
}

static u64 multiply_add(Form form, u64 a, u64 b, u64 c) { return multiply(form, a, b) + c; }

static u64 divide(Form form, u64 a, u64 b) {
    const u64 x = form.type.extend(a), y = form.type.extend(b);
    if (!y) fail("integer division by zero");
    if (!form.type.is_signed()) return x / y;
    // The host would trap on the least value over -1.
    return (i64)y == -1 ? -x : (i64)x / (i64)y;
}

static u64 remainder(Form form, u64 a, u64 b) { return a - divide(form, a, b) * b; }

static u64 both(Form, u64 a, u64 b) { return a & b; }
static u64 either(Form, u64 a, u64 b) { return a | b; }
static u64 differing(Form, u64 a, u64 b) { return a ^ b; }
static u64 inverse(Form, u64 a) { return ~a; }

static u64 shift_left(Form form, u64 a, u32 places) { return places >= (u32)form.type.bits ? 0 : a << places; }

static u64 shift_right(Form form, u64 a, u32 places) {
    const u64 x = form.type.extend(a);
    if (form.type.is_signed()) return (i64)x >> std::min(places, 63u);
    return places >= (u32)form.type.bits ? 0 : x >> places;
}

static u64 funnel_shift(Form form, u32 low, u32 high, u32 places) {
    const u64 pair = (u64)high << 32 | low;
    places = form.has("wrap") ? places % 32 : std::min(places, 32u);
    return form.has("l") ? pair << places >> 32 : pair >> places;
}

static u64 insert_field(Form form, u64 field, u64 into, unsigned char start, unsigned char length) {
    if (start >= form.type.bits) return into;
    const u64 mask = (length >= 64 ? ~0ull : (1ull << length) - 1) << start;
    return (into & ~mask) | (field << start & mask);
}

static u64 extract_field(Form form, u64 a, unsigned char start, unsigned char length) {
    if (!length) return 0;
    const Type type = form.type;
    if (start >= type.bits) return type.is_signed() ? (i64)type.extend(a) >> 63 : 0;
    return Type{type.kind, std::min<int>(length, type.bits - start)}.extend(a >> start);
}

static u64 find_highest_bit(Form form, u64 a) {
    const u64 x = form.type.extend(a), magnitude = form.type.is_signed() && (i64)x < 0 ? ~x : x;
    if (!magnitude) return 0xffffffff;
    const int place = std::bit_width(magnitude) - 1;
    return form.has("shiftamt") ? form.type.bits - 1 - place : place;
}

static u64 reverse_bits(Form form, u64 a) {
    u64 reversed = 0;
    for (int place = 0; place < form.type.bits; ++place) reversed = reversed << 1 | (a >> place & 1);
    return reversed;
}

static u64 leading_zeros(Form form, u64 a) { return form.type.bits - std::bit_width(form.type.extend(a)); }
static u64 count_ones(Form form, u64 a) { return std::popcount(form.type.extend(a)); }

// Each nibble of `selectors` picks one of eight bytes. Its highest bit asks for that byte's sign instead.
static u64 permute_bytes(Form, u32 low, u32 high, u64 selectors) {
    const u64 bytes = (u64)high << 32 | low;
    u64 result = 0;
    for (int place = 0; place < 4; ++place) {
        const u64 selector = selectors >> 4 * place & 15, byte = bytes >> 8 * (selector & 7) & 255;
        result |= (selector & 8 ? (byte >> 7) * 255 : byte) << 8 * place;
    }
    return result;
}

static u64 compare(Form form, u64 a, u64 b) {
    const Order order = form.type.less(a, b) ? LESS : form.type.less(b, a) ? GREATER : EQUAL;
    return (form.true_for & order) != 0;
}

}  // namespace integer
