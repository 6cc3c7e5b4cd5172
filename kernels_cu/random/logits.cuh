// Rows of logits, in tiles that one warp takes. Defined by the caller: IN; ADJUSTED, which is 1 if any bias, mask or
// penalty applies; and HAS_DRAFTS, 1 if Layout's drafts count.
#pragma once
#include "common/access.cuh"
#include "common/collectives.cuh"
#include "random/logits_operands.cuh"

typedef Wide<IN> Real;
constexpr int TILE = LOGITS_TILE, ITEMS = TILE / WARP;
// A lane's ITEMS neighbours in a tile.
typedef Run<Real, ITEMS> Reals;

DEVICE i64 lane_start(i64 tile) { return tile * TILE + threadIdx.x % WARP * ITEMS; }

// Each is 0 or 1.
typedef Run<u32, ITEMS> Flags;

// Calls body(i) for each flag that is set, which are usually few. A warp makes as many calls as its busiest lane needs.
template <class Body> DEVICE void for_each_flagged(const Flags& flags, Body body) {
    constexpr int PIECE = ITEMS < 8 * sizeof(Mask) ? ITEMS : 8 * sizeof(Mask);
    for (int first = 0; first < ITEMS; first += PIECE) {
        Run<u32, PIECE> piece;
        memcpy(&piece, &flags[first], sizeof piece);
#pragma unroll 1
        for (Mask left = mask_of(piece); left; left &= left - 1) body(first + first_of(left));
    }
}

template <class T> DEVICE T element(const Run<T, ITEMS>& run, int chosen) {
    T value = run[0];
    with_index<ITEMS>(chosen, [&](int i) { value = run[i]; });
    return value;
}

// An integer that sorts as the logit does, with every NaN on top.
typedef BitsOf<Real> Rank;
typedef Run<Rank, ITEMS> Ranks;
constexpr Rank RANK_SIGN = Format<Real>::SIGN, INF_RANK = RANK_SIGN | Format<Real>::INF;
constexpr Rank LEAST_FINITE_RANK = RANK_SIGN - 1 - Format<Real>::LARGEST, MASKED_RANK = LEAST_FINITE_RANK - 1;

// All ones if the top bit is set. The two functions below flip bits through this mask: where they set or flip the
// sign bit alone, NVRTC for sm_120 sees a float's negation, and flushes subnormals.
DEVICE Rank spread_top_bit(Rank bits) { return (Rank)((SignedBits<Real>)bits >> (Format<Real>::BITS - 1)); }

DEVICE Rank rank_of(Real x) {
    const Rank bits = to_bits(ieee_add(x, (Real)0));
    return is_nan(x) ? INF_RANK : bits ^ (spread_top_bit(bits) | RANK_SIGN);
}

DEVICE Real ranked(Rank rank) { return from_bits<Real>(rank ^ (~spread_top_bit(rank) | RANK_SIGN)); }
DEVICE bool is_finite_rank(Rank rank) { return rank >= LEAST_FINITE_RANK && rank < INF_RANK; }

// A run's highest rank. Three extremes of the bits cost less than ranking each logit.
DEVICE Rank highest_rank(const Reals& logits) {
    SignedBits<Real> signed_most = -1;
    Rank least = ~(Rank)0, most = 0;
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) {
        const Rank bits = to_bits(logits[i]);
        signed_most = greater<SignedBits<Real>>(signed_most, bits);
        least = lesser(least, bits);
        most = greater(most, bits);
    }
    const bool has_negative_nan = most > to_bits(-infinity<Real>());
    const Real highest = from_bits<Real>(signed_most < 0 ? least : signed_most);
    return has_negative_nan ? INF_RANK : rank_of(highest);
}

// Where a call's arrays lie. The logits' own address is a parameter of its own, from which the native runtime judges
// the size of a launch.
struct Layout {
    i64 length, places;
    Strided values, bitmask;
    RowOption bias, output_counts, prompt_mask, repetition_penalty, frequency_penalty, presence_penalty;
    // With HAS_DRAFTS, the tokens to count at each later place of their group.
    RowOption drafts;
};

