"""Exact sums by leaf, in the words of exact_sum.cuh."""

import math

import numpy as np

from ..._core.dtypes import FLOAT32, wide
from ..interface import SUM_WORDS
from .backend import reference
from .chunks import CHUNK, slices
from .formats import convert, format_of, set_invalid, signed_bits

_DIGIT_BITS = 16  # FIXES BITS
_UNITS_IN_ONE = 2**1074
# float32 values whose exponents share their top five bits span 31 bits, so a float64 adds 2**22 of them exactly.
_BANDS, _BAND_SHIFT, _BAND_ROWS = 32, 26, 2**22
_MOST_BANDED_LEAVES = 2**15


def _add(words: np.ndarray, first_words: np.ndarray, x: np.ndarray) -> None:
    """Adds each finite x to the sum that starts at its entry of `first_words`."""
    layout = format_of(x.dtype)
    magnitude = (signed_bits(x) & (layout.sign - 1)).astype(np.int64, copy=False)
    below = np.maximum(magnitude >> layout.mantissa, 1) - 1
    significand = magnitude - (below << layout.mantissa)
    bit = below + (1075 - layout.bias - layout.mantissa)
    word, shift = first_words + (bit >> 4), bit & 15
    sign = 1 - 2 * np.signbit(x).view(np.int8)
    np.add.at(words, word, (significand << shift & 0xFFFF) * sign)
    significand >>= _DIGIT_BITS - shift
    for piece in range(1, (layout.mantissa + 2 * _DIGIT_BITS - 1) // _DIGIT_BITS):
        np.add.at(words[piece:], word, (significand & 0xFFFF) * sign)
        significand >>= _DIGIT_BITS


def _add_each(sums: np.ndarray, half: int, values: np.ndarray, leaf_index: np.ndarray) -> bool:
    """Returns whether any row was bad."""
    words, bad = sums.reshape(-1), False
    for piece in slices(leaf_index.size, CHUNK // 4):
        leaf = leaf_index[piece].astype(np.int64)
        known = leaf.view(np.uint64) < len(sums)
        x = convert(values[piece], wide(values.dtype))
        first_words = (2 * leaf + half) * SUM_WORDS
        usable = known & np.isfinite(x)
        if not usable.all():
            bad = True
            np.add.at(words, first_words[known & ~usable] + SUM_WORDS - 1, 1)
            x, first_words = x[usable], first_words[usable]
        _add(words, first_words, x)
    return bad


def _band_totals(values: np.ndarray, leaf_index: np.ndarray, leaves: int) -> np.ndarray | None:
    """Exact float64 sums of shape (leaves * _BANDS,), or None where they cannot be had or would not pay."""
    if wide(values.dtype) != FLOAT32 or leaves > min(_MOST_BANDED_LEAVES, values.size // _BANDS):
        return None
    if leaf_index.min() < 0 or leaf_index.max() >= leaves:
        return None
    totals = np.zeros(leaves * _BANDS)
    for piece in slices(values.size):
        x = convert(values[piece], FLOAT32)
        slots = signed_bits(x) >> _BAND_SHIFT
        slots &= _BANDS - 1
        slots += leaf_index[piece].astype(np.int32, copy=False) * _BANDS
        np.add.at(totals, slots.astype(np.intp), x.astype(np.float64))
    return totals if np.isfinite(totals).all() else None


@reference
def accumulate_leaves(
    sums: np.ndarray, gradients: np.ndarray, hessians: np.ndarray, leaf_index: np.ndarray
) -> np.ndarray:
    """Adds to sums[leaves, 2, SUM_WORDS]. Returns a 0-d array that is not 0 if any row was bad.

    Every backend adds the same amount, but each may leave other carries between the words.
    """
    bad = False
    for piece in slices(leaf_index.size, _BAND_ROWS):
        for half, column in enumerate((gradients, hessians)):
            values, leaf = column[piece], leaf_index[piece]
            if (totals := _band_totals(values, leaf, len(sums))) is not None:
                slots = np.flatnonzero(totals)
                values, leaf = totals[slots], slots // _BANDS
            bad |= _add_each(sums, half, values, leaf)
    return np.array(bad)


@reference
def add_sums(sums: np.ndarray, other: np.ndarray) -> None:
    sums += other


def _rounded(units: int) -> float:
    try:
        return units / _UNITS_IN_ONE
    except OverflowError:
        return math.inf if units > 0 else -math.inf


@reference
def finish_leaves(sums: np.ndarray, l1: float, l2: float, max_delta_step: float) -> np.ndarray:
    """float64 of shape (3, leaves): gradient sums, hessian sums and outputs."""
    # Python's integers do the carrying, and their division rounds once.
    used = np.flatnonzero(sums[..., :-1].any((0, 1)))
    units = (sums[..., used].astype(object) << (_DIGIT_BITS * used).astype(object)).sum(-1)
    g, h = np.where(sums[..., -1] == 0, np.vectorize(_rounded, [float])(units), np.nan).T
    shrunk, curvature = np.maximum(np.abs(g) - l1, 0), h + l2
    outputs = np.where(curvature == 0, 0, np.where(g > 0, -shrunk, shrunk) / curvature + 0.0)
    if max_delta_step > 0:
        outputs = outputs.clip(-max_delta_step, max_delta_step)
    return np.stack([g, h, set_invalid(outputs, ~(np.isnan(g) | np.isnan(outputs)))])
