"""What the generator's own laws share, as in named_parts.cuh, which explains it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._core.dtypes import FLOAT64, INT64, UINT64
from ..interface import Stream
from . import coefficients as c
from .elementary import logarithm, octant_cosine, octant_sine
from .formats import bits, signed_bits
from .philox import four, words

LARGEST_COUNT = 2**63 - 1
_REJECTION_ATTEMPTS = 256


def words_of(stream: Stream, groups: np.ndarray, slot: int) -> np.ndarray:
    return four(stream, groups, slot, UINT64).reshape(-1)


def clamped(x: np.ndarray, low: Any, high: Any) -> np.ndarray:
    return np.where(x > low, np.where(x < high, x, high), low)


def negated_if_odd(x: np.ndarray, word: np.ndarray) -> np.ndarray:
    return (bits(x) ^ word << 63).view(FLOAT64)


def polynomial(x: np.ndarray, coefficients: Any) -> np.ndarray:
    """From the highest power down."""
    y = np.full(x.shape, coefficients[0])
    for coefficient in coefficients[1:]:
        y *= x
        y += coefficient
    return y


def exponential_of_any(x: np.ndarray) -> np.ndarray:
    rounder = 3.0 * 2**51
    # NaN goes through the clip, and then through the polynomial.
    bounded = x.clip(-760.0, 720.0)
    rounded = bounded * c.LOG2E + rounder
    k = rounded - rounder
    result = polynomial(bounded - k * c.LN2_HIGH - k * c.LN2_LOW, c.EXP64)
    exponent = signed_bits(rounded) - signed_bits(np.array(rounder))
    half = exponent >> 1
    result *= (half + 1023 << 52).view(FLOAT64)
    result *= (exponent - half + 1023 << 52).view(FLOAT64)
    return result


def less_one(power: np.ndarray, x: np.ndarray) -> np.ndarray:
    result, near = power - 1, np.flatnonzero(np.abs(x) < 0.25)
    result[near] = polynomial(x[near], [1 / math.factorial(n) for n in range(13, 0, -1)]) * x[near]
    return result


def minus_log_of_rest(rest: np.ndarray, part: np.ndarray) -> np.ndarray:
    return (part + (rest - 1)) - logarithm(rest)


class TwoSided:
    """Products with 0 or 1 stand for choices, which NumPy makes slowly."""

    def __init__(self, word: np.ndarray) -> None:
        self.distance = (signed_bits(word >> 1) + 0.5) * 2.0**-64
        self._word = word

    def _is_high(self) -> np.ndarray:
        return signed_bits(self._word & 1).astype(FLOAT64)

    def value(self) -> np.ndarray:
        return np.abs(self._is_high() - self.distance)

    def complement(self) -> np.ndarray:
        return np.abs((1 - self._is_high()) - self.distance)

    def exponential(self) -> np.ndarray:
        is_high = self._is_high()
        value = np.abs(is_high - self.distance)
        return (self.distance + (value - 1)) * is_high - logarithm(value)


def tangent(word: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    t = (signed_bits(word >> 2) + 0.5) * 2.0**-62
    sine, cosine = bits(octant_sine(t)), bits(octant_cosine(t))
    exchange = (sine ^ cosine) * (word >> 1 & 1)
    return (sine ^ exchange).view(FLOAT64), (cosine ^ exchange).view(FLOAT64)


def count_of(x: np.ndarray, word: np.ndarray) -> np.ndarray:
    counts, large = x.astype(INT64), np.flatnonzero(~(x < 2.0**40))
    if large.size:
        mask = (1 << (signed_bits(np.fmin(x[large], 2.0**62)) >> 52) - (1023 + 39)) - 1
        spread = counts[large] & ~mask | signed_bits(word[large]) & mask
        counts[large] = np.where(x[large] < 2.0**63, spread, LARGEST_COUNT)
    return counts


def short_uniform(word: np.ndarray) -> np.ndarray:
    return (signed_bits(word >> 23) + 0.5) * 2.0**-41


def draw_by_rejection(
    attempt: Callable[..., tuple[np.ndarray, np.ndarray]], stream: Stream, positions: np.ndarray, *fields: np.ndarray
) -> np.ndarray:
    """attempt(across, up, *fields) gives values and whether each is accepted. A field may have just one value."""
    values, waiting = np.empty(0), np.arange(len(positions))
    for slot in range(_REJECTION_ATTEMPTS):
        across, up = np.ascontiguousarray(words(stream, positions, slot).view(UINT64).T)
        drawn, accepted = attempt(across, up, *fields)
        if slot:
            values[waiting] = drawn
        else:
            values = drawn
        rejected = np.flatnonzero(~accepted)
        if not rejected.size:
            break
        waiting, positions = waiting[rejected], positions[rejected]
        fields = tuple(field if field.size == 1 else field[rejected] for field in fields)
    return values


def positions_of(groups: np.ndarray) -> np.ndarray:
    """`groups` are consecutive."""
    return np.arange(4 * len(groups), dtype=UINT64) + 4 * groups[0]
