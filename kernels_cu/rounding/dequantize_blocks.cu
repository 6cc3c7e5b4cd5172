// The lines of `out`, from codes and scales. Also defined by the caller: OUT, the operand GLOBAL, and ONE_LINE.
#include "rounding/blocks.cuh"

constexpr int STRIP = DEQUANTIZE_STRIP, STRIP_BYTES = sizeof(Packed<ELEMENT, STRIP>);
typedef SCALE<ELEMENT, Wide<OUT>>::Stored Stored;

KERNEL(BLOCK) dequantize_blocks(OUT* out, const u8* codes, const Stored* scales, GLOBAL global, LINES_PARAMETERS) {
    const Lines lines = {ONE_LINE ? 1 : line_count, line_length, inner, rows};
    const auto scaling = scaling_with<Wide<OUT>>(scalar<f32>(global), false, 0);
    lines.for_each_strip<STRIP>([&](i64 line, i64 column) {
        // Codes may start at any byte.
        const i64 line_bytes = 4 * words_across(lines), first_byte = 4 * words_of(column);
        const Part<STRIP_BYTES> part(0, line_bytes - first_byte);
        const auto words = part.read_words(codes + line * line_bytes + first_byte);
        const Stored* const line_scales = scales + scales_of(lines, line);
        Run<Stored, BLOCKS_IN<STRIP>> own_scales;
#pragma unroll
        for (int block = 0; block < BLOCKS_IN<STRIP>; ++block)
            own_scales[block] = line_scales[lesser<i64>((u64)column / SIZE + block, blocks_across(lines) - 1)];
        lines.write(out, line, column, recast<OUT>(dequantized<OUT, STRIP>(words, scaling, own_scales)));
    });
}