struct Logits : Layout { const void* data; };

// Reads one row as it was given. Reading is inlined many times, and each branch in it is slow to compile.
template <class In> struct GivenRow {
    const In* values;
    i64 length;
    u32 tiles;

    DEVICE GivenRow(const Logits& logits, const RowIndex& index)
        : values((const In*)((const u8*)logits.data + logits.values.offset(index))), length(logits.length),
          tiles(ceil_div(length, TILE)) {}

    // How much of the run at `start` is in the row.
    DEVICE int inside(i64 start) const { return (int)greater<i64>(lesser<i64>(length - start, ITEMS), 0); }

    // A run of one of the row's arrays, element by element, with zeros past the end.
    template <class T> DEVICE Run<T, ITEMS> ragged_run_of(const T* data, i64 start) const {
        const int count = inside(start);
        Run<T, ITEMS> run;
#pragma unroll
        for (int i = 0; i < ITEMS; ++i) run[i] = i < count ? (data + start)[i] : T{};
        return run;
    }

    template <class T> DEVICE Run<T, ITEMS> run_of(const T* data, i64 start) const {
        return moves_whole<ITEMS>(data, start, length) ? load<ITEMS>(data, start, Whole{}) : ragged_run_of(data, start);
    }

    // Past the end of the row it is -inf.
    DEVICE Reals given(i64 start) const {
        if (moves_whole<ITEMS>(values, start, length)) return read<Real, ITEMS>(values, start, Whole{});
        Reals logits = convert_run<Real>(ragged_run_of(values, start));
        const int count = inside(start);
#pragma unroll
        for (int i = 0; i < ITEMS; ++i) logits[i] = i < count ? logits[i] : -infinity<Real>();
        return logits;
    }
};

// A kernel that adjusts logits in several places takes the SHORT code, which compiles sooner. It reads an option one
// token at a time where a run is ragged or not aligned.
enum Code { FAST, SHORT };

// A row whose bias, mask and penalties are applied in registers on every read, in an order that FIXES BITS.
struct LogitRow : GivenRow<IN> {
    const u32* bitmask = nullptr;
    TokenValues bias, output_counts, prompt_mask;
    RowOption drafts;
    RowIndex index;
    Real repetition = (Real)1, frequency = (Real)0, presence = (Real)0;
    bool has_valid_penalties = true;

    DEVICE LogitRow(const Logits& logits, const RowIndex& index)
        : GivenRow(logits, index), drafts(logits.drafts), index(index) {
        if constexpr (ADJUSTED) {
            bias = logits.bias.row(index);
            bitmask = logits.bitmask.at<u32>(index);
            output_counts = logits.output_counts.row(index);
            prompt_mask = logits.prompt_mask.row(index);
            const f64 asked[] = {logits.repetition_penalty.real(index), logits.frequency_penalty.real(index),
                                 logits.presence_penalty.real(index)};
            has_valid_penalties = (asked[0] > 0.0) & is_finite(asked[0]) & is_finite(asked[1]) & is_finite(asked[2]);
            // A penalty that is on must have something to fall on.
            if (!output_counts)
                has_valid_penalties &= (prompt_mask || asked[0] == 1.0) && asked[1] == 0.0 && asked[2] == 0.0;
            repetition = convert<Real>(asked[0]);
            frequency = convert<Real>(asked[1]);
            presence = convert<Real>(asked[2]);
        }
    }

    // Whether an option is read as a run at `start`, and not one token at a time.
    template <Code CODE> DEVICE bool has_run(const TokenValues& array, i64 start) const {
        return CODE == FAST || (start + ITEMS <= length && array.is_aligned_run<ITEMS>(start));
    }

    template <Code CODE, class T> DEVICE Run<T, ITEMS> option_run(const void* data, i64 start) const {
        return CODE == FAST ? run_of((const T*)data, start) : load<ITEMS>((const T*)data, start, Whole{});
    }

