"""Gradient discretization, as in discretize.cu."""

import math

import numpy as np

from ..._core.dtypes import FLOAT64, wide
from ..interface import Operand, Origin, Stream
from .backend import reference
from .chunks import runs, slices
from .formats import bits, convert, is_weight
from .philox import words


@reference
def gradient_maxima(gradients: np.ndarray, hessians: np.ndarray) -> np.ndarray:
    """Three float64: the largest valid |gradient| and hessian, and 1 if any value is not valid."""
    maxima = np.zeros(3)
    for piece in slices(gradients.size):
        g, h = (convert(values[piece], wide(values.dtype)) for values in (gradients, hessians))
        for i, values in enumerate((np.abs(g), h)):
            peak = values.max()
            if not (values.min() >= 0 and peak < np.inf):
                maxima[2], peak = 1, values.max(where=is_weight(values), initial=0)
            maxima[i] = max(maxima[i], peak)
    return maxima


@reference
def find_bad_maxima(maxima: np.ndarray, limits: tuple[Operand, Operand]) -> int | None:
    """The first of the three `maxima` that is beyond its limit, or whose limit is not finite. The last must be 0."""
    return next((i for i, limit in enumerate((*limits, 0)) if not maxima[i] <= float(limit) < math.inf), None)


class Quantizer:
    def __init__(self, maximum: Operand, levels: int) -> None:
        maximum = float(maximum)
        self.scale = maximum / levels + 0.0 if 0 <= maximum < math.inf else math.nan
        # The reciprocal of a subnormal scale would overflow.
        self._lift = 2.0**200 if self.scale < 2.0**-900 else 1.0
        self._inverse = 1 / (self.scale * self._lift) if self.scale > 0 else 0.0
        self._limit = float(levels)

    def codes(self, magnitudes: np.ndarray, noise: np.ndarray | None) -> np.ndarray:
        """NaN and negative values give 0."""
        v = magnitudes * self._lift
        v *= self._inverse
        v.clip(0.0, self._limit, out=v)
        v[np.isnan(v)] = 0
        if noise is None:
            return (v + 0.5).astype(np.int8)
        # Adding 2**20 rounds v to 32 binary places and leaves them in the low word.
        return ((bits(v + 2.0**20) + noise) >> 32).astype(np.int8)


@reference
def discretize(
    packed: np.ndarray,
    gradients: np.ndarray,
    hessians: np.ndarray,
    maxima: tuple[Operand, Operand],
    bins: int,
    constant_hessian: bool,
    stream: Stream | None,
    origin: Origin,
) -> np.ndarray:
    """Returns both scales. With no stream it rounds to nearest."""
    gradient = Quantizer(maxima[0], bins // 2)
    hessian = Quantizer(maxima[1], 1 if constant_hessian else bins)
    for piece, groups, inside in runs(origin, gradients.size, 4):
        g_noise = words(stream, groups, 0).reshape(-1)[inside] if stream else None
        g = convert(gradients[piece], FLOAT64)
        packed[piece, 1] = gradient.codes(np.abs(g), g_noise) * (1 - 2 * np.signbit(g).view(np.int8))
        if constant_hessian:
            packed[piece, 0] = 1
        else:
            h_noise = words(stream, groups, 1).reshape(-1)[inside] if stream else None
            packed[piece, 0] = hessian.codes(convert(hessians[piece], FLOAT64), h_noise)
    return np.array([gradient.scale, hessian.scale])


@reference
def histogram_bits(out: np.ndarray, rows: np.ndarray, bins: int) -> None:
    flat = out.reshape(-1)
    counts = rows.reshape(-1)
    widths = np.array([8, 16, 32, -1], np.int8)
    for piece in slices(flat.size):
        most = np.minimum(counts[piece].astype(np.uint64), 2**32) * bins
        flat[piece] = widths.take((most >= 2**8).view(np.int8) + (most >= 2**16) + (most >= 2**32))
