// The KL divergence of every candidate threshold of counts[histograms][bins], in O(bins x levels).
// Defined by the caller: COUNT, EDGE. docs/algorithms.md derives the formulas, and
// backends/numpy/entropy.py takes every sum in the same order.
#include "common/collectives.cuh"
#include "common/elementary.cuh"

// FIXES BITS: all six. CHUNK and LANES set the order of the sums.
constexpr int MOMENTS = 7, CHUNK = 32, LANES = 8;
constexpr f64 SMOOTHING = 1e-4, SERIES_LIMIT = 0x1p-7, ROUNDING_NOISE = 0x1p-42;
constexpr int PREPARE_THREADS = WIDE_BLOCK, WARPS = PREPARE_THREADS / WARP;
// A GPU's threads take one place of a chunk and one lane each, and a CPU's take them all.
constexpr int OWN_PLACES = CHUNK / WARP, OWN_LANES = LANES * WARP / BLOCK;
static_assert(OWN_LANES > 0 && BLOCK / WARP * OWN_LANES == LANES, "a block's warps share out the lanes");
constexpr u64 TOO_MANY = 1ull << 62;

// The sum of the counts before a bin, and how many of them are not 0. Sums wrap only in a histogram that is marked bad.
struct alignas(16) Prefix { u64 sum, nonzero; };

// One histogram's tables, in `words` 8-byte words of scratch. Ring j is the bins j away from the centre.
struct Tables {
    Prefix* prefix;  // [bins + 1]
    f64* nonzero;    // [bins]: the non-zero counts, packed
    f64* within;     // [MOMENTS][rings]: running sums over the rings of one CHUNK
    f64* before;     // [MOMENTS][chunks]: the sums over earlier chunks
    u64* bad;        // [ENTROPY_MOST_PARTS]: whether each part saw bad data; then, in the first, whether any did
    i64 chunks, rings;

    DEVICE Tables(u64* scratch, i64 words, i64 histogram, i64 bins)
        : chunks(ceil_div(bins / 2 + 1, CHUNK)), rings(chunks * CHUNK) {
        prefix = (Prefix*)(scratch + histogram * words);
        nonzero = (f64*)(prefix + bins + 1);
        within = nonzero + bins;
        before = within + MOMENTS * rings;
        bad = (u64*)(before + MOMENTS * chunks);
    }

    DEVICE f64 sum(i64 begin, i64 end) const { return (f64)(i64)(prefix[end].sum - prefix[begin].sum); }
    DEVICE f64 occupied(i64 begin, i64 end) const { return (f64)(i32)(prefix[end].nonzero - prefix[begin].nonzero); }
    DEVICE f64 moment(int m, i64 ring) const { return before[m * chunks + ring / CHUNK] + within[m * rings + ring]; }
};

// TOO_MANY for anything but a whole number below it.
template <class T> DEVICE u64 whole_count(T count) {
    const f64 value = convert<f64>(count);
    if (!(value >= 0.0 && value < (f64)TOO_MANY) || (f64)(i64)value != value) return TOO_MANY;
    if constexpr (Format<T>::IS_FLOAT) return (u64)(i64)value;
    else return (u64)count;
}

// h ln h, ln h, then 1 / h to the powers 1 to 5. All 0 for an empty bin.
DEVICE void add_moments(f64 h, f64 (&moments)[MOMENTS][OWN_PLACES], int place) {
    if (!(h > 0.0)) return;
    const f64 log = logarithm(h), inverse = 1.0 / h;
    moments[0][place] += h * log;
    moments[1][place] += log;
    f64 power = inverse;
#pragma unroll
    for (int m = 2; m < MOMENTS; ++m) {
        moments[m][place] += power;
        power *= inverse;
    }
}

// Running sums over a chunk, in Kogge-Stone order.
DEVICE void scan_chunk(f64 (&own)[OWN_PLACES]) {
    own[0] = team_scan<WARP>(own[0]);
    for (int distance = 1; distance < OWN_PLACES; distance *= 2)
        for (int i = OWN_PLACES - 1; i >= distance; --i) own[i] += own[i - distance];
}

// The Prefix of counts[0, end). The whole block calls it. `scratch` holds a word for each warp.
DEVICE Prefix prefix_of(const COUNT* counts, i64 end, u64* scratch) {
    Prefix own = {0, 0};
#pragma unroll 4
    for (i64 bin = threadIdx.x; bin < end; bin += PREPARE_THREADS) {
        const u64 count = whole_count(counts[bin]);
        own.sum += count;
        own.nonzero += count != 0;
    }
    return {team_reduce<PREPARE_THREADS>(own.sum, Sum(), scratch),
            team_reduce<PREPARE_THREADS>(own.nonzero, Sum(), scratch)};
}

