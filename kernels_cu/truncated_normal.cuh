// A normal between bounds, by rejection from the proposal that suits them (Robert, 1995). Each accepts at
// least 45% of its attempts. A value that would round to outside the bounds is rejected too.
#pragma once
#include "variates.cuh"

template <class Out, class Real> struct TruncatedNormal {
    typedef f64 Parameter;
    typedef BitsOf<Real> Word;
    enum Proposal { NORMAL, UNIFORM, EXPONENTIAL };
    static constexpr int RETRIES = 96;

    bool valid, straddles;
    Proposal proposal;
    // Bounds below zero are mirrored, and `scale` negated. `spread` is the uniform's width or the exponential's mean.
    Real a, b, spread, loc, scale, least, most;

    DEVICE TruncatedNormal(f64 lower, f64 upper, f64 given_loc, f64 given_scale)
        : straddles(lower < 0.0 && upper > 0.0) {
        const f64 largest = largest_value<Out>();
        const f64 first = least_from<Out>(greater(given_loc + lower * given_scale, -largest));
        const f64 last = 0.0 - least_from<Out>(greater(-(given_loc + upper * given_scale), -largest));
        const bool mirrored = upper <= 0.0;
        const f64 near = mirrored ? -upper : lower, far = mirrored ? -lower : upper, width = far - near;
        const f64 capped = lesser(near, 0x1p40);
        const bool narrow = straddles ? width < 2.5 : width * (near + far) < 2.0;
        proposal = narrow ? UNIFORM : straddles ? NORMAL : EXPONENTIAL;
        spread = convert<Real>(narrow ? width : 2.0 / (capped + square_root(capped * capped + 4.0)));
        a = convert<Real>(near), b = convert<Real>(far);
        loc = convert<Real>(given_loc), scale = convert<Real>(mirrored ? -given_scale : given_scale);
        least = convert<Real>(first), most = convert<Real>(last);
        valid = lower < upper && given_scale > 0.0 && is_finite(loc) && is_finite(scale) && first <= last &&
                (straddles || is_finite(a));
    }

    // Writes a value within the bounds, and says whether it is accepted.
    DEVICE bool attempt(Real normal, Word position, Word test, Out& value) const {
        Real z = normal;
        bool accepted = z >= a && z <= b;
        if (proposal != NORMAL) {
            const Real wait = -log_uniform<Real>(position), beyond = (wait - (Real)1) * spread;
            const Real step = ieee_mul(proposal == UNIFORM ? unit_uniform<Real>(position) : wait, spread);
            z = ieee_add(a, step);
            const Real twice = proposal == EXPONENTIAL ? beyond * beyond : straddles ? z * z : step * (a + z);
            accepted = log_uniform<Real>(test) * (Real)-2 > twice && (proposal == UNIFORM || z <= b);
        }
        const Real rounded = ieee_add(convert<Real>(convert<Out>(ieee_add(ieee_mul(z, scale), loc))), (Real)0);
        const Real inside = ieee_max(ieee_min(rounded, most), least);
        value = valid ? convert<Out>(inside) : quiet_nan<Out>();
        return !valid || (accepted && to_bits(inside) == to_bits(rounded));
    }

    static DEVICE Run<Out, 4> draw(const Stream& stream, u64 group, const Run<TruncatedNormal, 4>& laws) {
        const auto normals = four_normals<Real>(stream, group);
        Run<Word, 4> positions = {}, tests = {};
        if (laws[0].proposal | laws[1].proposal | laws[2].proposal | laws[3].proposal)
            positions = stream.four<Word>(group, 1), tests = stream.four<Word>(group, 2);
        Run<Out, 4> values;
        u32 rejected = 0;
#pragma unroll
        for (int i = 0; i < 4; ++i)
            rejected |= (u32)!laws[i].attempt(normals[i], positions[i], tests[i], values[i]) << i;
        // One loop serves all four, as in four_gammas.
        for (int retry = 0; rejected;) {
            const int lane = __ffs(rejected) - 1;
            const auto fresh = stream.four<Word>(group, 3 + 4 * retry + lane);
            const Real normal = normal_pair<Real>(fresh[0], fresh[1])[0];
            bool done = ++retry == RETRIES;
#pragma unroll
            for (int i = 0; i < 4; ++i)
                if (i == lane) done |= laws[i].attempt(normal, fresh[2], fresh[3], values[i]);
            if (done) rejected &= rejected - 1, retry = 0;
        }
        return values;
    }
};
