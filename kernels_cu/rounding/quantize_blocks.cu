// The codes and scales of the lines of x, or with FAKE the values that they stand for. A team of threads holds a tile
// of whole blocks in registers while it finds their peaks, so x is read once. `origin` counts padded positions, line
// by line. Also defined by the caller: IN, ORIGIN, the operand GLOBAL, and the flags STOCHASTIC, ROTATED, FAKE,
// FROM_PEAK (1 if GLOBAL is what finite_peak wrote) and ONE_LINE (1 if there is only one, as the plans mostly arrange).
// A thread takes ABREAST lines that are neighbours in memory. That is 1 unless they are TRANSPOSED.
#include "common/collectives.cuh"
#include "rounding/blocks.cuh"
#include "rounding/hadamard.cuh"

constexpr int STRIP = BLOCKS_STRIP, BLOCKS = BLOCKS_IN<STRIP>, PART = STRIP / BLOCKS;
constexpr int TILE_WIDTH = BLOCKS * SIZE, STRIPS_ACROSS = TILE_WIDTH / STRIP, TILE_STRIPS = ROWS * STRIPS_ACROSS;
constexpr int WANTED_TEAM = ABREAST > 1 ? TILE_STRIPS : (TILE_STRIPS + STRIPS_PER_THREAD - 1) / STRIPS_PER_THREAD;
constexpr int TEAM = WANTED_TEAM < BLOCK ? WANTED_TEAM : BLOCK, OWN_STRIPS = TILE_STRIPS / TEAM;

typedef Wide<IN> Real;
typedef Either<ROTATED || !Format<IN>::IS_FLOAT, Real, IN> Held;
typedef SCALE<ELEMENT, Real> Scaling;
typedef Scaling::Stored Stored;
typedef Either<FAKE, IN, u32> Result;

constexpr bool IS_NARROW_AND_NOISY = STOCHASTIC && ONE_LINE && !FAKE && sizeof(Held) == 2;
// 0 leaves the registers to ptxas, which would spill rotated tiles to fit two blocks.
constexpr int LEAST_BLOCKS = IS_NARROW_AND_NOISY ? STOCHASTIC_BLOCKS_LEAST_BLOCKS : ROTATED && ROWS > 1 ? 1 : 0;

// NaN unless it is a positive normal number.
DEVICE f32 global_scale_of(GLOBAL given) {
    const f64 least = 0x1p-126, most = 0x1.fffffep127, value = scalar<f64>(given);
    if (FROM_PEAK) return convert<f32>(lesser(greater(value / (448.0 * 6.0), least), most));
    return value >= least && value <= most ? convert<f32>(value) : quiet_nan<f32>();
}

// Where a thread's strip lies in the tile. Neighbouring threads take neighbours in memory.
struct Spot { int row, column; };

DEVICE Spot spot_of(int own_strip) {
    const int strip = threadIdx.x % TEAM + own_strip * TEAM;
    if (TRANSPOSED) return {strip % ROWS, strip / ROWS * STRIP};
    return {strip / STRIPS_ACROSS, strip % STRIPS_ACROSS * STRIP};
}

// A thread's strips of one tile.
typedef Run<Run<IN, STRIP>, OWN_STRIPS> Loaded;

DEVICE Loaded load_tile(const IN* x, const Lines& lines, const Lines::Corner& corner) {
    // A line below the matrix stands in as its last, which leaves the peak as it is.
    const auto line_of = [&](int s) { return corner.line + lesser<i64>(spot_of(s).row, corner.height - 1); };
    const auto column_of = [&](int s) { return corner.column + spot_of(s).column; };
    const bool aligned = is_aligned<STRIP>(x, 0) && (ONE_LINE || is_aligned<STRIP>(x, lines.length));
    // As words, or the compiler would take the wide loads apart where the two paths meet.
    Run<decltype(recast<u32>(Run<IN, STRIP>{})), OWN_STRIPS> words;
    if (SEPARATE_WHOLE_RUNS && !TRANSPOSED && aligned && corner.column + TILE_WIDTH <= lines.length) {
#pragma unroll
        for (int s = 0; s < OWN_STRIPS; ++s)
            words[s] = WholePart<STRIP>{}.read_words(x + lines.start_of(line_of(s)) + column_of(s));
    } else {
#pragma unroll
        for (int s = 0; s < OWN_STRIPS; ++s) words[s] = recast<u32>(lines.read<STRIP>(x, line_of(s), column_of(s)));
    }
    return recast<Run<IN, STRIP>>(words);
}

// A block with an INVALID scale gets codes of 0.
template <class Mode>
DEVICE Packed<ELEMENT, STRIP> codes_of(const Run<Held, STRIP>& strip, const Scaling& scaling,
                                       const Run<Real, BLOCKS>& peaks, const Run<Stored, BLOCKS>& scales,
                                       const Mode& noise) {
    auto values = convert_run<Real>(strip);
#pragma unroll
    for (int block = 0; block < BLOCKS; ++block)
        scaling.to_units<PART>(values.at + block * PART, peaks[block], scales[block]);
    auto codes = encode<ELEMENT>(values, noise);
    const Packed<ELEMENT, PART> zeros = {};
#pragma unroll
    for (int block = 0; block < BLOCKS; ++block)
        if (scales[block] == Scaling::INVALID) memcpy(codes.at + words_of(block * PART), &zeros, sizeof zeros);
    return codes;
}

