"""log, exp, sin and cos: the same IEEE operations as elementary.cuh, in the same order."""

from typing import Any

import numpy as np

from . import coefficients as c
from .formats import format_of, signed_bits


def _horner(x: np.ndarray, single: tuple[float, ...], double: tuple[float, ...]) -> np.ndarray:
    first, *middle, last = single if x.itemsize == 4 else double
    y = x * first
    for coefficient in middle:
        y += coefficient
        y *= x
    y += last
    return y


def logarithm(x: np.ndarray, shift: Any = 0) -> np.ndarray:
    """ln(x 2**shift) for positive normal x."""
    mantissa = format_of(x.dtype).mantissa
    exponent = signed_bits(x) - signed_bits(np.array(c.ROOT_HALF, x.dtype))
    exponent >>= mantissa
    f = (signed_bits(x) - (exponent << mantissa)).view(x.dtype)
    f -= 1
    if x.itemsize == 4:
        fraction = _horner(f, c.LOG32, c.LOG64)
        fraction *= f * f
        fraction += f
    else:
        s = f + 2
        np.divide(f, s, out=s)
        z = s * s
        fraction = _horner(z, c.LOG32, c.LOG64)
        fraction *= z
        np.subtract(f, fraction, out=fraction)
        fraction *= s
        np.subtract(f, fraction, out=fraction)
    if np.ndim(shift) or shift:
        exponent += shift
    result = exponent.astype(x.dtype)
    result *= c.LN2
    result += fraction
    return result


def logarithm_of_any(x: np.ndarray) -> np.ndarray:
    """ln x for positive finite x."""
    subnormal = x < np.finfo(x.dtype).tiny
    return logarithm(np.where(subnormal, x * 2.0**64, x), np.where(subnormal, -64, 0))


def exponential(x: np.ndarray) -> np.ndarray:
    """e**x for x <= 0. A result near or below the least normal number is 0."""
    mantissa = format_of(x.dtype).mantissa
    rounder = 3.0 * 2 ** (mantissa - 1)
    rounded = x * c.LOG2E
    rounded += rounder
    k = rounded - rounder
    r = x - k * c.LN2_HIGH
    r -= k * c.LN2_LOW
    result = signed_bits(_horner(r, c.EXP32, c.EXP64))
    result += signed_bits(rounded) << mantissa
    result *= x >= (-87 if x.itemsize == 4 else -708)
    return result.view(x.dtype)


def octant_sine(t: np.ndarray) -> np.ndarray:
    """sin(t pi / 4) for t in [-1, 1]."""
    result = _horner(t * t, c.SINE32, c.SINE64)
    result *= t
    return result


def octant_cosine(t: np.ndarray) -> np.ndarray:
    return _horner(t * t, c.COSINE32, c.COSINE64)
