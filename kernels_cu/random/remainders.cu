// What is left of 1 by each row of probabilities[rows][length]. Defined by the caller: IN and TEAM.
// The sums are of integers, in units of 2^-31 and 2^-62, so their order does not matter. That FIXES BITS.
#include "common/access.cuh"
#include "common/collectives.cuh"

// remainders[rows] is 1 less the sum of a row's first `counted`. Unless it is null, completed[rows][length] gets the
// rows with the remainder in place of the last probability, where the two are more than `tolerance` apart.
KERNEL(BLOCK) find_remainders(f64* remainders, f64* completed, const IN* probabilities, i64 rows, i64 length,
                              i64 counted, f64 tolerance) {
    for_each_team<TEAM>(rows, [&](i64 row, bool active) {
        const IN* const own = probabilities + row * length;
        i64 coarse = 0, fine = 0;
        for (i64 i = threadIdx.x % TEAM; i < counted; i += TEAM) {
            const f64 probability = convert<f64>(own[i]);
            const f64 units = either((probability > 0.0) & (probability < 2.0), probability, 0.0) * 0x1p31;
            coarse += whole_part(units);
            fine += whole_part((units - float_of(whole_part(units))) * 0x1p31);
            if (completed && active) completed[row * length + i] = probability;
        }
        coarse = team_reduce<TEAM>(coarse, Sum());
        fine = team_reduce<TEAM>(fine, Sum());
        if (!active || threadIdx.x % TEAM) return;
        const f64 rest = (float_of((1ll << 31) - coarse) * 0x1p31 - float_of(fine)) * 0x1p-62;
        const f64 last = convert<f64>(own[length - 1]);
        remainders[row] = rest;
        if (completed)
            completed[(row + 1) * length - 1] = absolute(rest - last) <= tolerance ? last : greater(rest, 0.0);
    });
}