    template <Code CODE> DEVICE Reals bias_from(i64 start) const {
        const auto [kind, bytes] = bias.type;
        const bool is_float = kind == ElementType::IEEE || kind == ElementType::BFLOAT;
        if (has_run<CODE>(bias, start)) {
            if (is_float && bytes == 4) return convert_run<Real>(option_run<CODE, f32>(bias.data, start));
            if (is_float && bytes == 2) {
                const auto bits = option_run<CODE, u16>(bias.data, start);
                if (kind == ElementType::BFLOAT) return convert_run<Real>(recast<bf16>(bits));
                return convert_run<Real>(recast<f16>(bits));
            }
            if (kind != ElementType::UNSIGNED && bytes == 8) {
                const auto bits = option_run<CODE, i64>(bias.data, start);
                return is_float ? convert_run<Real>(recast<f64>(bits)) : convert_run<Real>(bits);
            }
        }
        Reals added = {};
#pragma unroll 1
        for (int turn = 0; turn < inside(start); ++turn) {
            const Real own = convert<Real>(bias.type.real(bias[start + turn]));
            with_index<ITEMS>(turn, [&](int i) { added[i] = own; });
        }
        return added;
    }

    template <Code CODE = FAST> DEVICE_LONG void add_bias(Reals& logits, i64 start) const {
        const Reals added = bias_from<CODE>(start);
#pragma unroll
        for (int i = 0; i < ITEMS; ++i) logits[i] = ieee_add(logits[i], added[i]);
    }

    DEVICE_LONG void mask(Reals& logits, i64 start) const {
        constexpr int AT_ONCE = ITEMS < 32 ? ITEMS : 32;
        for (int first = 0; first < ITEMS; first += AT_ONCE) {
            const u64 token = lesser(start + first, length - 1);
            const u32 allowed = bitmask[token / 32] >> token % 32;
#pragma unroll
            for (int i = 0; i < AT_ONCE; ++i)
                logits[first + i] = allowed >> i & 1 ? logits[first + i] : -infinity<Real>();
        }
    }

    DEVICE bool has_penalties() const { return output_counts || prompt_mask; }

    // Calls body(token) for each draft before this row's place.
    template <class Body> DEVICE void for_each_earlier_draft(Body body) const {
        if constexpr (HAS_DRAFTS) {
#pragma unroll 1
            for (i64 place = 0; place < index.place; ++place) body(drafts.integer(index.at_place(place)));
        }
    }

    // A negative count makes its logit NaN, and so its row bad.
    DEVICE Real penalized(Real x, Real count, bool is_in_prompt) const {
        const Real divided = ieee_div(x, repetition), multiplied = ieee_mul(x, repetition);
        const Real repeated = either((SignedBits<Real>)to_bits(x) < 0, multiplied, divided);
        const Real lowered = ieee_subtract(repeated, ieee_add(ieee_mul(frequency, count), presence));
        const Real result = either(count > (Real)0, lowered, either(is_in_prompt, repeated, x));
        return either(count < (Real)0, quiet_nan<Real>(), result);
    }

    DEVICE Real penalized_at(Real x, i64 token) const {
        const u64 outputs = output_counts[token], prompt = prompt_mask[token];
        Real count = output_counts.type.count<Real>(outputs);
        for_each_earlier_draft([&](i64 draft) { count = count + (draft == token ? (Real)1 : (Real)0); });
        return penalized(x, count, prompt != 0);
    }

    // Calls body(i) for each draft before this row's place that lies in the run at `start`.
    template <class Body> DEVICE void for_each_draft_in_run(i64 start, Body body) const {
        for_each_earlier_draft([&](i64 draft) {
            if (const u64 own = (u64)draft - start; own < (u64)inside(start)) with_index<ITEMS>((int)own, body);
        });
    }

    // Sets the flags of the tokens whose value in `array` is not 0.
    template <Code CODE> DEVICE_LONG void flag(Flags& flags, const TokenValues& array, i64 start) const {
        if (!array) return;
        if (has_run<CODE>(array, start))
            return array.by_size([&](auto zero) {
                const auto run = option_run<CODE, decltype(zero)>(array.data, start);
#pragma unroll
                for (int i = 0; i < ITEMS; ++i) flags[i] |= run[i] != 0;
            });
#pragma unroll 1
        for (int turn = 0; turn < inside(start); ++turn)
            if (array[start + turn]) with_index<ITEMS>(turn, [&](int i) { flags[i] = 1; });
    }

