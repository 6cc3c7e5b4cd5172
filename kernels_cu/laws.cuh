// The element-wise laws. Each has two parameters of type Parameter, says which pairs are `valid`, and
// `draw`s four elements of type Out from the words of one group, working in Real.
#pragma once
#include "variates.cuh"

template <class Out, class Real> struct RawBits {
    typedef i64 Parameter;
    static DEVICE bool valid(i64, i64) { return true; }
    static DEVICE Words draw(const Stream& stream, u64 group, const Run<i64, 4>&, const Run<i64, 4>&) {
        return stream.words(group, 0);
    }
};

// Lemire's multiply-and-reject (2019) on 64-bit words. EXCLUDED is 1 when `high` itself is left out.
template <class Out, int EXCLUDED> struct IntegerLaw {
    typedef i64 Parameter;
    // An attempt fails less than half the time, whatever the span.
    static constexpr int ATTEMPTS = 128;

    // The initializers put integers into floats too; every float holds those of int8.
    typedef Format<Either<Format<Out>::IS_FLOAT, i8, Out>> Range;

    static DEVICE bool valid(i64 low, i64 high) {
        return (EXCLUDED ? low < high : low <= high) && low >= Range::LOWEST && high - EXCLUDED <= Range::HIGHEST;
    }

    static DEVICE Run<Out, 4> draw(const Stream& stream, u64 group, const Run<i64, 4>& low,
                                   const Run<i64, 4>& high) {
        Run<Out, 4> values;
        u32 pending = 0xf;
        for (int attempt = 0; pending && attempt < ATTEMPTS; ++attempt) {
            const auto words = stream.four<u64>(group, attempt);
#pragma unroll
            for (int i = 0; i < 4; ++i) {
                if (!(pending >> i & 1)) continue;
                const bool ok = valid(low[i], high[i]);
                // A span of 0 stands for 2^64.
                const u64 span = ok ? (u64)high[i] - (u64)low[i] + (1 - EXCLUDED) : 1;
                const u64 above = span ? __umul64hi(words[i], span) : words[i], rest = words[i] * span;
                values[i] = convert<Out>(ok ? (i64)((u64)low[i] + above) : -1);
                if (rest >= span || rest >= (0 - span) % span) pending &= ~(1u << i);
            }
        }
        return values;
    }
};
template <class Out, class Real> using Integers = IntegerLaw<Out, 1>;
template <class Out, class Real> using ClosedIntegers = IntegerLaw<Out, 0>;

template <class Out, class Real> struct Uniform {
    typedef f64 Parameter;

    static DEVICE f64 least_from(f64 low) {
        const Out nearest = convert<Out>(low);
        return convert<f64>(convert<f64>(nearest) < low ? neighbour(nearest, 1) : nearest) + 0.0;
    }

    static DEVICE bool valid(f64 low, f64 high) {
        const f64 largest = convert<f64>(from_bits<Out>(Format<Out>::LARGEST));
        return low >= -largest && high <= largest && least_from(low) < high &&
               is_finite(convert<Real>(high - low));
    }

    static DEVICE Run<Out, 4> draw(const Stream& stream, u64 group, const Run<f64, 4>& low,
                                   const Run<f64, 4>& high) {
        const auto words = stream.four<BitsOf<Real>>(group, 0);
        Run<Out, 4> values;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            // Rounding is monotonic, so clamping to values of Out first keeps the result in [low, high).
            const Real least = convert<Real>(least_from(low[i]));
            const Real most = convert<Real>(neighbour(convert<Out>(high[i]), -1));
            const Real above = ieee_mul(unit_uniform<Real>(words[i]), convert<Real>(high[i] - low[i]));
            const Real value = ieee_max(ieee_min(ieee_add(above, convert<Real>(low[i])), most), least);
            values[i] = valid(low[i], high[i]) ? convert<Out>(value) : quiet_nan<Out>();
        }
        return values;
    }
};

template <class Out, class Real> struct Normal {
    typedef Real Parameter;
    static DEVICE bool valid(Real loc, Real scale) { return is_finite(loc) && is_weight(scale); }

    static DEVICE Run<Out, 4> draw(const Stream& stream, u64 group, const Run<Real, 4>& loc,
                                   const Run<Real, 4>& scale) {
        const auto normals = four_normals<Real>(stream, group);
        Run<Out, 4> values;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const Real value = ieee_add(ieee_mul(normals[i], scale[i]), loc[i]);
            values[i] = valid(loc[i], scale[i]) ? convert<Out>(value) : quiet_nan<Out>();
        }
        return values;
    }
};

template <class Out, class Real, bool LOG> struct GammaLaw {
    typedef Real Parameter;
    static DEVICE bool valid(Real shape, Real scale) { return is_weight(shape) && is_weight(scale); }

    static DEVICE Real finish(GammaParts<Real> parts, Real shape, Real scale) {
        if constexpr (LOG) {
            return shifted_log_gamma(parts, shape) * power_of_two<Real>(LOG_SHIFT) + logarithm_of_any(scale);
        } else {
            // The boost goes in as two square roots, so that a large scale can lift a tiny draw.
            Real root = (Real)1;
            if (shape < (Real)1)
                root = exponential(shifted_boost(parts.slack, shape) * power_of_two<Real>(LOG_SHIFT - 1));
            return ieee_max(ieee_mul(ieee_mul(parts.core, root), ieee_mul(scale, root)),
                            convert<Real>(from_bits<Out>(Format<Out>::LEAST_NORMAL)));
        }
    }

    static DEVICE Run<Out, 4> draw(const Stream& stream, u64 group, const Run<Real, 4>& shape,
                                   const Run<Real, 4>& scale) {
        Run<Real, 4> usable;
#pragma unroll
        for (int i = 0; i < 4; ++i) usable[i] = is_weight(shape[i]) ? shape[i] : (Real)1;
        const auto parts = four_gammas(stream, group, usable);
        Run<Out, 4> values;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            Real value = finish(parts[i], usable[i], scale[i]);
            if (is_zero(shape[i]) || is_zero(scale[i])) value = LOG ? -infinity<Real>() : (Real)0;
            values[i] = valid(shape[i], scale[i]) ? convert<Out>(value) : quiet_nan<Out>();
        }
        return values;
    }
};
template <class Out, class Real> using Gamma = GammaLaw<Out, Real, false>;
template <class Out, class Real> using LogGamma = GammaLaw<Out, Real, true>;
