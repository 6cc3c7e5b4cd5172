// packed[count][2] (hessian, gradient) codes of gradients[count] and hessians[count].
// Defined by the caller: GRADIENT, HESSIAN, and the operands GRADIENT_MAX and HESSIAN_MAX.
#include "collectives.cuh"
#include "philox.cuh"

// maxima[3] starts at zero and ends as the largest valid |gradient|, the largest valid hessian, and 1 if
// any value was not valid. Doubles that are not negative sort as their bits do.
KERNEL(BLOCK) find_maxima(u64* maxima, const GRADIENT* gradients, const HESSIAN* hessians, i64 count) {
    __shared__ u64 scratch[BLOCK / WARP];
    typedef Wide<GRADIENT> G;
    typedef Wide<HESSIAN> H;
    BitsOf<G> gradient_peak = 0;
    BitsOf<H> hessian_peak = 0;
    bool bad = false;
    for_each_run<4>(0, count, [&](u64, i64 start) {
        const auto g = read<G, 4>(gradients, start, count);
        const auto h = read<H, 4>(hessians, start, count);
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            if (is_finite(g[i])) gradient_peak = greater(gradient_peak, magnitude_bits(g[i]));
            if (is_weight(h[i])) hessian_peak = greater(hessian_peak, weight_bits(h[i]));
            bad |= !is_finite(g[i]) || !is_weight(h[i]);
        }
    });
    const u64 g = team_reduce<BLOCK>(to_bits(convert<f64>(from_bits<G>(gradient_peak))), Max(), scratch);
    const u64 h = team_reduce<BLOCK>(to_bits(convert<f64>(from_bits<H>(hessian_peak))), Max(), scratch);
    if (threadIdx.x == 0) {
        atomicMax(maxima, g);
        atomicMax(maxima + 1, h);
    }
    if (bad) atomicMax(maxima + 2, to_bits(1.0));
}

struct Quantizer {
    f64 scale, lift, inverse, limit;

    // A bad maximum gives a NaN scale and codes of 0.
    DEVICE Quantizer(f64 maximum, int levels) : limit(levels) {
        scale = is_weight(maximum) ? maximum / limit + 0.0 : quiet_nan<f64>();
        // The reciprocal of a subnormal scale would overflow.
        lift = scale < 0x1p-900 ? 0x1p200 : 1.0;
        inverse = scale > 0.0 ? 1.0 / (scale * lift) : 0.0;
    }

    // NaN and negative values give 0.
    DEVICE int code(f64 magnitude, u32 noise, bool stochastic) const {
        const f64 v = ieee_min(ieee_max(magnitude * lift * inverse, 0.0), limit);
        if (!stochastic) return (int)(v + 0.5);
        // Adding 2^20 rounds v to 32 binary places and leaves them in the low word.
        return (int)((to_bits(v + 0x1p20) + noise) >> 32) & 0xff;
    }
};

// scales[2] gets the gradient's scale, then the hessian's.
KERNEL(BLOCK) discretize(u16* packed, f64* scales, const GRADIENT* gradients, const HESSIAN* hessians, i64 count,
                         u64 origin, GRADIENT_MAX gradient_max, HESSIAN_MAX hessian_max, i64 bins,
                         i64 stochastic, i64 constant_hessian, STREAM_PARAMETERS) {
    const Stream stream(STREAM_ARGUMENTS);
    const Quantizer gradient(read<f64, 1>(gradient_max, 0, 1)[0], (int)bins / 2);
    const Quantizer hessian(read<f64, 1>(hessian_max, 0, 1)[0], constant_hessian ? 1 : (int)bins);
    if (grid_rank() == 0) {
        scales[0] = gradient.scale;
        scales[1] = hessian.scale;
    }
    for_each_run<4>(origin, count, [&](u64 group, i64 start) {
        const auto g = load<4>(gradients, start, count);
        const auto h = load<4>(hessians, start, constant_hessian ? 0 : count);
        Words g_noise = {}, h_noise = {};
        if (stochastic) g_noise = stream.words(group, 0);
        if (stochastic && !constant_hessian) h_noise = stream.words(group, 1);
        Run<u16, 4> pairs;
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            const f64 value = convert<f64>(g[i]);
            const int magnitude = gradient.code(absolute(value), g_noise[i], stochastic);
            const int low = constant_hessian ? 1 : hessian.code(convert<f64>(h[i]), h_noise[i], stochastic);
            pairs[i] = (u16)((u32)(to_bits(value) >> 63 ? -magnitude : magnitude) << 8 | low);
        }
        store(packed, start, count, pairs);
    });
}
