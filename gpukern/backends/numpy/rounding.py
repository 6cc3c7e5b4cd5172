"""Rounding and quantization, as in rounding.cuh, which explains them. With no noise they round to nearest."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..._core.dtypes import BFLOAT16, FLOAT64, INT64, INTEGERS, UINT32, UINT64, UNSIGNED, DType, wide
from ..interface import Codes, Operand, Origin, Stream
from .backend import reference
from .chunks import CHUNK, read, runs, slices
from .formats import bits, convert, convert_result, decode, format_of, largest_value
from .philox import words

# FIXES BITS: the noise that every value gets, and the slot of the further words.
NOISE_BITS = 16
_FURTHER_SLOT = 1
_ALMOST_CARRIES = 2**NOISE_BITS - 1


class Noise(NamedTuple):
    """The noise of the positions that `inside` picks from `groups` of 8."""

    stream: Stream
    groups: np.ndarray
    inside: Any = slice(None)
    # An int, or a uint64 for each group.
    slot: Any = 0
    # The halves, if they were drawn before. A call of Philox costs as much for one position as for thousands.
    drawn: np.ndarray | None = None

    def halves(self) -> np.ndarray:
        if self.drawn is not None:
            return self.drawn
        return words(self.stream, self.groups, self.slot).view(np.uint16).reshape(-1)[self.inside]

    def at(self, chosen: np.ndarray) -> "Noise":
        """The noise of some of its positions, each in a group of its own."""
        in_order = isinstance(self.inside, slice)
        group, place = np.divmod(chosen + (self.inside.start or 0) if in_order else self.inside[chosen], 8)
        slots = np.broadcast_to(np.asarray(self.slot, UINT64), self.groups.shape)[group]
        return Noise(self.stream, self.groups[group], 8 * np.arange(len(chosen)) + place, slots)

    def further(self, chosen: np.ndarray) -> np.ndarray:
        own = self.at(chosen)
        four = words(self.stream, 2 * own.groups + (own.inside % 8 >= 4), own.slot + _FURTHER_SLOT)
        return four[np.arange(len(chosen)), own.inside % 4]


def _add_noise(fixed: np.ndarray, noise: Noise, x: np.ndarray, target: DType | None) -> np.ndarray:
    """The codes of |x|, from its `fixed` point form on the grid of `target` (None: the whole numbers)."""
    fixed += noise.halves()
    undecided = np.flatnonzero(fixed.astype(np.uint16) == _ALMOST_CARRIES)
    fixed >>= NOISE_BITS
    if len(undecided):
        steps = np.abs(x[undecided].astype(FLOAT64))
        if target is not None:
            to = format_of(target)
            steps = np.ldexp(steps, to.mantissa - np.maximum(np.frexp(steps)[1] - 1, 1 - to.bias))
        tail = np.floor(steps * 2.0**NOISE_BITS % 1 * 2.0**32)
        fixed[undecided] += tail + noise.further(undecided) >= 2.0**32
    return fixed


def round_to_float(x: np.ndarray, noise: Noise | None, target: DType, saturate: bool) -> np.ndarray:
    """The codes of `target`, in an unsigned type as wide as x."""
    source, to = format_of(x.dtype), format_of(target)
    dropped, least_field = source.mantissa - to.mantissa, source.bias - to.bias + 1
    too_large = (to.inf << dropped) + ((least_field - 1) << source.mantissa)

    code = bits(x) & (source.sign - 1)
    peak = code.max()
    nan = code > source.inf if peak > source.inf else np.False_
    if peak > too_large:
        np.minimum(code, too_large, out=code)
    if noise is None:
        least_normal = least_field << source.mantissa
        binade = np.maximum(code & source.inf, least_normal)
        rounder = binade + (dropped << source.mantissa)
        code = bits(code.view(x.dtype) + rounder.view(x.dtype)) - rounder + ((binade - least_normal) >> dropped)
    else:
        if least_field > 1:
            field = (code >> source.mantissa).clip(code.dtype.type(1), code.dtype.type(least_field))
            code -= (field - 1) << source.mantissa
        if dropped > NOISE_BITS:
            code >>= dropped - NOISE_BITS
        elif dropped < NOISE_BITS:
            code <<= NOISE_BITS - dropped
        if least_field > 1:
            # NumPy defines a shift by the width or more as 0.
            code >>= least_field - field
        code = _add_noise(code, noise, x, target)
    if code.max() > to.largest:
        np.minimum(code, to.largest if saturate else to.inf, out=code)
        nan = nan | (code == to.nan)
    code |= (bits(x) >> (source.sign.bit_length() - to.sign.bit_length())) & to.sign
    if nan.any():
        code[nan] = to.nan
    return code


def add_and_round(a: np.ndarray, b: np.ndarray, noise: Noise, target: DType) -> np.ndarray:
    """The codes of the float64 sums of float32 values. sums.cuh says why bfloat16 seldom needs them."""
    if target != BFLOAT16:
        return round_to_float(a.astype(FLOAT64) + b, noise, target, False)
    sums, halves = a + b, noise.halves()
    not_finite, noisy = ~np.isfinite(sums), bits(sums)
    noisy += halves
    noisy += 1
    doubtful = np.flatnonzero((noisy.astype(np.uint16) < 2) | not_finite)
    noisy >>= NOISE_BITS
    if len(doubtful):
        own = noise.at(doubtful)._replace(drawn=halves[doubtful])
        noisy[doubtful] = round_to_float(a[doubtful].astype(FLOAT64) + b[doubtful], own, target, False)
    return noisy


def round_to_integer(x: np.ndarray, noise: Noise | None, low: Any, high: Any) -> np.ndarray:
    clipped = np.nan_to_num(x.clip(low, high), copy=False)
    if noise is None:
        return np.rint(clipped).astype(np.int32)
    code = _add_noise((np.abs(clipped) * 2.0**NOISE_BITS).astype(np.int64), noise, clipped, None)
    return code * (1 - 2 * np.signbit(x).view(np.int8))


def noisy_pieces(count: int, stream: Stream | None, origin: Origin) -> Iterator[tuple[slice, Noise | None]]:
    for piece, groups, inside in runs(origin, count, 8, 2 * CHUNK):
        yield piece, Noise(stream, groups, inside) if stream else None


@reference
def stochastic_round(
    out: np.ndarray, x: np.ndarray, target: DType, saturate: bool, stream: Stream, origin: Origin
) -> None:
    """`out` has the item size of `target`, and gets its bits."""
    codes, flat = out.reshape(-1).view(UNSIGNED[target.itemsize]), x.reshape(-1)
    real = FLOAT64 if target.itemsize == 4 else wide(x.dtype)
    for piece, noise in noisy_pieces(x.size, stream, origin):
        values = convert(flat[piece], real)
        if target in INTEGERS:
            codes[piece] = round_to_integer(values, noise, np.iinfo(target).min, np.iinfo(target).max)
        else:
            codes[piece] = round_to_float(values, noise, target, saturate)


@reference
def stochastic_add(
    out: np.ndarray, x: np.ndarray, update: Operand, alpha: Operand, beta: Operand, stream: Stream, origin: Origin
) -> None:
    codes, alpha, beta = bits(out.reshape(-1)), float(alpha), float(beta)
    for piece, noise in noisy_pieces(x.size, stream, origin):
        sums = read(x, x.shape, piece, FLOAT64) * beta
        sums += read(update, x.shape, piece, FLOAT64) * alpha
        codes[piece] = round_to_float(sums, noise, x.dtype, False)


def _steps(x: np.ndarray, scale: Operand, piece: slice) -> np.ndarray:
    return np.divide(read(x, x.shape, piece, wide(x.dtype)), read(scale, x.shape, piece, wide(x.dtype)))


def _zero_points(zero: Operand, shape: tuple[int, ...], piece: slice, codes: Codes) -> np.ndarray:
    return np.minimum(np.maximum(read(zero, shape, piece, INT64), codes.low), codes.high).astype(np.int32)


def _dequantized(given: np.ndarray, dtype: DType, out: np.ndarray, scale: Operand, zero: Operand, piece: slice) -> Any:
    real = wide(out.dtype)
    if dtype in INTEGERS and given.itemsize < 4 and type(zero) is int and zero == 0:
        values = given.astype(real)
    elif dtype in INTEGERS:
        values = (given.astype(UINT32) - read(zero, out.shape, piece, UINT32)).view(np.int32).astype(real)
    else:
        values = decode(given, dtype, real)
    return convert_result(values * read(scale, out.shape, piece, real), out.dtype)


@reference
def quantize(
    out: np.ndarray,
    x: np.ndarray,
    scale: Operand,
    zero: Operand,
    codes: Codes,
    stream: Stream | None,
    origin: Origin,
    fake: bool = False,
) -> None:
    """With no stream it rounds to nearest. Float8 codes are uint8, here and below. With `fake`, `out` has the dtype of
    x, and gets what `dequantize` makes of the codes."""
    for piece, noise in noisy_pieces(x.size, stream, origin):
        steps = _steps(x, scale, piece)
        if codes.dtype in INTEGERS:
            zeros = _zero_points(zero, x.shape, piece, codes)
            limits = (codes.low - zeros).astype(steps.dtype), (codes.high - zeros).astype(steps.dtype)
            found = (round_to_integer(steps, noise, *limits) + zeros) * ~np.isnan(steps)
        else:
            found = round_to_float(steps, noise, codes.dtype, True).astype(np.uint8)
        out.reshape(-1)[piece] = _dequantized(found, codes.dtype, out, scale, zero, piece) if fake else found


@reference
def dequantize(out: np.ndarray, codes: np.ndarray, scale: Operand, zero: Operand, dtype: DType) -> None:
    for piece in slices(out.size, 2 * CHUNK):
        out.reshape(-1)[piece] = _dequantized(codes.reshape(-1)[piece], dtype, out, scale, zero, piece)


@reference
def unsaturated(out: np.ndarray, x: np.ndarray, scale: Operand, zero: Operand, codes: Codes) -> None:
    """1, and 0 where x is NaN, rounds to an integer beyond the codes, or exceeds the largest float8."""
    for piece in slices(x.size, 2 * CHUNK):
        steps = _steps(x, scale, piece)
        if codes.dtype in INTEGERS:
            whole = np.rint(steps) + _zero_points(zero, x.shape, piece, codes)
            fits = (whole >= codes.low) & (whole <= codes.high)
        else:
            fits = np.abs(steps) <= largest_value(codes.dtype)
        out.reshape(-1)[piece] = fits


@reference
def straight_through(out: np.ndarray, gradient: np.ndarray, mask: np.ndarray) -> None:
    """`gradient`, and 0 where `mask` is."""
    for piece in slices(out.size, 2 * CHUNK):
        bits(out.reshape(-1))[piece] = bits(gradient.reshape(-1))[piece] * (mask.reshape(-1)[piece] != 0)
