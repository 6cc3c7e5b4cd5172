// Rounding of runs of values. To round stochastically, a magnitude is put in fixed point, the target's code above 16
// bits of fraction, and 16 random bits are added. One time in 65,536 the sum is one short of a carry, so that the
// rest of the fraction decides. Only then is the run rounded again, with 32 more bits of fraction and of noise.
#pragma once
#include "common/philox.cuh"

// FIXES BITS: the noise that every value gets, and the slot of the further words.
constexpr int NOISE_BITS = 16;
constexpr u64 FURTHER_SLOT = 1;
constexpr u32 ALMOST_CARRIES = (1 << NOISE_BITS) - 1;

template <class T, int N> DEVICE T element_of(const Run<T, N>& run, int chosen) {
    T element = {};
    with_index<N>(chosen, [&](int i) { element = run[i]; });
    return element;
}

// Stands for the noise, to round to nearest with ties to even.
struct Nearest {};

// The noise of N positions of the whole from `first`, a multiple of 8. It takes `slot` and slot + FURTHER_SLOT.
template <int N> struct Noise {
    // First, where a CPU's vectors find it aligned.
    Run<u32, N / 2> pairs;
    const Stream& stream;
    u64 first, slot;

    DEVICE Noise(const Stream& stream, u64 first, u64 slot = 0)
        : pairs(stream.several<u32, N / 2>(first / 8, slot)), stream(stream), first(first), slot(slot) {}

    // The NOISE_BITS of each position, and of one.
    DEVICE auto halves() const { return split_halves(pairs); }
    DEVICE u32 half(int i) const { return element_of(pairs, i / 2) >> i % 2 * NOISE_BITS & ALMOST_CARRIES; }

    DEVICE u32 further(int i) const {
        const Words words = stream.words((first + i) / 4, slot + FURTHER_SLOT);
        return element_of(words, i % 4);
    }
};

template <bool RANDOM, int N> DEVICE auto noise_or_nearest(const Stream& stream, u64 first) {
    if constexpr (RANDOM) return Noise<N>(stream, first);
    else return Nearest{};
}

// A grid is the magnitudes that Real is rounded to, numbered by their codes. Of the magnitude of x,
//   nearest(x) is the nearest code,
//   fixed(x) is the code and NOISE_BITS of fraction, rounded down,
//   tail(x) is the next 32 bits of the fraction, which are all 0 unless HAS_TAIL.

// The values of Out, as if its exponent had no upper limit, at least as far as its infinity.
template <class Out, class Real> struct FloatGrid {
    typedef Format<Real> From;
    typedef Format<Out> To;
    typedef BitsOf<Real> Bits;
    static constexpr int DROPPED = From::MANTISSA - To::MANTISSA;
    // Real's exponent field at Out's least normal number.
    static constexpr int LEAST_FIELD = From::BIAS - To::BIAS + 1;
    static constexpr Bits LEAST_NORMAL = (Bits)LEAST_FIELD << From::MANTISSA;
    static constexpr bool HAS_TAIL = DROPPED > NOISE_BITS || LEAST_FIELD > 1;

    // The magnitude is `bits` / 2^(DROPPED + below) codes. `below` counts the binades under Out's normal numbers.
    struct Rebiased { Bits bits; int below; };

    static DEVICE Rebiased rebiased(Real x) {
        constexpr Bits TOO_LARGE = ((Bits)To::INF << DROPPED) + LEAST_NORMAL - From::LEAST_NORMAL;
        const Bits magnitude = lesser<Bits>(magnitude_bits(x), (Bits)TOO_LARGE);
        const int field = lesser(greater((int)(magnitude >> From::MANTISSA), 1), (int)LEAST_FIELD);
        return {magnitude - ((Bits)(field - 1) << From::MANTISSA), LEAST_FIELD - field};
    }

    static DEVICE Bits fixed(Real x) {
        if constexpr (sizeof(Real) == 4 && DROPPED >= NOISE_BITS) {
            // One product does the work of `rebiased`, since the two formats' subnormals then line up.
            if constexpr (LEAST_FIELD > 1) return magnitude_shifted_down<LEAST_FIELD - 1>(x) >> (DROPPED - NOISE_BITS);
            else return magnitude_bits(x);
        } else {
            Rebiased magnitude = rebiased(x);
            if constexpr (DROPPED >= NOISE_BITS) magnitude.bits >>= DROPPED - NOISE_BITS;
            else magnitude.bits <<= NOISE_BITS - DROPPED;
            return magnitude.bits >> lesser(magnitude.below, From::BITS - 1);
        }
    }

    static DEVICE u32 tail(Real x) {
        const Rebiased magnitude = rebiased(x);
        const int excess = DROPPED + magnitude.below - NOISE_BITS - 32;
        return (u32)((u64)magnitude.bits << greater(-excess, 0) >> lesser(greater(excess, 0), 63));
    }

    // The nearest code, with saturation.
    static DEVICE u32 nearest(Real x) {
        static_assert(sizeof(Out) == 1, "the code must fit a byte, and a subnormal float32 must round to zero");
        constexpr Bits LARGEST = ((Bits)To::LARGEST << DROPPED) + LEAST_NORMAL - From::LEAST_NORMAL;
        const Bits magnitude = lesser<Bits>(magnitude_bits(x), (Bits)LARGEST);
        const Bits binade = greater<Bits>(magnitude & From::INF, (Bits)LEAST_NORMAL);
        // The rounder's last place is Out's, so the addition rounds. Its low bits count the codes of the binades
        // below, and the significand lands on top of them.
        const Bits codes_below = (binade >> DROPPED) - (LEAST_NORMAL >> DROPPED);
        const Bits rounder = binade + ((Bits)DROPPED << From::MANTISSA) + codes_below;
        return (u8)to_bits(from_bits<Real>(magnitude) + from_bits<Real>(rounder));
    }
};

