// The generator's own laws of floats. named_parts.cuh says what a law is. Everything here FIXES BITS.
#pragma once
#include "random/named_parts.cuh"

// By inversion of the distribution function.

// The bits of laws.cuh's Uniform, but the ends may be equal.
struct Interval : FromOneWord<Interval> {
    static DEVICE f64 value(Given given, u64 word) {
        const auto [low, high, unused] = given;
        return clamped(unit_uniform<f64>(word) * (high - low) + low, low, greater(neighbour(high, -1), low));
    }
};

struct Laplace : FromOneWord<Laplace> {
    static DEVICE f64 value(Given given, u64 word) {
        const auto [loc, scale, unused] = given;
        return negated_if_odd(logarithm(TwoSided(word).distance, 1), word) * scale + loc;
    }
};

struct Logistic : FromOneWord<Logistic> {
    static DEVICE f64 value(Given given, u64 word) {
        const auto [loc, scale, unused] = given;
        const f64 distance = TwoSided(word).distance;
        return negated_if_odd(logarithm(distance / (1.0 - distance)), word) * scale + loc;
    }
};

struct Gumbel : FromOneWord<Gumbel> {
    static DEVICE f64 value(Given given, u64 word) {
        const auto [loc, scale, unused] = given;
        return loc - logarithm(TwoSided(word).exponential()) * scale;
    }
};

struct Rayleigh : FromOneWord<Rayleigh> {
    static DEVICE f64 value(Given given, u64 word) { return square_root(TwoSided(word).exponential() * 2.0) * given.a; }
};

struct Cauchy : FromOneWord<Cauchy> {
    static DEVICE f64 value(Given, u64 word) {
        const Tangent tangent(word);
        return negated_if_odd(tangent.rise / tangent.base, word);
    }
};

struct Triangular : FromOneWord<Triangular> {
    static DEVICE f64 value(Given given, u64 word) {
        const auto [left, mode, right] = given;
        const TwoSided uniform(word);
        const f64 width = right - left, below = (mode - left) / width, above = (right - mode) / width;
        const bool rises = uniform.value() < below;
        const f64 step = square_root(either(rises, uniform.value() * below, uniform.complement() * above)) * width;
        return clamped(either(rises, left + step, right - step), left, right);
    }
};

struct Pareto : FromOneWord<Pareto> {
    static DEVICE f64 value(Given given, u64 word) {
        return exponential_less_one(TwoSided(word).exponential() / given.a);
    }
};

struct Power : FromOneWord<Power> {
    static DEVICE f64 value(Given given, u64 word) {
        return exponential_of_any(-TwoSided(word).exponential() / given.a);
    }
};

struct Weibull : FromOneWord<Weibull> {
    static DEVICE f64 value(Given given, u64 word) {
        return either(given.a == 0.0, 0.0, exponential_of_any(logarithm(TwoSided(word).exponential()) / given.a));
    }
};

// From a normal.

struct Lognormal {
    static DEVICE auto draw(const Stream& stream, u64 group, const GivenRun<RUN>& given) {
        const auto normal = normals<f64, RUN>(stream, group);
        return run_of([&](int i) { return exponential_of_any(normal[i] * given[i].b + given[i].a); });
    }
};

// Michael, Schucany and Haas (1976). Their two roots are mean / ratio and mean * ratio, and nothing cancels in that
// form.
struct Wald {
    static DEVICE auto draw(const Stream& stream, u64 group, const GivenRun<RUN>& given) {
        const auto normal = normals<f64, RUN>(stream, group);
        const auto words = stream.several<u64, RUN>(group, 1);
        return run_of([&](int i) {
            const auto [mean, scale, unused] = given[i];
            const f64 square = greater(normal[i] * normal[i], 0x1p-200), spread = mean / scale * 0.5 * square;
            const f64 ratio = 1.0 + spread + square_root(spread * (spread + 2.0));
            // The ratio may overflow where it equals 2 spread, in which the mean cancels.
            const f64 small = either(spread < 0x1p60, mean, scale) / either(spread < 0x1p60, ratio, square);
            return either(TwoSided(words[i]).value() * (1.0 + ratio) < 1.0, mean * ratio, small);
        });
    }
};

// From gammas. A chi-square is twice a gamma of half its degrees of freedom.

DEVICE f64 shape_of(f64 degrees) { return clamped(degrees * 0.5, 0x1p-1074, largest_value<f64>()); }

