// The element-wise laws. Each is built from values of type Parameter, says whether they are `valid`,
// and `draw`s a run of type Out from the words that start at `group`, working in Real. laws(i) is element i's.
// FIXES BITS: every constant but RUN, every slot, and the order of every operation.
#pragma once
#include "random/variates.cuh"

constexpr int RUN = 4 * GROUPS;

template <class Out, class Real> struct RawBits {
    typedef i64 Parameter;
    static constexpr bool valid = true;

    DEVICE RawBits(i64, i64) {}

    template <class Laws> static DEVICE Run<u32, RUN> draw(const Stream& stream, u64 group, Laws) {
        return stream.several<u32, RUN>(group, 0);
    }
};

// Lemire's multiply-and-reject (2019) on 64-bit words. EXCLUDED is 1 when `high` itself is left out.
template <class Out, int EXCLUDED> struct IntegerLaw {
    typedef i64 Parameter;
    // An attempt fails less than half the time, whatever the span.
    static constexpr int ATTEMPTS = 128;
    // The initializers put integers into floats too; every float holds those of int8.
    typedef Format<Either<Format<Out>::IS_FLOAT, i8, Out>> Range;

    bool valid;
    // A span of 0 stands for 2^64.
    u64 least, span;

    // The bounds of a u64 are unsigned, and both are included.
    static DEVICE bool fit(i64 low, i64 high) {
        if constexpr (Same<Out, u64>::VALUE) return (u64)low <= (u64)high;
        else return (EXCLUDED ? low < high : low <= high) && low >= Range::LOWEST && high - EXCLUDED <= Range::HIGHEST;
    }

    DEVICE IntegerLaw(i64 low, i64 high)
        : valid(fit(low, high)),
          least(valid ? low : -1),
          span(valid ? (u64)high - (u64)low + (1 - EXCLUDED) : 1) {}

    DEVICE Out value(u64 word) const { return convert<Out>((i64)(least + (span ? __umul64hi(word, span) : word))); }

    template <class Laws> static DEVICE Run<Out, RUN> draw(const Stream& stream, u64 group, Laws laws) {
        auto words = stream.several<u64, RUN>(group, 0);
        // Only a product whose low word is below the span can be rejected. That nearly always spares the division.
        u64 doubtful = 0;
#pragma unroll
        for (int i = 0; i < RUN; ++i) doubtful |= words[i] * laws(i).span < laws(i).span;
        if (doubtful) {
#pragma unroll
            for (int i = 0; i < RUN; ++i) {
                const u64 span = laws(i).span, floor = words[i] * span < span ? (0 - span) % span : 0;
#pragma unroll 1
                for (int attempt = 1; words[i] * span < floor && attempt < ATTEMPTS; ++attempt)
                    words[i] = stream.four<u64>(group + i / 4, attempt)[i % 4];
            }
        }
        Run<Out, RUN> values;
#pragma unroll
        for (int i = 0; i < RUN; ++i) values[i] = laws(i).value(words[i]);
        return values;
    }
};
template <class Out, class Real> using Integers = IntegerLaw<Out, 1>;
template <class Out, class Real> using ClosedIntegers = IntegerLaw<Out, 0>;

template <class Out, class Real> struct Uniform {
    typedef f64 Parameter;
    bool valid;
    // Rounding is monotonic, so clamping to `least` and `most`, values of Out, keeps a result in [low, high).
    Real start, width, least, most;

    DEVICE Uniform(f64 low, f64 high) : start(convert<Real>(low)), width(convert<Real>(high - low)) {
        const f64 first = least_from<Out>(low), largest = largest_value<Out>();
        least = convert<Real>(first);
        most = convert<Real>(neighbour(convert<Out>(high), -1));
        valid = low >= -largest && high <= largest && first < high && is_finite(width);
    }

    template <class Laws> static DEVICE Run<Out, RUN> draw(const Stream& stream, u64 group, Laws laws) {
        const auto words = stream.several<BitsOf<Real>, RUN>(group, 0);
        Run<Out, RUN> values;
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
            const Uniform& law = laws(i);
            const Real unclamped = ieee_add(ieee_mul(unit_uniform<Real>(words[i]), law.width), law.start);
            const Out value = convert<Out>(ieee_max(ieee_min(unclamped, law.most), law.least));
            values[i] = law.valid ? value : quiet_nan<Out>();
        }
        return values;
    }
};

template <class Out, class Real> struct Normal {
    typedef Real Parameter;
    bool valid;
    Real loc, scale;

    DEVICE Normal(Real loc, Real scale) : valid(is_weight(scale) & is_finite(loc)), loc(loc), scale(scale) {}

    template <class Laws> static DEVICE Run<Out, RUN> draw(const Stream& stream, u64 group, Laws laws) {
        const auto normal = normals<Real, RUN>(stream, group);
        Run<Out, RUN> values;
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
            const Out value = convert<Out>(ieee_add(ieee_mul(normal[i], laws(i).scale), laws(i).loc));
            values[i] = laws(i).valid ? value : quiet_nan<Out>();
        }
        return values;
    }
};

