"""Stochastic rounding, as in rounding.cuh, which explains it."""

import numpy as np

from ..._dtypes import FLOAT64, INTEGERS, UNSIGNED, DType, wide
from ..interface import Stream
from .chunks import CHUNK, runs
from .formats import bits, convert, format_of
from .philox import words

NOISE_BITS = 16


def round_to_float(x: np.ndarray, noise: np.ndarray, target: DType, saturate: bool) -> np.ndarray:
    """The codes of `target`, in an unsigned type as wide as x."""
    source, to = format_of(x.dtype), format_of(target)
    dropped, least_field = source.mantissa - to.mantissa, source.bias - to.bias + 1
    too_large = (to.inf << dropped) + ((least_field - 1) << source.mantissa)

    code = bits(x) & (source.sign - 1)
    peak = code.max()
    nan = code > source.inf if peak > source.inf else np.False_
    if peak > too_large:
        np.minimum(code, too_large, out=code)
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
    code += noise
    code >>= NOISE_BITS
    if code.max() > to.largest:
        np.minimum(code, to.largest if saturate else to.inf, out=code)
        nan = nan | (code == to.nan)
    code |= (bits(x) >> 8 * (x.itemsize - target.itemsize)) & to.sign
    if nan.any():
        code[nan] = to.nan
    return code


def round_to_integer(x: np.ndarray, noise: np.ndarray, target: DType) -> np.ndarray:
    limits = np.iinfo(target)
    clipped = np.nan_to_num(x.clip(limits.min, limits.max), copy=False)
    code = ((np.abs(clipped) * 2.0**NOISE_BITS).astype(np.int64) + noise) >> NOISE_BITS
    return code * (1 - 2 * np.signbit(x).view(np.int8))


def stochastic_round(
    out: np.ndarray, x: np.ndarray, target: DType, saturate: bool, stream: Stream, origin: int
) -> None:
    codes, flat = out.reshape(-1).view(UNSIGNED[target.itemsize]), x.reshape(-1)
    real = FLOAT64 if target.itemsize == 4 else wide(x.dtype)
    for piece, groups, inside in runs(origin, x.size, 8, 2 * CHUNK):
        values, noise = convert(flat[piece], real), words(stream, groups, 0).view(np.uint16).reshape(-1)[inside]
        if target in INTEGERS:
            codes[piece] = round_to_integer(values, noise, target)
        else:
            codes[piece] = round_to_float(values, noise, target, saturate)
