"""Streaming histograms of magnitudes, as in tally.cuh."""

from collections.abc import Iterator

import numpy as np

from ..._core.dtypes import wide
from ..binning import bin_exponents, empty_tally
from ..interface import Tally
from .backend import reference
from .chunks import CHUNK, slices
from .extremes import channel_pieces
from .formats import convert

_STEP = 2 * CHUNK


def _pieces(x: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    return ((some, convert(piece, wide(x.dtype))) for some, piece in channel_pieces(x, _STEP))


def _count(mask: np.ndarray) -> np.ndarray | int:
    # Along an axis count_nonzero is a plain sum, and several times slower.
    return int(np.count_nonzero(mask)) if mask.shape[1] == 1 else mask.sum((0, 2))


@reference
def tally(x: np.ndarray, bins: int) -> Tally:
    """Parts that together count x[outer, channels, inner]."""
    channels = x.shape[1]
    if not x.size:
        return Tally(*(array[None] for array in empty_tally(channels, bins)))
    x = x.reshape(1, 1, -1) if channels == 1 else x
    counts, extremes = empty_tally(channels, bins)
    for some, values in _pieces(x):
        least, most = values.min((0, 2)), values.max((0, 2))
        if not (np.isfinite(least).all() and np.isfinite(most).all()):
            finite = np.isfinite(values)
            counts[some, -1] += _count(~finite)
            least = values.min((0, 2), where=finite, initial=np.inf)
            most = values.max((0, 2), where=finite, initial=-np.inf)
        extremes[some, 0], extremes[some, 1] = np.minimum(extremes[some, 0], least), np.maximum(extremes[some, 1], most)

    shift, one = -bin_exponents(extremes, bins)[:, None], wide(x.dtype).type(1)
    # In two steps, as the whole factor may be no float.
    factors = np.ldexp(one, shift >> 1), np.ldexp(one, shift - (shift >> 1))
    for some, values in _pieces(x):
        magnitudes = np.abs(values)
        counts[some, -2] += _count(magnitudes == 0)
        if counts[some, -1].any():
            np.nan_to_num(magnitudes, copy=False, posinf=0)
        magnitudes *= factors[0][some]
        magnitudes *= factors[1][some]
        slots = magnitudes.astype(np.intp)
        if values.shape[1] == 1:
            counts[some, :bins] += np.bincount(slots.reshape(-1), minlength=bins)
        else:
            slots += np.arange(values.shape[1])[:, None] * (bins + 2)
            np.add.at(counts[some].reshape(-1), slots.reshape(-1), 1)
    counts[:, 0] -= counts[:, -2:].sum(1)
    return Tally(counts[None], extremes[None] + 0.0)


def _folded(counts: np.ndarray, extremes: np.ndarray, wider: np.ndarray) -> np.ndarray:
    bins = counts.shape[1] - 2
    shifts = (bin_exponents(wider, bins) - bin_exponents(extremes, bins)).clip(0, (bins - 1).bit_length())
    result = counts.astype(np.int64)
    for shift in set(shifts.tolist()) - {0}:
        rows = np.flatnonzero(shifts == shift)
        result[rows, :bins] = 0
        result[rows, : bins >> shift] = counts[rows, :bins].reshape(len(rows), -1, 1 << shift).sum(2)
    return result


@reference
def merge_tallies(tally: Tally | None, parts: Tally) -> Tally:
    """Adds the parts to `tally` in place, or to a new one."""
    _, channels, width = parts.counts.shape
    tally = tally or empty_tally(channels, width - 2)
    for some in slices(channels, _STEP // width):
        own = Tally(tally.counts[some], tally.extremes[some])
        for counts, extremes in zip(parts.counts[:, some], parts.extremes[:, some], strict=True):
            wider = np.stack([np.minimum(own.extremes, extremes)[:, 0], np.maximum(own.extremes, extremes)[:, 1]], 1)
            own.counts[...] = _folded(*own, wider) + _folded(counts, extremes, wider)
            own.extremes[...] = wider
    return tally
