"""Block formats, as in blocks.cuh and quantize_blocks.cu, which explain them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from ..._core.dtypes import E2M1, E4M3, E8M0, FLOAT32, FLOAT64, LARGEST_FLOAT32, LEAST_FLOAT32, UINT64, DType, wide
from ..blocking import Lines, exponent_carry, lines_of, swizzled_lines
from ..interface import BlockFormat, Operand, Origin, Shard, Stream
from .backend import reference
from .chunks import CHUNK, indices, slices
from .formats import bits, convert, convert_result, decode, format_of, largest_value
from .rounding import Noise, round_to_float

_SCALE_BIAS = 127
_ROTATION = 16


class _Piece(NamedTuple):
    """Whole blocks of some bands, each of `format.rows` lines. Their values are held as (bands, rows, blocks, size)."""

    bands: slice
    blocks: slice
    columns: slice
    # (bands, rows). A line below its matrix stands in as the last one, which leaves the peak as it is.
    lines: np.ndarray
    present: np.ndarray

    def places(self, layout: Lines, lines: np.ndarray) -> tuple[Any, ...]:
        """The index of these lines, in an array shaped (outer, length, inner)."""
        return lines // layout.inner, self.columns, lines % layout.inner


def _pieces(layout: Lines, format: BlockFormat) -> Iterator[_Piece]:
    across, down = -(-layout.length // format.size), -(-layout.rows // format.rows)
    at_once = 2 * CHUNK // (format.size * format.rows)
    # Lines that lie side by side in memory are read together.
    width = max(1, min(across, at_once // min(-(-layout.inner // format.rows), 64)))
    for bands in slices(layout.lines // layout.rows * down, at_once // width):
        matrix, band = np.divmod(np.arange(bands.start, bands.stop)[:, None], down)
        rows = band * format.rows + np.arange(format.rows)
        lines = matrix * layout.rows + np.minimum(rows, layout.rows - 1)
        for blocks in slices(across, width):
            columns = slice(blocks.start * format.size, min(blocks.stop * format.size, layout.length))
            yield _Piece(bands, blocks, columns, lines, rows < layout.rows)


def _read(x: np.ndarray, layout: Lines, piece: _Piece, format: BlockFormat) -> np.ndarray:
    values = convert(x.reshape(-1, layout.length, layout.inner)[piece.places(layout, piece.lines)], wide(x.dtype))
    if missing := -values.shape[-1] % format.size:
        values = np.pad(values, ((0, 0), (0, 0), (0, missing)))
    return np.ascontiguousarray(values).reshape(*piece.lines.shape, -1, format.size)


def _write(out: np.ndarray, layout: Lines, piece: _Piece, values: np.ndarray) -> None:
    lines = piece.lines[piece.present]
    kept = values[piece.present].reshape(len(lines), -1)[:, : piece.columns.stop - piece.columns.start]
    out.reshape(-1, layout.length, layout.inner)[piece.places(layout, lines)] = kept


def _by_block(stored: np.ndarray, layout: Lines, format: BlockFormat, each: int) -> np.ndarray:
    """Codes or scales as (lines or bands, blocks, each)."""
    return stored.reshape(-1, -(-layout.length // format.size), each)


def _code_bytes(format: BlockFormat) -> int:
    return format.size // 2 if format.element == E2M1 else format.size


def _quarters(signs: int, real: DType) -> np.ndarray:
    return np.where(signs >> np.arange(_ROTATION) & 1, -0.25, 0.25).astype(real)


def _butterflies(groups: np.ndarray) -> np.ndarray:
    """(n, 16) times Sylvester's Hadamard matrix."""
    values = groups.T.copy()
    for distance in (1, 2, 4, 8):
        pairs = values.reshape(-1, 2, distance * len(groups))
        pairs[:, 0], pairs[:, 1] = pairs[:, 0] + pairs[:, 1], pairs[:, 0] - pairs[:, 1]
    return values.T.copy()


def _rotated(values: np.ndarray, signs: int | None) -> np.ndarray:
    if signs is None:
        return values
    return _butterflies(values.reshape(-1, _ROTATION) * _quarters(signs, values.dtype)).reshape(values.shape)


