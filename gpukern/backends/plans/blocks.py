"""Launch plans for the block formats."""

import math
from typing import Any

from ..._core.dtypes import E4M3, E8M0, FLOAT32, FLOAT64, wide
from ..blocking import Lines, exponent_carry, lines_of, swizzled_lines
from ..interface import Array, BlockFormat, Operand, Origin, Stream
from .device import NULL, Device, ceil_div, operand, placement, plan, stream_arguments
from .sources import module

_SCALE_KINDS = {E8M0: "PowerScale", E4M3: "TwoLevelScale", FLOAT32: "FloatScale"}


def _format_macros(format: BlockFormat, lines: Lines) -> dict[str, Any]:
    layout = {"TRANSPOSED": int(lines.inner > 1), "ONE_LINE": int(lines.lines == 1)}
    return {
        "SIZE": format.size,
        "ROWS": format.rows,
        **layout,
        "ELEMENT": format.element,
        "SCALE": _SCALE_KINDS[format.scale],
    }


def _grid(device: Device, lines: Lines, strip: str = "BLOCKS_STRIP") -> int:
    return device.blocks_for(lines.lines * ceil_div(lines.length, device.tuned[strip]))


@plan
def finite_peak(device: Device, x: Array, format: BlockFormat) -> Array:
    peak, rotated = device.memory.zeros((), FLOAT64), format.hadamard is not None
    lines = lines_of(x.shape, format) if rotated else Lines(1, math.prod(x.shape), 1, 1)
    kernels = module("rounding/finite_peak", IN=x.dtype, TRANSPOSED=int(lines.inner > 1), ROTATED=int(rotated))
    device.launch(kernels, "finite_peak", _grid(device, lines), peak, x, *lines, format.hadamard or 0)
    return peak


def _abreast(device: Device, x: Array, lines: Lines, format: BlockFormat) -> int:
    """How many lines a thread of quantize_blocks takes together."""
    count = device.tuned["BLOCKS_ABREAST_BYTES"] // max(x.itemsize, 2)
    fills_a_warp = lines.length >= device.tuned["BLOCKS_THREADS_ALONG"] * device.tuned["BLOCKS_STRIP"]
    return count if count and lines.inner % count == 0 and format.rows == 1 and fills_a_warp else 1


def _quantize(
    device: Device,
    results: tuple[Array, Array, Array],
    x: Array,
    format: BlockFormat,
    global_scale: Operand | None,
    stream: Stream | None,
    origin: Origin,
    fake: bool,
) -> None:
    from_peak = format.scale == E4M3 and global_scale is None
    if global_scale is None:
        global_scale = finite_peak(device, x, format) if from_peak else 1.0
    global_type, given = operand(global_scale, ())
    origin_type, start = placement(origin)
    lines = lines_of(x.shape, format, origin)
    kernels = module(
        "rounding/quantize_blocks",
        **_format_macros(format, lines),
        IN=x.dtype,
        ORIGIN=origin_type,
        GLOBAL=global_type,
        STOCHASTIC=int(stream is not None),
        ROTATED=int(format.hadamard is not None),
        FAKE=int(fake),
        FROM_PEAK=int(from_peak),
        ABREAST=1 if fake else _abreast(device, x, lines, format),
    )
    carry = exponent_carry(format, wide(x.dtype), stream is not None)
    args = (*results, x, given, *lines, carry, format.hadamard or 0, start, *stream_arguments(stream))
    # With no values there is still a global scale to write.
    device.launch(
        kernels,
        "quantize_blocks",
        max(_grid(device, lines), 1),
        *args,
    )


@plan
def quantize_blocks(
    device: Device,
    codes: Array,
    scales: Array,
    x: Array,
    format: BlockFormat,
    global_scale: Operand | None,
    stream: Stream | None,
    origin: Origin,
) -> Array | None:
    used = device.memory.empty((), FLOAT32) if format.scale == E4M3 else None
    results = codes, scales, NULL if used is None else used
    _quantize(device, results, x, format, global_scale, stream, origin, fake=False)
    return used


@plan
def fake_quantize_blocks(
    device: Device,
    out: Array,
    x: Array,
    format: BlockFormat,
    global_scale: Operand | None,
    stream: Stream | None,
    origin: Origin,
) -> None:
    _quantize(device, (out, NULL, NULL), x, format, global_scale, stream, origin, fake=True)


@plan
def dequantize_blocks(
    device: Device, out: Array, codes: Array, scales: Array, format: BlockFormat, global_scale: Operand
) -> None:
    global_type, given = operand(global_scale, ())
    lines = lines_of(out.shape, format)
    kernels = module("rounding/dequantize_blocks", **_format_macros(format, lines), OUT=out.dtype, GLOBAL=global_type)
    grid = _grid(device, lines, "DEQUANTIZE_STRIP")
    device.launch(kernels, "dequantize_blocks", grid, out, codes, scales, given, *lines)


@plan
def rotate_back(device: Device, out: Array, x: Array, format: BlockFormat) -> None:
    lines = lines_of(x.shape, format)
    kernels = module("rounding/rotate_back", IN=x.dtype, TRANSPOSED=int(lines.inner > 1))
    device.launch(kernels, "rotate_back", _grid(device, lines), out, x, *lines, format.hadamard)


@plan
def swizzle_scales(device: Device, out: Array, scales: Array, format: BlockFormat, shape: tuple[int, ...]) -> None:
    lines, rows, across = swizzled_lines(shape, format)
    grid = device.blocks_for(out.size // 4)
    device.launch(
        module("rounding/swizzle"), "swizzle", grid, out, scales, out.size // 4, lines, across, rows, format.rows
    )
