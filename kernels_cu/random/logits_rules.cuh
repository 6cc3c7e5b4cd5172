// How a row's temperature and filters turn its logits into weights. The arithmetic here FIXES BITS.
#pragma once
#include "common/elementary.cuh"
#include "random/logits.cuh"

// A token's weight is its probability on a scale where the peak's is 2^unit_bits, and its mass is that rounded down.
// Masses are integers, so no result depends on the order of sums.
DEVICE u64 mass_of(Real weight) { return (u64)(i64)weight; }

DEVICE u64 lane_mass(const Reals& weights) {
    u64 sum = 0;
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) sum += mass_of(weights[i]);
    return sum;
}

// What the filters leave. The kept tokens rank from `floor` to `peak`, and have at least `least_share` of the peak's
// probability.
struct Kept {
    Rank peak, floor = LEAST_FINITE_RANK;
    Real inverse_temperature = (Real)1, least_share = (Real)0;
    // Small enough that no row's total overflows.
    int unit_bits;

    DEVICE Kept(Rank peak, i64 length) : peak(peak), unit_bits(63 - bit_length(length)) {}

    DEVICE Real unit() const { return power_of_two<Real>(unit_bits); }
    DEVICE Real log_share(Real logit) const {
        return ieee_mul(ieee_subtract(logit, ranked(peak)), inverse_temperature);
    }
    DEVICE bool passes_min_p(Real share) const { return to_bits(share) >= to_bits(least_share); }
    DEVICE bool keeps(Rank rank, Real share) const { return (rank >= floor) & passes_min_p(share); }

    DEVICE Real weight_if(bool is_kept, Real share) const {
        return from_bits<Real>(to_bits(share) & (0 - (Rank)is_kept)) * unit();
    }
    DEVICE Real weight(Rank rank) const {
        const Real share = exponential(log_share(ranked(rank)));
        return weight_if(keeps(rank, share), share);
    }
    DEVICE u64 mass(Rank rank) const { return mass_of(weight(rank)); }

    DEVICE_LONG Reals weights(const Ranks& ranks) const {
        // As one loop, these two would branch, and not vectorize on a CPU.
        Reals all;
#pragma unroll
        for (int i = 0; i < ITEMS; ++i) all[i] = exponential(log_share(ranked(ranks[i])));
#pragma unroll
        for (int i = 0; i < ITEMS; ++i) all[i] = weight_if(keeps(ranks[i], all[i]), all[i]);
        return all;
    }

    // The same while `floor` has not been raised, with no need to rank the logits.
    DEVICE Reals uncut_weights(const Reals& logits) const {
        Reals all;
#pragma unroll
        for (int i = 0; i < ITEMS; ++i) all[i] = exponential(log_share(logits[i]));
        if (to_bits(least_share)) {
#pragma unroll
            for (int i = 0; i < ITEMS; ++i) all[i] = either(passes_min_p(all[i]), all[i], (Real)0);
        }
#pragma unroll
        for (int i = 0; i < ITEMS; ++i) all[i] = all[i] * unit();
        return all;
    }

    DEVICE Real log_prob(Rank rank, u64 total) const {
        const f64 log_total = logarithm((f64)(i64)total, -unit_bits);
        const Real own = log_share(ranked(rank));
        return keeps(rank, exponential(own)) ? convert<Real>(convert<f64>(own) - log_total + 0.0) : -infinity<Real>();
    }

    // The rank that far below the peak, or else `floor`.
    DEVICE Rank below_peak(Real distance) const {
        return greater(floor, rank_of(ieee_subtract(ranked(peak), distance)));
    }

    // Every token below this rank has less than that mass or none, or is not kept. The 0.1 covers every rounding.
    DEVICE Rank floor_of_mass(Real mass = (Real)1) const {
        const Real share = greater(greater(mass, (Real)1) * power_of_two<Real>(-unit_bits), least_share);
        return below_peak(ieee_div((Real)0.1 - logarithm(lesser(share, (Real)1)), inverse_temperature));
    }
};

// A kernel's parameter.
struct Filters {
    RowOption temperature, top_k, top_p, min_p;
    i64 min_p_first;
};

// One row's filters: what is kept before any cut, and the cuts that are still to be made.
struct Rules : Kept {
    // These are off at 0 and at 1.
    i64 top_k = 0;
    f64 top_p = 1.0;
    // It becomes `least_share` once top-p has seen the mass that it should.
    Real min_p;
    // A bad row or option is not `valid`. Temperature 0 is `greedy`: it keeps the peak's ties, of which the first wins.
    bool valid, greedy = false;

    DEVICE Rules(Rank peak, i64 length, const Filters& filters, const RowIndex& index) : Kept(peak, length) {
        const i64 k = filters.top_k.integer(index);
        const f64 temperature = filters.temperature.real(index);
        const f64 p = filters.top_p.real(index), least = filters.min_p.real(index);
        valid = is_finite_rank(peak) && is_weight(temperature) && k >= -1 && p > 0.0 && p <= 1.0 && least >= 0.0 &&
                least <= 1.0;
        min_p = convert<Real>(absolute(least));
        if (!valid) return;
        const f64 inverse = 1.0 / absolute(temperature);
        inverse_temperature = convert<Real>(lesser(greater(inverse, 0x1p-126), largest_value<Real>()));
        greedy = temperature == 0.0;
        if (greedy) floor = peak;
        if (floor < peak) {
            top_k = k > 0 && k < length ? k : 0;
            top_p = p;
        }
        // Min-p and top-k commute, so the two orders differ only in the mass that top-p sees.
        if (filters.min_p_first || top_p == 1.0) least_share = min_p;
    }

    // Whether the first thing to find is the mass of the whole row.
    DEVICE bool weighs_all() const { return valid && !greedy && top_k == 0; }
    // Whether that is also the mass to draw from.
    DEVICE bool cuts_nothing() const { return weighs_all() && top_p == 1.0; }
};