// Fills `prefix` and `nonzero` for the bins in [begin, end), with a whole block. Returns whether any of them is bad.
// The last two arguments are scratch, with a place for each warp.
DEVICE bool sum_bins(const Tables& tables, const COUNT* counts, const EDGE* edges, i64 begin, i64 end, u64* warp_sums,
                     u32* warp_nonzeros) {
    const int warp = threadIdx.x / WARP;
    Prefix carried = begin ? prefix_of(counts, begin, warp_sums) : Prefix{0, 0};
    if (threadIdx.x == 0 && begin == 0) tables.prefix[0] = carried;
    bool bad = false;
    for (i64 first = begin; first < end; first += PREPARE_THREADS) {
        const i64 bin = first + threadIdx.x;
        const u64 count = bin < end ? whole_count(counts[bin]) : 0;
        const u64 sum = team_scan<WARP>(count);
        const u32 nonzero = team_scan<WARP>((u32)(count != 0));
        if (threadIdx.x % WARP == WARP - 1) {
            warp_sums[warp] = sum;
            warp_nonzeros[warp] = nonzero;
        }
        __syncthreads();
        // Every warp scans the warps' totals, one in each lane.
        const u64 sums = team_scan<WARPS>(warp_sums[threadIdx.x % WARPS]);
        const u32 nonzeros = team_scan<WARPS>(warp_nonzeros[threadIdx.x % WARPS]);
        const u64 earlier_sum = __shfl_sync(ALL_LANES, sums, warp) - warp_sums[warp];
        const u32 earlier_nonzero = __shfl_sync(ALL_LANES, nonzeros, warp) - warp_nonzeros[warp];
        const Prefix through = {carried.sum + earlier_sum + sum, carried.nonzero + earlier_nonzero + nonzero};
        carried = {carried.sum + team_last<WARPS>(sums), carried.nonzero + team_last<WARPS>(nonzeros)};
        if (bin < end) {
            tables.prefix[bin + 1] = through;
            if (count) tables.nonzero[through.nonzero - 1] = (f64)(i64)count;
            const f64 left = convert<f64>(edges[bin]), right = convert<f64>(edges[bin + 1]);
            bad |= through.sum >= TOO_MANY || !(left <= right) || !is_finite(left) || !is_finite(right);
        }
        __syncthreads();
    }
    return __syncthreads_or(bad);
}

// Fills `within` for the chunks that fall to one of `parts` blocks.
DEVICE void sum_rings(const Tables& tables, const COUNT* counts, i64 centre, i64 part, i64 parts) {
    constexpr int AT_ONCE = PREPARE_THREADS * OWN_PLACES;
    for (i64 first = part * AT_ONCE + threadIdx.x; first < tables.rings; first += parts * AT_ONCE) {
        f64 moments[MOMENTS][OWN_PLACES] = {};
        for (int i = 0; i < OWN_PLACES; ++i) {
            const i64 ring = first + i;
            if (ring <= centre) add_moments((f64)(i64)whole_count(counts[centre - ring]), moments, i);
            if (ring <= centre && ring > 0) add_moments((f64)(i64)whole_count(counts[centre + ring]), moments, i);
        }
#pragma unroll
        for (int m = 0; m < MOMENTS; ++m) {
            scan_chunk(moments[m]);
            for (int i = 0; i < OWN_PLACES; ++i) tables.within[m * tables.rings + first + i] = moments[m][i];
        }
    }
}

// Fills `before`, once all of `within` is there. One warp to a moment scans the chunks' totals, CHUNK at a time.
DEVICE void sum_chunks(const Tables& tables) {
    for (int m = threadIdx.x / WARP; m < MOMENTS; m += WARPS) {
        f64 earlier = 0.0;
        for (i64 first = 0; first < tables.chunks; first += CHUNK) {
            const i64 own = first + threadIdx.x % WARP;
            f64 totals[OWN_PLACES];
            for (int i = 0; i < OWN_PLACES; ++i) {
                const bool follows = own + i > 0 && own + i < tables.chunks;
                totals[i] = follows ? tables.within[m * tables.rings + (own + i) * CHUNK - 1] : 0.0;
            }
            scan_chunk(totals);
            for (int i = 0; i < OWN_PLACES; ++i)
                if (own + i < tables.chunks) tables.before[m * tables.chunks + own + i] = earlier + totals[i];
            earlier = team_last<WARP>(earlier + totals[OWN_PLACES - 1]);
        }
    }
}

