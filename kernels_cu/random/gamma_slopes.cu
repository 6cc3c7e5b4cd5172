// out[count]: d ln(x) / d shape for the gamma draws x that a stream gives, at a fixed quantile (Figurnov, Mohamed and
// Mnih, 2018). Defined by the caller: REAL, RUN, ORIGIN and the operand SHAPES. Everything here FIXES BITS.
//
// The draws are made again, since a stored one may have underflowed, been rounded or been normalized. With a the shape,
// the slope is a series for small x, a continued fraction for large x, and an expansion in 1 / a near the mean of a
// large shape. docs/algorithms.md derives them. Each has a fixed length, so the threads of a warp stay together.
#include "random/variates.cuh"

typedef REAL Real;
typedef Run<Real, RUN> Values;
constexpr bool SINGLE = sizeof(Real) == 4;
constexpr int SERIES_TERMS = SINGLE ? 16 : 44, FRACTION_TERMS = SINGLE ? 8 : 40;
// The expansion serves shapes from LARGE_SHAPE up, where |ln(x / a)| <= 1.
// Its term in a^-k has DEGREE - k powers of that.
constexpr int LARGE_SHAPE = SINGLE ? 6 : 12, ORDERS = SINGLE ? 6 : 14, DEGREE = SINGLE ? 9 : 20;

// With u = ln(x / a), a times the slope is the sum of G_k(u) / a^k, where G_0 = u / (e^u - 1) and
// G_k = G_0 (G'_(k-1)(u) - G'_(k-1)(0)) / u. These are their Taylor coefficients.
struct Expansion {
    static constexpr int LENGTH = DEGREE + ORDERS;
    f64 at[ORDERS][LENGTH] = {};

    constexpr Expansion() {
        at[0][0] = 1;
        for (int j = 1; j < LENGTH; ++j) {
            f64 factorial = 1;
            for (int i = 1; i <= j; ++i) factorial *= i + 1, at[0][j] -= at[0][j - i] / factorial;
        }
        for (int k = 1; k < ORDERS; ++k)
            for (int j = 0; j < LENGTH - 2 * k; ++j)
                for (int i = 0; i <= j; ++i) at[k][j] += at[0][j - i] * ((i + 2) * at[k - 1][i + 2]);
    }
};

DEVICE Values near_mean(const Values& a, const Values& u) {
    constexpr Expansion EXPANSION;
    Values sum = {}, inverse;
#pragma unroll
    for (int i = 0; i < RUN; ++i) inverse[i] = ieee_div((Real)1, a[i]);
#pragma unroll
    for (int k = ORDERS - 1; k >= 0; --k) {
        Values term = {};
#pragma unroll
        for (int j = DEGREE - k - 1; j >= 0; --j)
#pragma unroll
            for (int i = 0; i < RUN; ++i) term[i] = term[i] * u[i] + (Real)EXPANSION.at[k][j];
#pragma unroll
        for (int i = 0; i < RUN; ++i) sum[i] = ieee_mul(sum[i] + term[i], inverse[i]);
    }
    return sum;
}

// For z above SERIES_TERMS.
DEVICE Real digamma(Real z) {
    const Real r = reciprocal(z), s = r * r;
    const Real rest = SINGLE ? (Real)(1.0 / 120) : (Real)(1.0 / 120) - s * ((Real)(1.0 / 252) - s * (Real)(1.0 / 240));
    return logarithm(z) - (r * (Real)0.5 + s * ((Real)(1.0 / 12) - s * rest));
}

// The slope anywhere else. The series is the sum of (digamma(a + n + 1) - ln x) x^n / (a (a + 1) ... (a + n)), from its
// last term back, which leaves digamma(a + 1) - ln x for the fraction.
DEVICE Values off_mean(const Values& a, const Values& x, const Values& log_x) {
    Values gap, series = {};
    Run<u32, RUN> large_x;
#pragma unroll
    for (int i = 0; i < RUN; ++i) {
        series[i] = gap[i] = digamma(a[i] + (Real)(SERIES_TERMS + 1)) - log_x[i];
        large_x[i] = x[i] > a[i] * (Real)0.5 + (Real)2;
    }
#pragma unroll 4
    for (int n = SERIES_TERMS; n > 0; --n) {
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
            const Real r = reciprocal(a[i] + (Real)n);
            gap[i] = gap[i] - r;
            series[i] = series[i] * (x[i] * r) + gap[i];
        }
    }
    // Legendre's fraction f_n = x - a + 2 n + 1 + (n + 1) (a - n - 1) / f_(n+1): r is 1 / f, and `change` is df / da.
    Values r = {}, change = {};
    if (mask_of(large_x)) {
#pragma unroll 2
        for (int n = FRACTION_TERMS; n > 0; --n) {
#pragma unroll
            for (int i = 0; i < RUN; ++i) {
                const Real tail = (a[i] - (Real)n) * (Real)n * r[i];
                change[i] = ((Real)n - tail * change[i]) * r[i] - (Real)1;
                r[i] = reciprocal(x[i] - a[i] + (Real)(2 * n - 1) + tail);
            }
        }
    }
    Values slopes;
#pragma unroll
    for (int i = 0; i < RUN; ++i) {
        const Real inverse = ieee_div((Real)1, a[i]);
        slopes[i] = large_x[i] ? r[i] * (inverse - gap[i] - r[i] * change[i]) : series[i] * inverse;
    }
    return slopes;
}

// The slope is 0 where the shape is 0, NaN where it is bad, and at most the largest finite number. `second` is 1
// for the second draw of a beta.
KERNEL(BLOCK, GAMMA_SLOPES_LEAST_BLOCKS<Real>) gamma_slopes(Real* out, i64 count, ORIGIN origin, SHAPES shapes,
                                                            i64 second, STREAM_PARAMETERS) {
    const Stream stream(STREAM_ARGUMENTS);
    for_each_run<RUN>(origin, count, [&](u64 run, i64 start, auto end) {
        const Values given = read<Real, RUN>(shapes, start, end);
        Values a, x, log_x, u, slopes = {};
#pragma unroll
        for (int i = 0; i < RUN; ++i) a[i] = is_weight(given[i]) & !is_zero(given[i]) ? given[i] : (Real)1;
        const Gammas<Real, RUN> parts(stream, run * (RUN / 4), a, second * GAMMA_SLOTS);
        Run<u32, RUN> is_near, is_off;
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
            const Real boost = shifted_boost(parts.slack[i], a[i]) * power_of_two<Real>(LOG_SHIFT);
            x[i] = parts.core[i] * exponential(boost);
            log_x[i] = logarithm(parts.core[i]) + boost;
            u[i] = logarithm(ieee_div(parts.core[i], a[i]));
            is_near[i] = (a[i] >= (Real)LARGE_SHAPE) & (absolute(u[i]) <= (Real)1);
            is_off[i] = !is_near[i];
        }
        if (mask_of(is_off)) slopes = off_mean(a, x, log_x);
        if (mask_of(is_near)) {
            const Values near = near_mean(a, u);
#pragma unroll
            for (int i = 0; i < RUN; ++i) slopes[i] = is_near[i] ? near[i] : slopes[i];
        }
#pragma unroll
        for (int i = 0; i < RUN; ++i) {
            const Real finite = ieee_min(slopes[i], from_bits<Real>(Format<Real>::LARGEST));
            slopes[i] = is_zero(given[i]) ? (Real)0 : is_weight(given[i]) ? finite : quiet_nan<Real>();
        }
        store(out, start, end, slopes);
    }, out, shapes);
}
