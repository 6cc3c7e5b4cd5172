// Instructions on floats. The host computes them, in the rounding mode that the interpreter has set.
#pragma once
#include <cmath>

#include "step.h"

namespace real {

// With .ftz, a subnormal float32 becomes a zero of its sign.
static u32 flushed(Form form, u32 bits) { return form.has("ftz") && !(bits & 0x7f800000) ? bits & 0x80000000 : bits; }

template <class Real>
static Real read(Form form, u64 bits) {
    if constexpr (sizeof(Real) == 4) return std::bit_cast<float>(flushed(form, bits));
    else return std::bit_cast<double>(bits);
}

// Of any float type.
static double read_widened(Form form, Type type, u64 bits) {
    if (type.bits == 64) return read<double>(form, bits);
    if (type.bits == 32) return read<float>(form, bits);
    if (type.kind == Type::BFLOAT) return std::bit_cast<float>((u32)bits << 16);
    return (float)std::bit_cast<_Float16>((u16)bits);
}

// A GPU has one float32 NaN.
static u64 written(Form form, float x) { return std::isnan(x) ? 0x7fffffff : flushed(form, std::bit_cast<u32>(x)); }
static u64 written(Form, double x) { return std::bit_cast<u64>(x); }

// Formulas for `lanewise` on registers, from formulas on floats.
template <class Real, auto formula>
static u64 of_one(Form form, u64 a) {
    return written(form, (Real)formula(read<Real>(form, a)));
}

template <class Real, auto formula>
static u64 of_two(Form form, u64 a, u64 b) {
    return written(form, (Real)formula(read<Real>(form, a), read<Real>(form, b)));
}

template <class Real>
static u64 multiply_add(Form form, u64 a, u64 b, u64 c) {
    return written(form, std::fma(read<Real>(form, a), read<Real>(form, b), read<Real>(form, c)));
}

static const int APPROX_ULPS = setting("MOCK_APPROX_ULPS", 0);

// The hardware's estimates are not known here, so this is the nearest value, moved by MOCK_APPROX_ULPS.
template <class Real, auto formula>
static u64 estimate(Form form, u64 a) {
    const u64 nearest = of_one<Real, formula>(form, a);
    const bool moves = form.has("approx") && sizeof(Real) == 4 && std::isnormal(read<Real>(form, nearest));
    return moves ? nearest + APPROX_ULPS : nearest;
}

static constexpr auto add = [](auto x, auto y) { return x + y; };
static constexpr auto subtract = [](auto x, auto y) { return x - y; };
static constexpr auto multiply = [](auto x, auto y) { return x * y; };
static constexpr auto divide = [](auto x, auto y) { return x / y; };
static constexpr auto copy_sign = [](auto sign, auto magnitude) { return std::copysign(magnitude, sign); };
static constexpr auto absolute = [](auto x) { return std::fabs(x); };
static constexpr auto negate = [](auto x) { return -x; };
static constexpr auto root = [](auto x) { return std::sqrt(x); };
static constexpr auto reciprocal = [](auto x) { return 1 / x; };
static constexpr auto reciprocal_root = [](auto x) { return 1 / std::sqrt((double)x); };
static constexpr auto exp2 = [](auto x) { return std::exp2(x); };
static constexpr auto log2 = [](auto x) { return std::log2(x); };

// In these two a NaN loses to any number, and -0 is less than +0.
static constexpr auto least = [](auto x, auto y) {
    if (std::isnan(x) || std::isnan(y)) return std::isnan(x) ? y : x;
    return x < y || (x == y && std::signbit(x)) ? x : y;
};
static constexpr auto greatest = [](auto x, auto y) {
    if (std::isnan(x) || std::isnan(y)) return std::isnan(x) ? y : x;
    return x > y || (x == y && !std::signbit(x)) ? x : y;
};

static u64 compare(Form form, u64 a, u64 b) {
    const double x = read_widened(form, form.type, a), y = read_widened(form, form.type, b);
    const Order order = x < y ? LESS : x == y ? EQUAL : x > y ? GREATER : UNORDERED;
    return (form.true_for & order) != 0;
}

}  // namespace real
