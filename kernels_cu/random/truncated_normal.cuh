// A normal between bounds, by rejection from the proposal that suits them (Robert, 1995). Each accepts at
// least 45% of its attempts. A value that would round to outside the bounds is rejected too.
// FIXES BITS: every constant, every slot, and the order of every operation.
#pragma once
#include "random/laws.cuh"

template <class Out, class Real> struct TruncatedNormal {
    typedef f64 Parameter;
    typedef BitsOf<Real> Word;
    enum Proposal { NORMAL, UNIFORM, EXPONENTIAL };
    static constexpr int RETRIES = 96, RETRY_SLOT = 3;

    bool valid, straddles;
    Proposal proposal;
    // Bounds below zero are mirrored, and `scale` negated. `spread` is the uniform's width or the exponential's mean.
    // Those two step from the near bound, which is then `loc`, by at most `b`: a small step survives a far bound.
    Real a, b, spread, loc, scale, least, most;

    TruncatedNormal() = default;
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
        a = convert<Real>(near);
        b = convert<Real>(proposal == NORMAL ? far : width);
        const f64 signed_scale = mirrored ? -given_scale : given_scale;
        loc = convert<Real>(proposal == NORMAL ? given_loc : given_loc + near * signed_scale);
        scale = convert<Real>(signed_scale);
        least = convert<Real>(first);
        most = convert<Real>(last);
        valid = lower < upper && given_scale > 0.0 && is_finite(loc) && is_finite(scale) && first <= last &&
                (straddles || is_finite(a));
    }

    // Writes a value within the bounds, and says whether it is accepted.
    template <bool ALL_NORMAL> DEVICE bool attempt(Real normal, Word position, Word test, Out& value) const {
        Real z = normal;
        u32 accepted = (z >= a) & (z <= b);
        if (!ALL_NORMAL && proposal != NORMAL) {
            const Real wait = -log_uniform<Real>(position), beyond = (wait - (Real)1) * spread;
            z = ieee_mul(proposal == UNIFORM ? unit_uniform<Real>(position) : wait, spread);
            const Real x = ieee_add(a, z);
            const Real twice = proposal == EXPONENTIAL ? beyond * beyond : straddles ? x * x : ieee_mul(z, a + x);
            accepted = (log_uniform<Real>(test) * (Real)-2 > twice) & ((proposal == UNIFORM) | (z <= b));
        }
        const Real rounded = ieee_add(convert<Real>(convert<Out>(ieee_add(ieee_mul(z, scale), loc))), (Real)0);
        const Real inside = ieee_max(ieee_min(rounded, most), least);
        value = valid ? convert<Out>(inside) : quiet_nan<Out>();
        return valid ? accepted & (to_bits(inside) == to_bits(rounded)) : 1;
    }

    DEVICE bool retry(const Run<Word, 4>& fresh, Out& value) const {
        return attempt<false>(normal_pair<Real>(fresh[0], fresh[1])[0], fresh[2], fresh[3], value);
    }

    // The draw at `position` whose first attempt `draw` rejected and deferred.
    DEVICE Out deferred(const Stream& stream, u64 position) const {
        Out value;
#pragma unroll 1
        for (int count = 0; count < RETRIES; ++count)
            if (retry(retry_words<Word>(stream, position / 4, position % 4, RETRY_SLOT, count), value)) break;
        return value;
    }

    // defer(i) says whether the caller takes over a rejected element.
    template <class Laws, class Defer = NeverDefer>
    static DEVICE Run<Out, RUN> draw(const Stream& stream, u64 group, Laws laws, Defer defer = {}) {
        const auto normal = normals<Real, RUN>(stream, group);
        u32 proposals = NORMAL;
#pragma unroll
        for (int i = 0; i < RUN; ++i) proposals |= laws(i).proposal;
        Run<Out, RUN> values;
        Run<u32, RUN> rejected;
        if (proposals == NORMAL) {
#pragma unroll
            for (int i = 0; i < RUN; ++i) rejected[i] = !laws(i).template attempt<true>(normal[i], 0, 0, values[i]);
        } else {
            const auto positions = stream.several<Word, RUN>(group, 1), tests = stream.several<Word, RUN>(group, 2);
#pragma unroll
            for (int i = 0; i < RUN; ++i)
                rejected[i] = !laws(i).template attempt<false>(normal[i], positions[i], tests[i], values[i]);
        }
        Mask left = mask_of(rejected);
        while (left && defer(first_of(left))) left &= left - 1;
        retry_each<Word, RETRIES, RUN>(left, stream, group, RETRY_SLOT, [&](int chosen, const Run<Word, 4>& fresh) {
            TruncatedNormal law = laws(0);
            with_index<RUN>(chosen, [&](int i) { law = laws(i); });
            Out value;
            const bool done = law.retry(fresh, value);
            with_index<RUN>(chosen, [&](int i) { values[i] = value; });
            return done;
        });
        return values;
    }
};