// `parts` blocks to a histogram. Each adds up the bins before its own again, so that none waits for another. If there
// are several, `join_parts` must follow.
KERNEL(PREPARE_THREADS) prepare(u64* scratch, i64 words, const COUNT* counts, const EDGE* edges, i64 edge_pitch,
                                i64 bins, i64 parts) {
    __shared__ u64 warp_sums[WARPS];
    __shared__ u32 warp_nonzeros[WARPS];
    const u32 histogram = blockIdx.x / (u32)parts, part = blockIdx.x % (u32)parts;
    const Tables tables(scratch, words, histogram, bins);
    counts += histogram * bins;
    edges += histogram * edge_pitch;
    const i64 each = ceil_div(bins, parts), begin = lesser(part * each, bins);
    const bool bad = sum_bins(tables, counts, edges, begin, lesser(begin + each, bins), warp_sums, warp_nonzeros);
    if (threadIdx.x == 0) tables.bad[part] = bad;
    sum_rings(tables, counts, bins / 2, part, parts);
    if (parts > 1) return;
    __syncthreads();
    sum_chunks(tables);
}

// One block to a histogram.
KERNEL(PREPARE_THREADS) join_parts(u64* scratch, i64 words, i64 bins, i64 parts) {
    const Tables tables(scratch, words, blockIdx.x, bins);
    sum_chunks(tables);
    static_assert(ENTROPY_MOST_PARTS <= PREPARE_THREADS, "a thread takes one part");
    const bool bad = __syncthreads_or(threadIdx.x < parts && tables.bad[threadIdx.x]);
    if (threadIdx.x == 0) *tables.bad = bad;
}

// What an end bin adds: p ln(p / r) after smoothing.
DEVICE f64 end_term(f64 p, f64 p_loss, f64 r, f64 r_loss) {
    if (p == 0.0) return 0.0;
    return (p - p_loss) * (logarithm(p - p_loss) - logarithm(r > 0.0 ? r - r_loss : SMOOTHING));
}

