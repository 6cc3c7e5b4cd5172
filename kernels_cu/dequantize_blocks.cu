// out[rows][length] from codes and scales. `count` counts padded positions. Also defined by the caller: OUT.
#include "blocks.cuh"

typedef Wide<OUT> Real;

KERNEL(BLOCK) dequantize_blocks(OUT* out, const u8* codes, const u8* scales, GLOBAL given, i64 count, i64 length) {
    const f32 global = scalar<f32>(given);
    for (i64 start = 8 * grid_rank(); start < count; start += 8 * grid_size()) {
        const auto bytes = load<ELEMENT_BITS>(codes + start / 8 * ELEMENT_BITS, 0, ELEMENT_BITS);
        const Real unit = unit_of<Real>(scales[(u64)start / SIZE], global);
        Run<OUT, 8> values;
#pragma unroll
        for (int i = 0; i < 8; ++i) {
            const ELEMENT element = {(u8)(bytes[i * ELEMENT_BITS / 8] >> i * ELEMENT_BITS % 8)};
            values[i] = convert_result<OUT>(ieee_mul(convert<Real>(element), unit));
        }
        const PaddedRow<OUT> row(out, start, length);
        if (RAGGED) store(row.values, row.column, length, values);
        else store(out, start, count, values);
    }
}