// The scale is not negative. An infinite one is valid: it is the wait for an event of rate 0.
template <class Out, class Real> struct Exponential {
    typedef Real Parameter;
    bool valid;
    Real scale;

    DEVICE Exponential(Real scale) : valid(!is_nan(scale)), scale(scale) {}

    template <class Laws> static DEVICE Run<Out, RUN> draw(const Stream& stream, u64 group, Laws laws) {
        const auto words = stream.several<BitsOf<Real>, RUN>(group, 0);
        Run<Out, RUN> values;
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
            // A uniform that rounded to 1 stands for the middle of those that do, so that no draw is 0.
            const Real wait = greater(-log_uniform<Real>(words[i]), power_of_two<Real>(-3 - Format<Real>::MANTISSA));
            values[i] = laws(i).valid ? convert<Out>(ieee_mul(wait, laws(i).scale)) : quiet_nan<Out>();
        }
        return values;
    }
};

template <class Out, class Real, bool LOG> struct GammaLaw {
    typedef Real Parameter;
    bool valid, degenerate;
    // With LOG, the draw is multiplied by `scale` before its logarithm, and `log_scale` is added after.
    Real shape, scale, log_scale;

    GammaLaw() = default;
    DEVICE GammaLaw(Real given_shape, Real given_scale)
        : valid(is_weight(given_shape) & is_weight(given_scale)),
          degenerate(is_zero(given_shape) | is_zero(given_scale)),
          shape(valid & !degenerate ? given_shape : (Real)1), scale(given_scale), log_scale((Real)0) {
        if constexpr (LOG) {
            // Where a scale brings a huge shape back near 1, their logarithms would cancel. FIXES BITS.
            const Real mean = ieee_mul(shape, given_scale);
            const bool cancels = (shape >= huge_draw<Real>()) & (mean > (Real)0x1p-12) & (mean < (Real)0x1p12);
            scale = cancels ? given_scale : (Real)1;
            log_scale = logarithm_of_any(cancels ? (Real)1 : given_scale);
        }
    }

    DEVICE Real finish(GammaParts<Real> parts) const {
        if constexpr (LOG) {
            parts.core = ieee_mul(parts.core, scale);
            return shifted_log_gamma(parts, shape) * power_of_two<Real>(LOG_SHIFT) + log_scale;
        } else {
            // The boost goes in as two square roots, so that a large scale can lift a tiny draw.
            Real root = (Real)1;
            if (shape < (Real)1)
                root = exponential(shifted_boost(parts.slack, shape) * power_of_two<Real>(LOG_SHIFT - 1));
            return ieee_max(ieee_mul(ieee_mul(parts.core, root), ieee_mul(scale, root)),
                            convert<Real>(from_bits<Out>(Format<Out>::LEAST_NORMAL)));
        }
    }

    DEVICE Out value(GammaParts<Real> parts) const {
        const Real drawn = finish(parts), zero = LOG ? -infinity<Real>() : (Real)0;
        const Out result = convert<Out>(degenerate ? zero : drawn);
        return valid ? result : quiet_nan<Out>();
    }

    DEVICE Out deferred(const Stream& stream, u64 position) const {
        return value(deferred_gamma(stream, position, shape));
    }

    template <class Laws, class Defer>
    static DEVICE Run<Out, RUN> draw(const Stream& stream, u64 group, Laws laws, Defer defer) {
        Run<Real, RUN> shapes;
#pragma unroll
        for (int i = 0; i < RUN; ++i) shapes[i] = laws(i).shape;
        const Gammas<Real, RUN> parts(stream, group, shapes, 0, defer);
        Run<Out, RUN> values;
#pragma unroll
        for (int i = 0; i < RUN; ++i) values[i] = laws(i).value(parts[i]);
        return values;
    }
};
template <class Out, class Real> using Gamma = GammaLaw<Out, Real, false>;
template <class Out, class Real> using LogGamma = GammaLaw<Out, Real, true>;

// One gamma's share of two. Their boosts meet as logarithms, so that tiny parameters keep their law.
template <class Out, class Real> struct Beta {
    typedef Real Parameter;
    bool valid;
    Real a, b;

    DEVICE Beta(Real given_a, Real given_b)
        : valid(is_weight(given_a) & is_weight(given_b) & !is_zero(given_a) & !is_zero(given_b)),
          a(valid ? given_a : (Real)1), b(valid ? given_b : (Real)1) {}

    template <class Laws> static DEVICE Run<Out, RUN> draw(const Stream& stream, u64 group, Laws laws) {
        Run<Real, RUN> a, b;
#pragma unroll
        for (int i = 0; i < RUN; ++i) a[i] = laws(i).a, b[i] = laws(i).b;
        const Gammas<Real, RUN> first(stream, group, a), second(stream, group, b, GAMMA_SLOTS);
        Run<Out, RUN> values;
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
            const Real gap = shifted_boost(first.slack[i], a[i]) - shifted_boost(second.slack[i], b[i]);
            // Halved, so that the sum cannot overflow.
            const Real ratio = ieee_mul(exponential(-absolute(gap) * power_of_two<Real>(LOG_SHIFT)), (Real)0.5);
            const Real own = ieee_mul(first.core[i], gap < (Real)0 ? ratio : (Real)0.5);
            const Real other = ieee_mul(second.core[i], gap < (Real)0 ? (Real)0.5 : ratio);
            const Real share = ieee_div(own, ieee_add(own, other));
            values[i] = laws(i).valid ? convert<Out>(ieee_max(share, least_share<Out, Real>())) : quiet_nan<Out>();
        }
        return values;
    }
};