// The whole numbers. A code and its fraction must fit Real's bits.
template <class Real> struct IntegerGrid {
    static constexpr bool HAS_TAIL = true;

    static DEVICE Real in_fixed_point(Real x) { return absolute(x) * power_of_two<Real>(NOISE_BITS); }
    static DEVICE BitsOf<Real> fixed(Real x) { return (BitsOf<Real>)in_fixed_point(x); }
    static DEVICE u32 tail(Real x) { return (u32)((in_fixed_point(x) - (Real)fixed(x)) * power_of_two<Real>(32)); }
};

// The code of the magnitude of x, the run's element `chosen`, from 48 bits of fraction and of noise.
template <class Grid, class Real, int N> DEVICE u32 settled_code(Real x, const Noise<N>& noise, int chosen) {
    auto sum = Grid::fixed(x) + noise.half(chosen);
    if ((sum & ALMOST_CARRIES) == ALMOST_CARRIES) sum += Grid::tail(x) > ~noise.further(chosen);
    return (u32)(sum >> NOISE_BITS);
}

// A run's settled codes. This is rare, and unrolled it would cost every thread its registers.
template <class Grid, class Real, int N>
DEVICE Run<u32, N> settled_codes(const Run<Real, N>& values, const Noise<N>& noise) {
    Run<u32, N> codes = {};
#pragma unroll 1
    for (int chosen = 0; chosen < N; ++chosen) {
        const u32 code = settled_code<Grid>(element_of(values, chosen), noise, chosen);
        with_index<N>(chosen, [&](int i) { codes[i] = code; });
    }
    return codes;
}

// The same codes, drawing the further noise only where it can matter.
template <class Grid, class Real, int N>
DEVICE Run<u32, N> codes_on(const Run<Real, N>& values, const Noise<N>& noise) {
    Run<u32, N> codes;
    const auto halves = noise.halves();
    u32 highest_fraction = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) {
        const auto sum = Grid::fixed(values[i]) + halves[i];
        codes[i] = (u32)(sum >> NOISE_BITS);
        highest_fraction = greater(highest_fraction, (u32)sum & ALMOST_CARRIES);
    }
    if constexpr (Grid::HAS_TAIL)
        if (highest_fraction == ALMOST_CARRIES) codes = settled_codes<Grid>(values, noise);
    return codes;
}

template <class Grid, class Real, int N> DEVICE Run<u32, N> codes_on(const Run<Real, N>& values, Nearest) {
    Run<u32, N> codes;
#pragma unroll
    for (int i = 0; i < N; ++i) codes[i] = Grid::nearest(values[i]);
    return codes;
}

template <class Out, class Real> DEVICE u32 sign_code(Real x) {
    return (u32)(to_bits(x) >> (Format<Real>::BITS - Format<Out>::BITS)) & Format<Out>::SIGN;
}

// What x rounds to, given the code that its magnitude got on the FloatGrid.
template <class Out, class Real> DEVICE Out float_from_code(Real x, u32 unlimited, bool saturate) {
    typedef Format<Out> To;
    const u32 code = lesser(unlimited, saturate ? (u32)To::LARGEST : (u32)To::INF);
    const bool overflowed_to_nan = To::INF == To::QUIET_NAN && code == To::INF;
    return from_bits<Out>(is_nan(x) | overflowed_to_nan ? (u32)To::QUIET_NAN : code | sign_code<Out>(x));
}

template <class Out, class Real, int N>
DEVICE Run<Out, N> floats_from_codes(const Run<Real, N>& values, const Run<u32, N>& codes, bool saturate) {
    Run<Out, N> rounded;
#pragma unroll
    for (int i = 0; i < N; ++i) rounded[i] = float_from_code<Out>(values[i], codes[i], saturate);
    return rounded;
}

template <class Out, class Real, int N, class Mode>
DEVICE Run<Out, N> round_to_floats(const Run<Real, N>& values, const Mode& noise, bool saturate) {
    return floats_from_codes<Out>(values, codes_on<FloatGrid<Out, Real>>(values, noise), saturate);
}

// x within [low, high]. NaN gives 0.
template <class Real> DEVICE Real clamped_or_zero(Real x, Real low, Real high) {
    return x == x ? lesser(greater(x, low), high) : (Real)0;
}

// Whole numbers in two's complement, from values that are within the target's range.
template <class Real, int N> DEVICE Run<u32, N> round_to_integers(const Run<Real, N>& values, const Noise<N>& noise) {
    Run<u32, N> codes = codes_on<IntegerGrid<Real>>(values, noise);
#pragma unroll
    for (int i = 0; i < N; ++i) codes[i] = values[i] < (Real)0 ? 0 - codes[i] : codes[i];
    return codes;
}

template <class Real, int N> DEVICE Run<u32, N> round_to_integers(const Run<Real, N>& values, Nearest) {
    // The last place of a sum with this is 1, so the addition rounds, and leaves the result in the low bits.
    const Real rounder = (Real)1.5 * power_of_two<Real>(Format<Real>::MANTISSA);
    Run<u32, N> codes;
#pragma unroll
    for (int i = 0; i < N; ++i) codes[i] = (u32)(to_bits(values[i] + rounder) - to_bits(rounder));
    return codes;
}
