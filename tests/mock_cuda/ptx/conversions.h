// The instruction cvt. Each form is a formula for `lanewise`.
#pragma once
#include <algorithm>

#include "floats.h"

namespace conversion {

static u64 between_integers(Form form, u64 a) { return form.type.extend(form.source_type.extend(a)); }

// A long double holds every value of every type, so a conversion rounds only once.
static long double exact_source(Form form, u64 a) {
    const Type from = form.source_type;
    if (!from.is_real()) return from.is_signed() ? (long double)(i64)from.extend(a) : (long double)from.extend(a);
    const double x = real::read_widened(form, from, a);
    if (form.has("rzi")) return std::trunc(x);
    if (form.has("rmi")) return std::floor(x);
    if (form.has("rpi")) return std::ceil(x);
    return form.has("rni") ? std::nearbyint(x) : x;
}

// It saturates.
static u64 to_integer(Form form, u64 a) {
    const Type to = form.type;
    const long double x = exact_source(form, a);
    if (std::isnan(x)) return form.source_type.bits == 64 || to.bits == 64 ? to.extend(1ull << (to.bits - 1)) : 0;
    const u64 highest = ~0ull >> (64 - to.bits + to.is_signed());
    const i64 lowest = to.is_signed() ? ~highest : 0;
    if (x >= highest) return highest;
    if (x <= lowest) return lowest;
    return x < 0 ? (u64)(i64)x : (u64)x;
}

// To nearest, with ties to even.
static u64 bfloat16_of(u32 word) {
    return std::isnan(std::bit_cast<float>(word)) ? 0x7fff : (word + 0x7fff + (word >> 16 & 1)) >> 16;
}

static u64 to_real(Form form, u64 a) {
    const Type to = form.type, from = form.source_type;
    long double x = exact_source(form, a);
    if (form.has("sat")) x = x > 1 ? 1 : x > 0 ? x : 0;
    if (to.bits == 64) return real::written(form, (double)x);
    if (to.bits == 32) {
        const bool keeps_payload = std::isnan(x) && from.bits == 64;
        return keeps_payload ? std::bit_cast<u32>((float)x) : real::written(form, (float)x);
    }
    if (std::isnan(x)) return 0x7fff;
    if (to.kind == Type::FLOAT) return std::bit_cast<u16>((_Float16)x);
    if (from.bits > 32 || !form.has("rn")) fail("unsupported conversion to bf16");
    return bfloat16_of(std::bit_cast<u32>((float)x));
}

static u64 to_bfloat16_pair(Form, u32 high, u32 low) { return bfloat16_of(high) << 16 | bfloat16_of(low); }

// The nearest code to a float32, with ties to even and saturation.
static u64 e4m3_of(u32 word) {
    const float magnitude = std::fabs(std::bit_cast<float>(word));
    if (std::isnan(magnitude)) return 0x7f;
    const float x = std::min(magnitude, 448.0f);
    const int exponent = x < 0x1p-6f ? -6 : std::ilogb(x);
    return word >> 31 << 7 | ((exponent + 6) * 8 + (u32)std::nearbyint(std::ldexp(x, 3 - exponent)));
}

static u64 to_e4m3_pair(Form, u32 high, u32 low) { return e4m3_of(high) << 8 | e4m3_of(low); }

// The float16 of a code, which is exact.
static u64 half_of_e4m3(u32 code) {
    const int field = code >> 3 & 15, mantissa = code & 7;
    if ((code & 0x7f) == 0x7f) return 0x7fff;
    const float magnitude = field ? std::ldexp(8.0f + mantissa, field - 10) : std::ldexp((float)mantissa, -9);
    return code >> 7 << 15 | std::bit_cast<u16>((_Float16)magnitude);
}

static u64 from_e4m3_pair(Form, u32 pair) { return half_of_e4m3(pair >> 8 & 0xff) << 16 | half_of_e4m3(pair & 0xff); }

}  // namespace conversion
