"""Whether a law's draws fit float32, as float32_fit.cu decides it.

Each law gives three arrays: its draws are of about a size, differ by about a spread, and seldom pass a reach.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._core.dtypes import FLOAT64, LARGEST_FLOAT32, LEAST_FLOAT32
from ..interface import Operand
from .backend import reference
from .chunks import read, slices
from .formats import bits

_Extent = Sequence[Any]


def _binade(x: np.ndarray) -> np.ndarray:
    return (bits(np.abs(x)) >> 52) - 1023.0


def _unless(is_exact: np.ndarray, *extent: Any) -> _Extent:
    return [np.where(is_exact, 0.0, part) for part in extent]


def _normal(loc: np.ndarray, scale: np.ndarray) -> _Extent:
    return abs(loc), scale, abs(loc) + 7 * scale


def _uniform(low: np.ndarray, high: np.ndarray) -> _Extent:
    size = np.maximum(abs(low), abs(high))
    return size, high - low, size


def _truncated_normal(lower: np.ndarray, upper: np.ndarray, loc: np.ndarray, scale: np.ndarray) -> _Extent:
    mode = np.minimum(np.maximum(lower, 0), upper)
    width = np.minimum(upper - lower, 1 / np.maximum(abs(mode), 1))
    least = loc + np.maximum(lower, mode - 7) * scale
    most = loc + np.minimum(upper, mode + 7) * scale
    return abs(loc + mode * scale), width * scale, np.maximum(abs(least), abs(most))


def _gamma(shape: np.ndarray, scale: np.ndarray) -> _Extent:
    is_zero, shape = (shape == 0) | (scale == 0), np.maximum(shape, 1)
    return _unless(is_zero, np.maximum(shape * scale, 2.0**-103), np.sqrt(shape) * scale, (2 * shape + 32) * scale)


def _log_gamma(shape: np.ndarray, scale: np.ndarray) -> _Extent:
    size = abs(_binade(shape) + _binade(scale)) * 0.6875
    return _unless((shape == 0) | (scale == 0), size, 1 / np.sqrt(shape), 32 / shape)


def _beta(a: np.ndarray, b: np.ndarray) -> _Extent:
    mean = 1 / (1 + b / a)
    return _unless(np.minimum(a, b) < 1, mean, np.sqrt(1 / a + 1 / b) * mean / (1 + a / b), 1.0)


def _number(x: np.ndarray) -> _Extent:
    return np.full_like(x, 2.0**-109), abs(x), np.where(np.isfinite(x), abs(x), 0)


EXTENTS: dict[str, Callable[..., _Extent]] = {
    "Normal": _normal,
    "Uniform": _uniform,
    "TruncatedNormal": _truncated_normal,
    "Gamma": _gamma,
    "LogGamma": _log_gamma,
    "Beta": _beta,
    "Number": _number,
}


@reference
def find_unfit(name: str, parameters: Sequence[Operand], shape: tuple[int, ...]) -> int | None:
    """The first flat position of `shape` whose valid `parameters` give draws beyond float32's range, or a spread that
    is under 64 of its last places and not 0. The `name` "Number" asks that of one value, against the normal range."""
    for piece in slices(math.prod(shape)):
        size, spread, reach = EXTENTS[name](*[read(value, shape, piece, FLOAT64) for value in parameters])
        power = (bits(np.maximum(size, LEAST_FLOAT32)) >> 52 << 52).view(FLOAT64)
        width: Any = np.where(spread > 0, spread, reach)
        is_unfit = (reach > LARGEST_FLOAT32) | ((width > 0) & (width < power * 2.0**-17))
        if is_unfit.any():
            return piece.start + int(is_unfit.argmax())
    return None