def positions_in_whole(origin: Origin, own: np.ndarray) -> np.ndarray:
    """Where a shard's own positions lie in the whole."""
    if not isinstance(origin, Shard):
        return own.astype(UINT64) + np.uint64(origin)
    rest, whole = np.divmod(own.astype(UINT64), origin.width)
    for length, stride in origin.spans:
        rest, index = np.divmod(rest, length)
        whole += index * stride
    return whole + np.uint64(origin.first)


def _noise(stream: Stream, origin: Origin, layout: Lines, piece: _Piece, size: int) -> Noise:
    firsts = positions_in_whole(origin, piece.lines * (layout.length + -layout.length % size) + piece.columns.start)
    groups = firsts[..., None] // 8 + indices(0, (piece.blocks.stop - piece.blocks.start) * size // 8)
    return Noise(stream, groups.reshape(-1))


def _units(scales: np.ndarray, format: BlockFormat, global_scale: np.ndarray, real: DType) -> np.ndarray:
    """What an element of 1 is worth."""
    return convert(scales, real) if format.scale == FLOAT32 else decode(scales, format.scale, real) * global_scale


def block_peaks(values: np.ndarray) -> np.ndarray:
    """The largest magnitude along the last axis, which is kept. NaN is the largest."""
    # NumPy is slow to reduce a short last axis.
    peaks = bits(np.abs(values)).reshape(-1, values.shape[-1]).T.copy().max(0)
    return peaks.reshape(*values.shape[:-1], 1).view(values.dtype)


def block_scales(peaks: np.ndarray, format: BlockFormat, global_scale: np.ndarray, stochastic: bool) -> np.ndarray:
    real = peaks.dtype
    largest = np.array(ml_dtypes.finfo(format.element).max, peaks.dtype)
    if format.scale == E8M0:
        mantissa, carry = format_of(real).mantissa, exponent_carry(format, real, stochastic)
        exponents = ((bits(peaks) + carry) >> mantissa).astype(np.int32) - int(bits(largest) >> mantissa)
        return (exponents + _SCALE_BIAS).clip(0, 2 * _SCALE_BIAS).astype(np.uint8)
    if format.scale == FLOAT32:
        return (peaks / largest).astype(FLOAT32).clip(LEAST_FLOAT32, LARGEST_FLOAT32)
    wanted = peaks / largest / global_scale
    nearest = round_to_float(wanted, None, E4M3, True).astype(np.uint8)
    return np.minimum(nearest + (stochastic & (decode(nearest, E4M3, real) < wanted)), format_of(E4M3).largest)


def _encode_blocks(
    values: np.ndarray, format: BlockFormat, global_scale: np.ndarray, noise: Noise | None
) -> tuple[np.ndarray, np.ndarray]:
    """A byte for each of (bands, rows, blocks, size) values, and scales of shape (bands, 1, blocks, 1)."""
    peaks = bits(block_peaks(values)).max(1, keepdims=True).view(values.dtype)
    scales = block_scales(peaks, format, global_scale, noise is not None)
    units = _units(scales, format, global_scale, values.dtype)
    steps = values / np.where(units == 0, np.inf, units)
    invalid = ~np.isfinite(peaks) | np.isnan(global_scale)
    if invalid.any():
        np.copyto(steps, 0, where=invalid)
        scales[invalid] = {E8M0: 0xFF, E4M3: format_of(E4M3).nan, FLOAT32: np.nan}[format.scale]
    return round_to_float(steps.reshape(-1), noise, format.element, True).astype(np.uint8).reshape(steps.shape), scales


def _dequantized(
    elements: np.ndarray, scales: np.ndarray, format: BlockFormat, global_scale: np.ndarray, dtype: DType
) -> np.ndarray:
    real = wide(dtype)
    widest, largest = largest_value(real).item(), largest_value(dtype).item()
    values = decode(elements, format.element, real) * _units(scales, format, global_scale, real).clip(-widest, widest)
    return convert_result(values.clip(-largest, largest), dtype)


@reference
def finite_peak(x: np.ndarray, format: BlockFormat) -> np.ndarray:
    """The largest finite magnitude of x, after the format's rotation, as a 0-d float64."""
    peak, layout = 0.0, lines_of(x.shape, format)
    for piece in _pieces(layout, format):
        magnitudes = np.abs(_rotated(_read(x, layout, piece, format), format.hadamard))
        peak = max(peak, float(magnitudes.max(where=magnitudes < np.inf, initial=0)))
    return np.array(peak, FLOAT64)