struct Chisquares {
    Run<f64, RUN> shape;
    Gammas<f64, RUN> parts;

    DEVICE Chisquares(const Stream& stream, u64 group, const Run<f64, RUN>& degrees, u64 slot)
        : shape(run_of([&](int i) { return shape_of(degrees[ONE_LAW ? 0 : i]); })), parts(stream, group, shape, slot) {}

    DEVICE bool are_boosted() const { return any_in_run([&](int i) { return shape[i] < 1.0; }); }
    DEVICE f64 boost(int i) const { return shifted_boost(parts.slack[i], shape[i]); }
    // A draw over its mean is `moderate` times e^boost over `small_shape`. Only the last two can be extreme.
    DEVICE f64 moderate(int i) const { return parts.core[i] / greater(shape[i], 1.0); }
    DEVICE f64 small_shape(int i) const { return lesser(shape[i], 1.0); }
};

// The square roots of e^boost(i), so that other factors can bring a draw back into range. 1 where there is no boost.
template <class Boost> DEVICE Run<f64, RUN> roots_of(bool are_boosted, Boost boost) {
    if (!are_boosted) return run_of([](int) { return 1.0; });
    return run_of([&](int i) { return exponential_of_any(boost(i) * power_of_two<f64>(LOG_SHIFT - 1)); });
}

// What a noncentrality adds to a chi-square: one of 2 N degrees, where N is Poisson with half that mean. Wait for the
// Poisson process's first event. If it comes in time, the rest is a noncentral chi-square of 2 degrees: two normals.
DEVICE Run<f64, RUN> noncentral_parts(const Stream& stream, u64 group, const Run<f64, RUN>& noncentrality) {
    constexpr u64 SLOT = 2 * GAMMA_SLOTS;
    if (!any_in_run([&](int i) { return noncentrality[i] > 0.0; })) return {};
    const auto radial = stream.several<u64, RUN>(group, SLOT), angular = stream.several<u64, RUN>(group, SLOT + 1);
    const auto waits = stream.several<u64, RUN>(group, SLOT + 2);
    return run_of([&](int i) {
        const auto normal = normal_pair<f64>(radial[i], angular[i]);
        const f64 left = noncentrality[i] - TwoSided(waits[i]).exponential() * 2.0;
        const f64 shifted = normal[0] + square_root(absolute(left));
        return either(left > 0.0, shifted * shifted + normal[1] * normal[1], 0.0);
    });
}

// The central law has a noncentrality of 0.
struct Chisquare {
    static DEVICE auto draw(const Stream& stream, u64 group, const GivenRun<RUN>& given) {
        const Chisquares own(stream, group, given.a, 0);
        const auto root = roots_of(own.are_boosted(), [&](int i) { return own.boost(i); });
        const auto added = noncentral_parts(stream, group, given.b);
        return run_of([&](int i) { return own.parts.core[i] * root[i] * (root[i] * 2.0) + added[i]; });
    }
};

struct StudentT {
    static DEVICE auto draw(const Stream& stream, u64 group, const GivenRun<RUN>& given) {
        const Chisquares below(stream, group, given.a, GAMMA_SLOTS);
        const auto root = roots_of(below.are_boosted(), [&](int i) { return below.boost(i) * -0.5; });
        const auto normal = normals<f64, RUN>(stream, group);
        return run_of([&](int i) {
            const f64 value = normal[i] * square_root(below.small_shape(i) / below.moderate(i)) * root[i] * root[i];
            // That is 0 times infinity where the degrees are nearly 0.
            return either(value == value, value, normal[i] * largest_value<f64>() * largest_value<f64>());
        });
    }
};

// The boosts meet as logarithms, so that two tiny degrees keep their law.
struct FisherF {
    static DEVICE auto draw(const Stream& stream, u64 group, const GivenRun<RUN>& given) {
        const Chisquares above(stream, group, given.a, 0), below(stream, group, given.b, GAMMA_SLOTS);
        const bool are_boosted = above.are_boosted() | below.are_boosted();
        const auto root = roots_of(are_boosted, [&](int i) { return above.boost(i) - below.boost(i); });
        const auto central = run_of([&](int i) {
            const f64 ratio = above.moderate(i) / below.moderate(i);
            return ratio * root[i] / above.small_shape(i) * (root[i] * below.small_shape(i));
        });
        if (!any_in_run([&](int i) { return given.c[i] > 0.0; })) return central;
        const auto added = noncentral_parts(stream, group, given.c);
        const auto lift = roots_of(are_boosted, [&](int i) { return -below.boost(i); });
        return run_of([&](int i) {
            const f64 ratio = added[i] * 0.5 / above.shape[i] / below.moderate(i);
            return central[i] + either(ratio > 0.0, ratio * lift[i] * (lift[i] * below.small_shape(i)), 0.0);
        });
    }
};