template <class Out>
DEVICE void write_strip(Out* out, const Lines& lines, i64 line, i64 column, const Packed<ELEMENT, STRIP>& codes,
                        const Scaling& scaling, const Run<Stored, BLOCKS>& scales) {
    if constexpr (FAKE) lines.write(out, line, column, recast<Out>(dequantized<Out, STRIP>(codes, scaling, scales)));
    else if constexpr (BLOCKS == 1) store(out + line * words_across(lines), words_of(column), Whole{}, codes);
    else store(out + line * words_across(lines), words_of(column), words_across(lines), codes);
}

// `global_out` may be null, and with FAKE so is `scales_out`.
KERNEL(BLOCK, LEAST_BLOCKS) quantize_blocks(Result* out, Stored* scales_out, f32* global_out, const IN* x, GLOBAL given,
                                            LINES_PARAMETERS, i64 carry, i64 signs, ORIGIN origin, STREAM_PARAMETERS) {
    __shared__ BitsOf<Real> scratch[BLOCK / WARP];
    const Stream stream(STREAM_ARGUMENTS);
    // As a constant, one line saves a fifth of the instructions.
    const Lines lines = {ONE_LINE ? 1 : line_count, line_length, inner, rows};
    const f32 global = global_scale_of(given);
    if (global_out && grid_rank() == 0) *global_out = global;
    const Scaling scaling = scaling_with<Real>(global, STOCHASTIC, carry);

    const auto quantize_tile = [&](const Loaded& loaded, const Lines::Corner& corner, bool active) {
        Run<Held, STRIP> strips[OWN_STRIPS];
        Run<BitsOf<Held>, BLOCKS> own_peaks = {};
#pragma unroll
        for (int s = 0; s < OWN_STRIPS; ++s) {
            strips[s] = prepared<ROTATED>(loaded[s], (u32)signs);
#pragma unroll
            for (int block = 0; block < BLOCKS; ++block)
                own_peaks[block] = greater(own_peaks[block], peak_bits<PART>(strips[s].at + block * PART));
        }

        Run<Real, BLOCKS> peaks;
        Run<Stored, BLOCKS> scales;
        SHORT_LOOP
        for (int block = 0; block < BLOCKS; ++block) {
            const auto own = magnitude_bits(convert<Real>(from_bits<Held>(own_peaks[block])));
            peaks[block] = from_bits<Real>(team_reduce<TEAM>(own, Max(), scratch));
            scales[block] = is_finite(peaks[block]) ? scaling.for_peak(peaks[block]) : (Stored)Scaling::INVALID;
        }
        if (!active) return;

#pragma unroll
        for (int s = 0; s < OWN_STRIPS; ++s) {
            const Spot spot = spot_of(s);
            if (spot.row >= corner.height) continue;
            const i64 line = corner.line + spot.row, column = corner.column + spot.column;
            const u64 position = position_in_whole(origin, line * blocks_across(lines) * SIZE + column);
            const auto noise = noise_or_nearest<STOCHASTIC, STRIP>(stream, position);
            write_strip(out, lines, line, column, codes_of(strips[s], scaling, peaks, scales, noise), scaling, scales);
        }
        if (FAKE || threadIdx.x % TEAM) return;
        const i64 first = (u64)corner.column / SIZE;
        Stored* const line_scales = scales_out + scales_of(lines, corner.line);
#pragma unroll
        for (int block = 0; block < BLOCKS; ++block)
            if (BLOCKS == 1 || first + block < blocks_across(lines)) line_scales[first + block] = scales[block];
    };

#if ABREAST == 1
    for_each_team<TEAM>(lines.tiles<ROWS, TILE_WIDTH>(), [&](i64 tile, bool active) {
        const Lines::Corner corner = lines.corner_of<ROWS, TILE_WIDTH>(tile);
        quantize_tile(load_tile(x, lines, corner), corner, active);
    });
#else
    // Neighbouring teams go along a bundle of lines, so that their codes are neighbours too.
    constexpr int ALONG = TEAM < BLOCKS_THREADS_ALONG ? BLOCKS_THREADS_ALONG / TEAM : 1;
    const Lines bundles = {lines.count / ABREAST, lines.length, lines.inner / ABREAST, 1};
    for_each_team<TEAM>(bundles.tiles<1, ALONG * TILE_WIDTH>() * ALONG, [&](i64 tile, bool active) {
        const Lines::Corner first = bundles.corner_of<1, ALONG * TILE_WIDTH>((u64)tile / ALONG);
        const i64 line = first.line * ABREAST, column = first.column + (u64)tile % ALONG * TILE_WIDTH;
        const auto strips = lines.read_abreast<ABREAST, STRIP>(x, line, column + spot_of(0).column);
#pragma unroll
        for (int k = 0; k < ABREAST; ++k)
            quantize_tile({{strips[k]}}, {line + k, column, 1}, active && column < lines.length);
    });
#endif
}