    // For a long run of which many tokens have been seen.
    DEVICE_LONG void penalize_all(Reals& logits, i64 start, const Flags& seen) const {
        Reals counts = {};
        if (output_counts)
            output_counts.by_size([&](auto zero) {
                const auto run = run_of((const decltype(zero)*)output_counts.data, start);
                if (output_counts.type.kind == ElementType::SIGNED)
                    for (int i = 0; i < ITEMS; ++i) counts[i] = (Real)(SignedOfSize<sizeof zero>)run[i];
                else
                    for (int i = 0; i < ITEMS; ++i) counts[i] = (Real)run[i];
            });
        for_each_draft_in_run(start, [&](int i) { counts[i] = counts[i] + (Real)1; });
        for (int i = 0; i < ITEMS; ++i) logits[i] = penalized(logits[i], counts[i], seen[i]);
    }

    // The tokens that a penalty falls on.
    template <Code CODE = FAST> DEVICE Flags seen_from(i64 start) const {
        Flags seen = {};
        flag<CODE>(seen, output_counts, start);
        flag<CODE>(seen, prompt_mask, start);
        for_each_draft_in_run(start, [&](int i) { seen[i] = 1; });
        return seen;
    }

    template <Code CODE> DEVICE_LONG void penalize(Reals& logits, i64 start) const {
        const Flags seen = seen_from<CODE>(start);
        u32 seen_count = 0;
#pragma unroll
        for (int i = 0; i < ITEMS; ++i) seen_count += seen[i];
        if constexpr (ITEMS > LOGITS_PENALIZED_ONE_BY_ONE)
            if (seen_count > LOGITS_PENALIZED_ONE_BY_ONE) return penalize_all(logits, start, seen);
        for_each_flagged(seen, [&](int chosen) {
            const Real x = penalized_at(element(logits, chosen), start + chosen);
            with_index<ITEMS>(chosen, [&](int i) { logits[i] = x; });
        });
    }

    template <Code CODE = FAST> DEVICE void adjust(Reals& logits, i64 start) const {
        if constexpr (ADJUSTED) {
            if (bias) add_bias<CODE>(logits, start);
            if (bitmask) mask(logits, start);
            if (has_penalties()) penalize<CODE>(logits, start);
        }
    }

    DEVICE Rank rank_at(i64 token) const {
        Real x = convert<Real>(values[token]);
        if constexpr (ADJUSTED) {
            if (bias) x = ieee_add(x, convert<Real>(bias.type.real(bias[token])));
            if (bitmask && !(bitmask[(u64)token / 32] >> (u64)token % 32 & 1)) x = -infinity<Real>();
            x = penalized_at(x, token);
        }
        return rank_of(x);
    }
};

DEVICE Ranks ranks_of(const Reals& logits) {
    Ranks ranks;
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) ranks[i] = rank_of(logits[i]);
    return ranks;
}

// Calls body(i, rank) for the ranks in [low, high].
template <class Body> DEVICE void for_each_between(const Ranks& ranks, Rank low, Rank high, Body body) {
    Flags between;
#pragma unroll
    for (int i = 0; i < ITEMS; ++i) between[i] = ranks[i] - low <= high - low;
    for_each_flagged(between, [&](int i) { body(i, element(ranks, i)); });
}

// Calls body(tile) with a whole warp, for every `parts`-th tile from `part` on that is_wanted(tile). The warp asks
// about WARP of them at once.
template <class IsWanted, class Body>
DEVICE void for_each_wanted_tile(u32 tiles, u32 part, u32 parts, IsWanted is_wanted, Body body) {
#pragma unroll 1
    for (u32 first = part; first < tiles; first += WARP * parts) {
        const u32 own = first + threadIdx.x % WARP * parts;
#pragma unroll 1
        for (u32 left = __ballot_sync(ALL_LANES, own < tiles && is_wanted(own)); left; left &= left - 1)
            body(first + first_of(left) * parts);
    }
}