def _global_scale(x: np.ndarray, format: BlockFormat, given: Operand | None) -> np.ndarray:
    if format.scale != E4M3:
        return np.array(1, FLOAT32)
    if given is not None:
        return np.array(float(given) if LEAST_FLOAT32 <= float(given) <= LARGEST_FLOAT32 else np.nan, FLOAT32)
    return np.array(min(max(float(finite_peak(x, format)) / (448 * 6), LEAST_FLOAT32), LARGEST_FLOAT32), FLOAT32)


def _quantized(
    x: np.ndarray, layout: Lines, format: BlockFormat, global_scale: np.ndarray, stream: Stream | None, origin: Origin
) -> Iterator[tuple[_Piece, np.ndarray, np.ndarray]]:
    for piece in _pieces(layout, format):
        values = _rotated(_read(x, layout, piece, format), format.hadamard)
        noise = _noise(stream, origin, layout, piece, format.size) if stream else None
        yield piece, *_encode_blocks(values, format, global_scale, noise)


@reference
def quantize_blocks(
    codes: np.ndarray,
    scales: np.ndarray,
    x: np.ndarray,
    format: BlockFormat,
    global_scale: Operand | None,
    stream: Stream | None,
    origin: Origin,
) -> np.ndarray | None:
    """`origin` counts padded positions, line by line. Returns the global scale, if the format has one."""
    used = _global_scale(x, format, global_scale)
    layout = lines_of(x.shape, format, origin)
    for piece, elements, own_scales in _quantized(x, layout, format, used, stream, origin):
        packed = elements[..., ::2] | elements[..., 1::2] << 4 if format.element == E2M1 else elements
        all_codes = _by_block(codes, layout, format, _code_bytes(format))
        all_codes[piece.lines[piece.present], piece.blocks] = packed[piece.present]
        _by_block(scales, layout, format, 1)[piece.bands, piece.blocks] = own_scales[:, 0]
    return used if format.scale == E4M3 else None


@reference
def fake_quantize_blocks(
    out: np.ndarray,
    x: np.ndarray,
    format: BlockFormat,
    global_scale: Operand | None,
    stream: Stream | None,
    origin: Origin,
) -> None:
    """`quantize_blocks`, and then `dequantize_blocks` into the dtype of x."""
    used = _global_scale(x, format, global_scale)
    layout = lines_of(x.shape, format, origin)
    for piece, elements, scales in _quantized(x, layout, format, used, stream, origin):
        _write(out, layout, piece, _dequantized(elements, scales, format, used, out.dtype))


@reference
def dequantize_blocks(
    out: np.ndarray, codes: np.ndarray, scales: np.ndarray, format: BlockFormat, global_scale: Operand
) -> None:
    layout, used = lines_of(out.shape, format), convert(np.asarray(global_scale), FLOAT32)
    for piece in _pieces(layout, format):
        elements = _by_block(codes, layout, format, _code_bytes(format))[piece.lines, piece.blocks]
        if format.element == E2M1:
            elements = np.stack([elements & 15, elements >> 4], -1).reshape(*elements.shape[:-1], -1)
        own_scales = _by_block(scales, layout, format, 1)[piece.bands, None, piece.blocks]
        _write(out, layout, piece, _dequantized(elements, own_scales, format, used, out.dtype))


@reference
def rotate_back(out: np.ndarray, x: np.ndarray, format: BlockFormat) -> None:
    """x times the transpose of the format's rotation."""
    layout = lines_of(x.shape, format)
    for piece in _pieces(layout, format):
        values = _read(x, layout, piece, format)
        back = _butterflies(values.reshape(-1, _ROTATION)) * _quarters(format.hadamard or 0, values.dtype)
        _write(out, layout, piece, convert_result(back, out.dtype).reshape(values.shape))


@reference
def swizzle_scales(out: np.ndarray, scales: np.ndarray, format: BlockFormat, shape: tuple[int, ...]) -> None:
    """The scales of an array of `shape`, one row for each line, as swizzle.cu lays them out."""
    lines, rows, across = swizzled_lines(shape, format)
    if not out.size:
        return
    by_line = np.repeat(scales.reshape(lines // rows, -1, across), format.rows, 1)[:, :rows].reshape(lines, across)
    padded = np.pad(by_line, ((0, -lines % 128), (0, -across % 4)))
    out[...] = padded.reshape(-1, 4, 32, padded.shape[1] // 4, 4).transpose(0, 3, 2, 1, 4).reshape(-1)