// divergences[histograms][candidates], and thresholds of the same shape unless null. A block takes WARP
// neighbouring candidates, and each of its warps every LANES-th group of them.
KERNEL(BLOCK) divergence_curve(f64* thresholds, f64* divergences, u64* scratch, i64 words, const EDGE* edges,
                               i64 edge_pitch, i64 bins, i64 levels) {
    __shared__ f64 partial[LANES][WARP];
    const int centre = (int)bins / 2, candidates = centre - (int)levels / 2 + 1;
    const u32 blocks = (candidates + WARP - 1) / WARP;
    const i64 histogram = blockIdx.x / blocks;
    const int lane = threadIdx.x / WARP, wanted = blockIdx.x % blocks * WARP + threadIdx.x % WARP;
    const Tables tables(scratch, words, histogram, bins);

    const int radius = (int)levels / 2 + lesser(wanted, candidates - 1);
    const int first = centre - radius, last = centre + radius, group = (2 * radius + 1) / (int)levels;
    const int last_group = first + ((int)levels - 1) * group;
    const f64 width = (f64)(2 * radius + 1), inner = tables.occupied(first + 1, last);
    const f64 p_first = tables.sum(0, first + 1), p_last = tables.sum(last, bins);
    const f64 first_occupied = tables.occupied(first + 1, first + group);
    const f64 last_occupied = tables.occupied(last_group, last + 1);
    const f64 p_nonzero = inner + (p_first > 0.0) + (p_last > 0.0);
    const f64 r_nonzero = inner + (p_first > 0.0 && first_occupied > 0.0) + (p_last > 0.0 && last_occupied > 0.0);
    const f64 p_loss = SMOOTHING * (width - p_nonzero) / p_nonzero;
    const f64 r_loss = SMOOTHING * (width - r_nonzero) / r_nonzero;
    // R has no more non-zeros than P, so its loss is the larger.
    const bool defined = r_loss < 1.0 && !*tables.bad;

    f64 own[OWN_LANES] = {}, cross[OWN_LANES] = {};
    if (defined) {
        // Past the last group, the groups are empty.
        constexpr int AT_ONCE = ENTROPY_GROUPS_AT_ONCE;
        static_assert(AT_ONCE % OWN_LANES == 0, "a thread takes whole rounds of its lanes");
#pragma unroll 2
        for (int g = lane; g < (int)levels - 1; g += AT_ONCE / OWN_LANES * LANES) {
            i64 sums[AT_ONCE + 1], nonzeros[AT_ONCE + 1];
            for (int i = 0; i <= AT_ONCE; ++i) {
                const Prefix bound = tables.prefix[first + greater(lesser(g + i, (int)levels - 1) * group, 1)];
                sums[i] = bound.sum;
                nonzeros[i] = bound.nonzero;
            }
            f64 terms[AT_ONCE];
            for (int i = 0; i < AT_ONCE; ++i) {
                const f64 sum = float_of(sums[i + 1] - sums[i]), occupied = (f64)(i32)(nonzeros[i + 1] - nonzeros[i]);
                // An empty group's mean is negative. The logarithm works on bits and is finite there, so its term is 0.
                terms[i] = (sum - p_loss * occupied) * logarithm(sum / greater(occupied, 1.0) - r_loss);
            }
            for (int i = 0; i < AT_ONCE; i += OWN_LANES)
                for (int l = 0; l < OWN_LANES; ++l) cross[l] += terms[i + l];
        }
        const f64* const counts = tables.nonzero + tables.prefix[first + 1].nonzero;
        for (int j = lane; p_loss > SERIES_LIMIT && j < (int)inner; j += LANES)
            for (int l = 0; l < OWN_LANES && j + l < (int)inner; ++l)
                own[l] += (counts[j + l] - p_loss) * logarithm(counts[j + l] - p_loss);
    }
    for (int l = 0; l < OWN_LANES; ++l) partial[lane + l][threadIdx.x % WARP] = own[l] - cross[l];
    __syncthreads();
    if (lane > 0 || wanted >= candidates) return;

    f64 divergence = *tables.bad ? quiet_nan<f64>() : infinity<f64>();
    if (defined) {
        f64 terms = 0.0;
        for (int l = 0; l < LANES; ++l) terms += partial[l][threadIdx.x];
        if (p_loss <= SERIES_LIMIT) {
            f64 series = 0.0;
#pragma unroll
            for (int m = MOMENTS - 1; m >= 2; --m)
                series = (series + tables.moment(m, radius - 1) * (1.0 / (m * (m - 1)))) * p_loss;
            terms += tables.moment(0, radius - 1) + (series - tables.moment(1, radius - 1) - inner) * p_loss;
        }
        const f64 r_first = p_first > 0.0 ? tables.sum(first + 1, first + group) / greater(first_occupied, 1.0) : 0.0;
        const f64 r_last = tables.sum(last_group, last + 1) / greater(last_occupied, 1.0);
        const f64 last_inner = tables.occupied(last_group, last);
        if (last_inner > 0.0)
            terms -= (tables.sum(last_group, last) - p_loss * last_inner) * logarithm(r_last - r_loss);
        terms += end_term(p_first, p_loss, r_first, r_loss);
        terms += end_term(p_last, p_loss, r_last, r_loss);
        const bool last_is_tail = p_last > 0.0 && last_inner == last_occupied;
        const f64 r_total = tables.sum(first + 1, last + 1) + r_first + (last_is_tail ? r_last : 0.0);
        const f64 p_total = tables.sum(0, bins);
        divergence = terms / p_total + logarithm(r_total / p_total);
        if (divergence < ROUNDING_NOISE) divergence = 0.0;
    }
    const i64 at = histogram * candidates + wanted;
    divergences[at] = divergence;
    if (thresholds)
        thresholds[at] = *tables.bad ? quiet_nan<f64>() : convert<f64>(edges[histogram * edge_pitch + last + 1]);
}

// One block to a histogram. Divergences are not negative, so their bits sort as they do, with NaN last.
KERNEL(BLOCK) first_minimum(f64* thresholds, f64* minima, const f64* divergences, const EDGE* edges, i64 edge_pitch,
                            i64 bins, i64 candidates) {
    __shared__ u64 scratch[BLOCK / WARP];
    u64 own = ~0ull, position = 0;
    for (i64 i = threadIdx.x; i < candidates; i += BLOCK) {
        const u64 bits = to_bits(divergences[blockIdx.x * candidates + i]);
        if (bits < own) {
            own = bits;
            position = i;
        }
    }
    const u64 least = team_reduce<BLOCK>(own, Min(), scratch);
    position = team_reduce<BLOCK>(own == least ? position : ~0ull, Min(), scratch);
    if (threadIdx.x > 0) return;
    const f64 minimum = from_bits<f64>(least);
    const i64 edge = is_finite(minimum) ? bins - candidates + 1 + (i64)position : bins;
    minima[blockIdx.x] = minimum;
    thresholds[blockIdx.x] = is_nan(minimum) ? minimum : convert<f64>(edges[blockIdx.x * edge_pitch + edge]);
}