// As laws.cuh's Beta, but a share may be subnormal or 0, as NumPy's is.
struct BetaToZero {
    static DEVICE auto draw(const Stream& stream, u64 group, const GivenRun<RUN>& given) {
        const auto a = run_of([&](int i) { return clamped(given[i].a, 0x1p-1074, largest_value<f64>()); });
        const auto b = run_of([&](int i) { return clamped(given[i].b, 0x1p-1074, largest_value<f64>()); });
        const Gammas<f64, RUN> first(stream, group, a), second(stream, group, b, GAMMA_SLOTS);
        const auto gap = [&](int i) {
            return shifted_boost(first.slack[i], a[i]) - shifted_boost(second.slack[i], b[i]);
        };
        const bool are_boosted = any_in_run([&](int i) { return lesser(a[i], b[i]) < 1.0; });
        const auto gaps = are_boosted ? run_of(gap) : Run<f64, RUN>{};
        const auto root = roots_of(are_boosted, [&](int i) { return -absolute(gaps[i]); });
        return run_of([&](int i) {
            const f64 own_root = either(gaps[i] < 0.0, root[i], 1.0), other_root = either(gaps[i] < 0.0, 1.0, root[i]);
            // Halved, so that the sum cannot overflow.
            const f64 own = first.core[i] * 0.5 * own_root, other = second.core[i] * 0.5 * other_root * other_root;
            return lesser(own / (own * own_root + other) * own_root, 1.0);
        });
    }
};

// By rejection.

// 1 / FIRST - s / (FIRST + 2) + ..., up to 1 / 41.
template <int FIRST> DEVICE f64 arctangent_series(f64 s) {
    if constexpr (FIRST == 41) return 1.0 / FIRST;
    else return 1.0 / FIRST - arctangent_series<FIRST + 2>(s) * s;
}

// The angle whose tangent is rise / base, both positive. The series sees at most tan(pi / 8).
DEVICE f64 angle_of(f64 rise, f64 base) {
    const bool is_steep = rise > base;
    const f64 low = either(is_steep, base, rise), high = either(is_steep, rise, base);
    const bool is_turned = low > high * 0.41421356237309503;
    const f64 z = either(is_turned, low - high, low) / either(is_turned, low + high, high);
    const f64 angle = arctangent_series<1>(z * z) * z + either(is_turned, PI / 4, 0.0);
    return either(is_steep, PI / 2 - angle, angle);
}

// Best and Fisher (1979), in the tangent of half the angle, where their cosine would lose a small angle's digits. That
// tangent is proposed as `width` times a Cauchy variate. With s for the sine squared of half the angle, the density
// over the proposal's is then in proportion to c e^-c, where c = offset + 2 kappa s.
struct VonMises : ByRejection<VonMises> {
    f64 centre, offset, width, stiffness;

    DEVICE VonMises(Given given) {
        const f64 kappa = clamped(given.b, 0.0, largest_value<f64>());
        const f64 turns = (given.a * (0.5 / PI) + 0x1.8p52) - 0x1.8p52;
        centre = given.a - turns * (2 * PI);
        offset = 0.5 + 0.25 / (square_root(kappa * kappa + 0.25) + kappa);
        width = square_root(offset * 0.5) / square_root(kappa + offset * 0.5);
        stiffness = kappa * width * width * 2.0;
    }

    DEVICE Attempt<f64> attempt(u64 across, u64 up) const {
        const Tangent tangent(across);
        const f64 rise = tangent.rise * width;
        const f64 c = offset + stiffness * (tangent.rise * tangent.rise) / (rise * rise + tangent.base * tangent.base);
        const f64 angle = negated_if_odd(angle_of(rise, tangent.base) * 2.0, across) + centre;
        const f64 wrapped = either(angle > PI, angle - 2 * PI, either(angle <= -PI, angle + 2 * PI, angle));
        return {wrapped, TwoSided(up).value() <= c * exponential(-c) * 2.718281828459045};
    }
};
