// AdamW (Loshchilov and Hutter, 2019) on one run of a parameter. With g = grad x grad_scale and c = 1 - beta^step:
//
//   m += (1 - beta1) (g - m)
//   v += (1 - beta2) (g^2 - v)
//   p -= lr (weight_decay p + (m / c1) / (sqrt(v / c2) + eps))
//
// mxfp8 moments hold the root of v, so that the two have the same range. FIXES BITS: the order of all the arithmetic.
// Defined by the caller: PARAM, GRAD, and the moments' types EXP_AVG and EXP_AVG_SQ, which are e4m3 for mxfp8.
#pragma once
#include "rounding/adamw.cuh"
#include "rounding/ieee_runs.cuh"
#include "rounding/moments.cuh"

constexpr int RUN = ROUNDING_RUN;
constexpr bool IS_MXFP8 = Same<EXP_AVG, e4m3>::VALUE;
typedef Run<f32, RUN> Values;

// FIXES BITS: the slots of a parameter's three roundings, each of which takes two.
constexpr u64 SLOTS_PER_PLACE = 8, PARAM_SLOT = 0, EXP_AVG_SLOT = 2, EXP_AVG_SQ_SLOT = 4;

// The second moment's step. `after` is not before + change, which cancels where beta2 is tiny.
struct Variances { Values before, change, after; };

// For a run in which something overflowed. Where v has no room for a finite gradient, that counts as +-2^63. Adam's
// step hardly depends on the size of a gradient that is so large. A v of infinity counts as 2^127.
DEVICE void keep_finite(Variances& v, Values& g, const Run<GRAD, RUN>& given, f32 rate) {
    constexpr u32 INF = Format<f32>::INF;
    const f32 beta2 = ieee_subtract((f32)1, rate), most = power_of_two<f32>(127);
    SHORT_LOOP
    for (int i = 0; i < RUN; ++i) {
        if (to_bits(v.before[i]) == INF) v.before[i] = most;
        const f32 kept = ieee_mul(beta2, v.before[i]), square = ieee_mul(g[i], g[i]);
        f32 added = ieee_mul(rate, square);
        v.change[i] = ieee_mul(rate, ieee_subtract(square, v.before[i]));
        if (to_bits(square) == INF && is_finite(given[i])) {
            const bool fits = ieee_add(kept, ieee_mul(ieee_mul(rate, g[i]), g[i])) < most;
            if (!fits) g[i] = power_of_two<f32>(63) * (g[i] < (f32)0 ? (f32)-1 : (f32)1);
            added = ieee_mul(ieee_mul(rate, g[i]), g[i]);
            v.change[i] = ieee_subtract(added, ieee_mul(rate, v.before[i]));
        }
        v.after[i] = ieee_add(kept, added);
    }
}

// Also sets g.
DEVICE Variances step_variances(const Values& stored, Values& g, const Run<GRAD, RUN>& given, const Factors& factors) {
    const f32 rate = factors.rates[1], beta2 = ieee_subtract((f32)1, rate), grad_scale = factors.grad_scale;
    Variances v;
    g = convert_run<f32>(given);
    u32 highest = 0;
    SHORT_LOOP
    for (int i = 0; i < RUN; ++i) {
        g[i] = ieee_mul(g[i], grad_scale);
        const f32 square = ieee_mul(g[i], g[i]);
        v.before[i] = IS_MXFP8 ? ieee_mul(stored[i], stored[i]) : stored[i];
        v.change[i] = ieee_mul(rate, ieee_subtract(square, v.before[i]));
        v.after[i] = ieee_add(ieee_mul(beta2, v.before[i]), ieee_mul(rate, square));
        highest = greater(highest, to_bits(v.after[i]));
    }
    if (highest >= Format<f32>::INF) keep_finite(v, g, given, rate);
    return v;
}

// One Philox call serves both mxfp8 moments. The byte that leads one's noise hardly matters to the other's.
DEVICE Noise<RUN> bytes_swapped(Noise<RUN> noise) {
    SHORT_LOOP
    for (int i = 0; i < RUN / 2; ++i) noise.pairs[i] = swap_bytes_in_halves(noise.pairs[i]);
    return noise;
}

// `position` is the run's in the whole. Under mxfp8, whole warps must call it together.
template <class Extent>
DEVICE void step_run(const Job& job, Cursor<Extent> in_param, Cursor<Extent> in_moments, u64 position) {
    // Copies, so that no load of values waits behind another for its address.
    const Arrays arrays = job.arrays;
    const Factors factors = job.factors;
    const Floats<GRAD, RUN, Extent> grad(arrays.grad, nullptr, in_param);
    const Floats<PARAM, RUN, Extent> param(arrays.param, nullptr, in_param);
    const Moment<EXP_AVG, RUN, Extent> exp_avg(arrays.moments[0], arrays.scales[0], in_moments);
    const Moment<EXP_AVG_SQ, RUN, Extent> exp_avg_sq(arrays.moments[1], arrays.scales[1], in_moments);
    const u64 slots = arrays.place * SLOTS_PER_PLACE;
    const auto noise = [&](u64 slot) { return Noise<RUN>(job.stream, position, slots + slot); };
    // Drawn while the loads are under way, and together, so that they share the keys of their rounds.
    const Noise<RUN> v_noise = noise(EXP_AVG_SQ_SLOT), m_noise = noise(EXP_AVG_SLOT);

    Values g;
    const Variances v = step_variances(exp_avg_sq.values(), g, recast<GRAD>(grad.words), factors);
    if constexpr (!IS_MXFP8) exp_avg_sq.store_sums(v.before, v.change, v_noise);
    const Values roots = ieee_square_roots(v.after);

    const Values m = exp_avg.values();
    Values m_changes, means, spreads;
    SHORT_LOOP
    for (int i = 0; i < RUN; ++i) {
        m_changes[i] = ieee_mul(factors.rates[0], ieee_subtract(g[i], m[i]));
        means[i] = ieee_add(m[i], m_changes[i]);
        spreads[i] = ieee_add(ieee_mul(roots[i], factors.root_correction), factors.eps);
    }
    if constexpr (IS_MXFP8) {
        exp_avg_sq.template store<false>(roots, v_noise.halves());
        exp_avg.template store<true>(means, bytes_swapped(v_noise).halves());
        // A weight that is too quiet for its block has lost its moments. It takes Adam's step with no memory.
        const Values resolutions = exp_avg_sq.resolutions();
        SHORT_LOOP
        for (int i = 0; i < RUN; ++i) {
            const bool quiet = roots[i] < resolutions[i];
            means[i] = either(quiet, ieee_mul(g[i], factors.mean_weight), means[i]);
            spreads[i] = either(quiet, ieee_add(ieee_absolute(g[i]), factors.eps), spreads[i]);
        }
    } else {
        exp_avg.store_sums(m, m_changes, m_noise);
    }

    const Values directions = ieee_quotients(means, spreads);
    const Values p = param.values();
    Values p_changes;
    SHORT_LOOP
    for (int i = 0; i < RUN; ++i) {
        // A weight of -inf, as in a learned mask, stays so.
        const f32 decay = ieee_mul(factors.minus_decay, absolute(p[i]) < infinity<f32>() ? p[i] : (f32)0);
        p_changes[i] = ieee_add(ieee_mul(factors.minus_step_size, directions[i]), decay);
    }
    param.store_sums(p, p_changes, noise(PARAM_SLOT));
}
