// The gradient of each row's score in its logits, from one read of them. The arithmetic here FIXES BITS.
//
// With p a token's probability, T the temperature and c the row's cotangent, the gradient in an adjusted logit is
//     c / T (1 - p) for the scored token and -c / T p for any other, or with ENTROPY c / T p (depth - mean depth).
#include "random/scores.cuh"

DEVICE bool is_negative(Real x) { return (SignedBits<Real>)to_bits(x) < 0; }

struct RowGradient {
    Kept kept;
    // It is never -0, so the sign of its sum with a logit says whether that is below the floor.
    Real negated_floor;
    // c / T, and that times the peak's probability.
    Real factor, peak_factor, detail;
    i64 token;

    DEVICE RowGradient(const Softmax& softmax, Real cotangent, i64 token, i64 length)
        : kept(rank_of(softmax.peak), length), negated_floor(ieee_subtract((Real)0, softmax.floor)),
          factor(ieee_mul(cotangent, softmax.inverse_temperature)),
          peak_factor(ieee_mul(factor, softmax.peak_probability)), detail(softmax.detail), token(token) {
        kept.inverse_temperature = softmax.inverse_temperature, kept.least_share = softmax.least_share;
    }

    DEVICE Reals of(Reals logits, i64 start) const {
        if (to_bits(negated_floor) != Format<Real>::LARGEST) {
#pragma unroll
            for (int i = 0; i < ITEMS; ++i)
                logits[i] = either(is_negative(ieee_add(logits[i], negated_floor)), -infinity<Real>(), logits[i]);
        }
        Reals shares, gradients;
#pragma unroll
        for (int i = 0; i < ITEMS; ++i) shares[i] = exponential(kept.log_share(logits[i]));
        if (to_bits(kept.least_share)) {
#pragma unroll
            for (int i = 0; i < ITEMS; ++i) shares[i] = either(kept.passes_min_p(shares[i]), shares[i], (Real)0);
        }
#pragma unroll
        for (int i = 0; i < ITEMS; ++i) {
            const Real beyond_mean = ieee_subtract(depth_of(kept.log_share(logits[i])), detail);
            gradients[i] = ieee_mul(ENTROPY ? ieee_mul(shares[i], beyond_mean) : ieee_negate(shares[i]), peak_factor);
        }
        // 1 - p comes from the integer masses, so it is precise where p is nearly 1.
        if (const u64 own = token - start; !ENTROPY && own < ITEMS)
            with_index<ITEMS>((int)own, [&](int i) { gradients[i] = ieee_mul(factor, detail); });
        return gradients;
    }
};

// The repetition penalty is the one adjustment whose slope is not 1.
DEVICE_LONG void through_repetition(Reals& gradients, const LogitRow& row, i64 start) {
    Reals logits = row.given(start);
    if (row.bias) row.add_bias(logits, start);
    for_each_flagged(row.seen_from(start), [&](int chosen) {
        const Real own = element(gradients, chosen);
        const bool was_multiplied = is_negative(element(logits, chosen));
        const Real result = was_multiplied ? ieee_mul(own, row.repetition) : ieee_div(own, row.repetition);
        with_index<ITEMS>(chosen, [&](int i) { gradients[i] = result; });
    });
}

// In the logits' own type. Only a penalty beyond the range of Real can make a NaN.
#if defined(HAS_BFLOAT16_CONVERSION) && !ADJUSTED
DEVICE Run<bf16, ITEMS> stored(const Run<f32, ITEMS>& gradients, bf16*) {
    Run<u32, ITEMS / 2> pairs;
#pragma unroll
    for (int i = 0; i < ITEMS / 2; ++i) pairs[i] = encode_bfloat16_pair(gradients[2 * i], gradients[2 * i + 1]);
    return recast<bf16>(pairs);
}
#endif

template <class Out> DEVICE Run<Out, ITEMS> stored(const Reals& gradients, Out*) {
    Run<Out, ITEMS> run;
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) run[i] = ADJUSTED ? convert_result<Out>(gradients[i]) : convert<Out>(gradients[i]);
    return run;
}

// gradients[rows][width], where the columns beyond a row's length are padding. `parts` warps share a row.
KERNEL(BLOCK, SCORING_BLOCKS) score_gradient(IN* gradients, i64 width, const Real* cotangents, const Softmax* softmaxes,
                                             RowOption tokens, const IN* data, Layout layout, i64 rows, i64 parts) {
    const u32 warp = blockIdx.x * (BLOCK / WARP) + threadIdx.x / WARP, part = warp % (u32)parts;
    if (warp >= rows * parts) return;
    const RowIndex index(warp / (u32)parts, layout.places);
    const LogitRow row({layout, data}, index);
    const Softmax softmax = softmaxes[index.row];
    const Real cotangent = cotangents[index.row];
    const RowGradient gradient(softmax, cotangent, ENTROPY ? 0 : tokens.integer(index), row.length);
    IN* const out = gradients + index.row * width;
    const int skew = skew_of(out);

    const bool is_flat = is_zero(softmax.peak_probability) || is_zero(cotangent);
    if (is_flat || !is_finite(gradient.peak_factor)) {
        Run<IN, ITEMS> run;
#pragma unroll
        for (int i = 0; i < ITEMS; ++i) run[i] = from_bits<IN>(is_flat ? 0 : Format<IN>::QUIET_NAN);
#pragma unroll 1
        for (const i64 tile : Share(ceil_div(width + skew, TILE), part, parts))
            store(out, lane_start(tile) - skew, width, run);
        return;
    }
    for_each_logit_run<1>(row, skew, width, part, parts, [&](i64 start, const auto& run, auto count) {
        Reals own = gradient.of(convert_run<Real>(run), start);
        if (ADJUSTED && row.repetition != (Real)1) through_repetition(own, row, start);
        store(out, start, count, stored(own, out));
    });
}
