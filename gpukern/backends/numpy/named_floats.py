"""The generator's own laws of floats, as in named_floats.cuh, which explains them.

A law takes a stream, consecutive groups and its parameters. Each of those has one value, or four for each group.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._core.dtypes import FLOAT64, LARGEST_FLOAT
from ..interface import Stream
from . import variates
from .elementary import exponential, logarithm
from .formats import neighbour
from .named_parts import (
    TwoSided,
    clamped,
    draw_by_rejection,
    exponential_of_any,
    less_one,
    negated_if_odd,
    polynomial,
    positions_of,
    tangent,
    words_of,
)

Array = np.ndarray


def _from_one_word(value: Callable[..., Array]) -> Callable[..., Array]:
    return lambda stream, groups, *parameters: value(words_of(stream, groups, 0), *parameters)


def _interval(word: Array, low: Array, high: Array) -> Array:
    below = neighbour(high, -1)
    return clamped(variates.unit_uniform(word, FLOAT64) * (high - low) + low, low, np.where(below < low, low, below))


def _laplace(word: Array, loc: Array, scale: Array) -> Array:
    return negated_if_odd(logarithm(TwoSided(word).distance, 1), word) * scale + loc


def _logistic(word: Array, loc: Array, scale: Array) -> Array:
    distance = TwoSided(word).distance
    return negated_if_odd(logarithm(distance / (1 - distance)), word) * scale + loc


def _gumbel(word: Array, loc: Array, scale: Array) -> Array:
    return loc - logarithm(TwoSided(word).exponential()) * scale


def _rayleigh(word: Array, scale: Array) -> Array:
    return np.sqrt(TwoSided(word).exponential() * 2) * scale


def _cauchy(word: Array) -> Array:
    return negated_if_odd(np.divide(*tangent(word)), word)


def _triangular(word: Array, left: Array, mode: Array, right: Array) -> Array:
    uniform, width = TwoSided(word), right - left
    value, below, above = uniform.value(), (mode - left) / width, (right - mode) / width
    rising = left + np.sqrt(value * below) * width
    falling = right - np.sqrt(uniform.complement() * above) * width
    return clamped(np.where(value < below, rising, falling), left, right)


def _pareto(word: Array, a: Array) -> Array:
    exponent = TwoSided(word).exponential() / a
    return less_one(exponential_of_any(exponent), exponent)


def _power(word: Array, a: Array) -> Array:
    return exponential_of_any(-TwoSided(word).exponential() / a)


def _weibull(word: Array, a: Array) -> Array:
    return np.where(a == 0, 0, exponential_of_any(logarithm(TwoSided(word).exponential()) / a))


def _normals(stream: Stream, groups: Array) -> Array:
    return variates.normals(words_of(stream, groups, 0), FLOAT64)


def _lognormal(stream: Stream, groups: Array, mean: Array, sigma: Array) -> Array:
    return exponential_of_any(_normals(stream, groups) * sigma + mean)


def _wald(stream: Stream, groups: Array, mean: Array, scale: Array) -> Array:
    square = np.maximum(np.square(_normals(stream, groups)), 2.0**-200)
    spread = mean / scale * 0.5 * square
    ratio = 1 + spread + np.sqrt(spread * (spread + 2))
    small = np.where(spread < 2.0**60, mean / ratio, scale / square)
    return np.where(TwoSided(words_of(stream, groups, 1)).value() * (1 + ratio) < 1, mean * ratio, small)


class _Chisquares:
    def __init__(self, stream: Stream, groups: Array, degrees: Array, slot: int) -> None:
        self.shape = clamped(degrees * 0.5, 2.0**-1074, LARGEST_FLOAT)
        self.core, slack = variates.gamma_parts(stream, groups, self.shape, slot)
        self.boost = variates.shifted_boost(slack, self.shape) if (self.shape < 1).any() else np.zeros(1)
        self.small_shape = np.minimum(self.shape, 1)

    def moderate(self) -> Array:
        return self.core / np.maximum(self.shape, 1)


def _root_of(boost: Array) -> Array:
    return exponential_of_any(boost * 2.0 ** (variates.LOG_SHIFT - 1))


def _noncentral_parts(stream: Stream, groups: Array, noncentrality: Any) -> Any:
    if not np.any(noncentrality > 0):
        return 0.0
    radial, angular, waits = (words_of(stream, groups, 2 * variates.GAMMA_SLOTS + slot) for slot in range(3))
    first, second = variates.normals(np.stack([radial, angular], 1), FLOAT64).reshape(-1, 2).T
    left = noncentrality - TwoSided(waits).exponential() * 2
    return np.where(left > 0, np.square(first + np.sqrt(np.abs(left))) + second * second, 0)


def _chisquare(stream: Stream, groups: Array, degrees: Array, noncentrality: Any = 0.0) -> Array:
    own = _Chisquares(stream, groups, degrees, 0)
    root = _root_of(own.boost)
    return own.core * root * (root * 2) + _noncentral_parts(stream, groups, noncentrality)


def _student_t(stream: Stream, groups: Array, degrees: Array) -> Array:
    below = _Chisquares(stream, groups, degrees, variates.GAMMA_SLOTS)
    normal = _normals(stream, groups)
    root = _root_of(below.boost * -0.5)
    value = normal * np.sqrt(below.small_shape / below.moderate()) * root * root
    return np.where(value == value, value, normal * LARGEST_FLOAT * LARGEST_FLOAT)


def _fisher_f(stream: Stream, groups: Array, first: Array, second: Array, noncentrality: Any = 0.0) -> Array:
    above = _Chisquares(stream, groups, first, 0)
    below = _Chisquares(stream, groups, second, variates.GAMMA_SLOTS)
    root = _root_of(above.boost - below.boost)
    central = above.moderate() / below.moderate() * root / above.small_shape * (root * below.small_shape)
    if not np.any(noncentrality > 0):
        return central
    ratio = _noncentral_parts(stream, groups, noncentrality) * 0.5 / above.shape / below.moderate()
    lift = _root_of(-below.boost)
    return central + np.where(ratio > 0, ratio * lift * (lift * below.small_shape), 0)


def _beta_to_zero(stream: Stream, groups: Array, a: Array, b: Array) -> Array:
    a, b = (clamped(shape, 2.0**-1074, LARGEST_FLOAT) for shape in (a, b))
    own, own_slack = variates.gamma_parts(stream, groups, a)
    other, other_slack = variates.gamma_parts(stream, groups, b, variates.GAMMA_SLOTS)
    gap = np.zeros(1)
    if (a < 1).any() or (b < 1).any():
        gap = variates.shifted_boost(own_slack, a) - variates.shifted_boost(other_slack, b)
    root = _root_of(-np.abs(gap))
    own_root, other_root = np.where(gap < 0, root, 1), np.where(gap < 0, 1, root)
    own, other = own * 0.5 * own_root, other * 0.5 * other_root * other_root
    return np.minimum(own / (own * own_root + other) * own_root, 1)


def _angle_of(rise: Array, base: Array) -> Array:
    low, high = np.minimum(rise, base), np.maximum(rise, base)
    is_turned = (low > high * 0.41421356237309503).astype(FLOAT64)
    z = (low - high * is_turned) / (low * is_turned + high)
    angle = polynomial(-(z * z), [1 / n for n in range(41, 0, -2)]) * z + is_turned * (math.pi / 4)
    return np.abs((rise > base) * (math.pi / 2) - angle)


def _von_mises_attempt(across: Array, up: Array, offset: Array, width: Array, stiffness: Array) -> tuple[Array, Array]:
    """It gives the word itself, so that only an accepted one is turned into an angle."""
    rise, base = tangent(across)
    c = offset + stiffness * (rise * rise) / (np.square(rise * width) + base * base)
    return across, TwoSided(up).value() <= c * exponential(-c) * math.e


def _von_mises(stream: Stream, groups: Array, mu: Array, kappa: Array) -> Array:
    kappa, rounder = clamped(kappa, 0.0, LARGEST_FLOAT), 3.0 * 2**51
    centre = mu - ((mu * (0.5 / math.pi) + rounder) - rounder) * math.tau
    offset = 0.5 + 0.25 / (np.sqrt(kappa * kappa + 0.25) + kappa)
    width = np.sqrt(offset * 0.5) / np.sqrt(kappa + offset * 0.5)
    word = draw_by_rejection(_von_mises_attempt, stream, positions_of(groups), offset, width, kappa * width * width * 2)
    rise, base = tangent(word)
    angle = negated_if_odd(_angle_of(rise * width, base) * 2, word) + centre
    return np.where(angle > math.pi, angle - math.tau, np.where(angle <= -math.pi, angle + math.tau, angle))


LAWS: dict[str, Callable[..., Array]] = {
    "Interval": _from_one_word(_interval),
    "Laplace": _from_one_word(_laplace),
    "Logistic": _from_one_word(_logistic),
    "Gumbel": _from_one_word(_gumbel),
    "Rayleigh": _from_one_word(_rayleigh),
    "Cauchy": _from_one_word(_cauchy),
    "Triangular": _from_one_word(_triangular),
    "Pareto": _from_one_word(_pareto),
    "Power": _from_one_word(_power),
    "Weibull": _from_one_word(_weibull),
    "Lognormal": _lognormal,
    "Wald": _wald,
    "Chisquare": _chisquare,
    "StudentT": _student_t,
    "FisherF": _fisher_f,
    "BetaToZero": _beta_to_zero,
    "VonMises": _von_mises,
}
