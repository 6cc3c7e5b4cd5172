"""Streaming histograms of magnitudes, as in tally.cuh."""

from collections.abc import Iterator

import numpy as np

from ..._core.dtypes import wide
from ..binning import FINE_OCTAVES, RowLayout, bin_exponents, empty_tally, peaks_of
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


def _fine_bins(places: np.ndarray, layout: RowLayout) -> np.ndarray:
    """The fine bin of each magnitude, which is given in bin widths. It is not clamped to the bins that exist."""
    limits = np.finfo(places.dtype)
    keys = places.view(f"i{places.itemsize}") >> (limits.nmant - layout.split_bits)
    keys -= (limits.maxexp - 1 + layout.split_bits - FINE_OCTAVES) << layout.split_bits
    return keys


def _slots(places: np.ndarray, layout: RowLayout) -> np.ndarray:
    """The fine bin, or from bin `split` on, the bin. As a sum, since NumPy is slow to choose between two arrays."""
    slots = _fine_bins(places, layout)
    np.clip(slots, 0, layout.fine, out=slots)
    bins = places.astype(slots.dtype)
    bins *= bins >= layout.split
    return np.add(slots, bins, dtype=np.intp)


@reference
def tally(x: np.ndarray, bins: int) -> Tally:
    """Parts that together count x[outer, channels, inner]."""
    channels = x.shape[1]
    if not x.size:
        return Tally(*(array[None] for array in empty_tally(channels, bins)))
    x = x.reshape(1, 1, -1) if channels == 1 else x
    (counts, extremes), layout = empty_tally(channels, bins), RowLayout(bins)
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
        slots = _slots(magnitudes, layout)
        if values.shape[1] == 1:
            counts[some] += np.bincount(slots.reshape(-1), minlength=layout.width)
        else:
            slots += np.arange(values.shape[1])[:, None] * layout.width
            np.add.at(counts[some].reshape(-1), slots.reshape(-1), 1)
    counts[:, 0] -= counts[:, -2:].sum(1)
    counts[:, layout.fine : layout.fine + layout.split] = layout.in_split_bins(counts[:, : layout.fine])
    return Tally(counts[None], extremes[None] + 0.0)


def _folded(counts: np.ndarray, extremes: np.ndarray, wider: np.ndarray, layout: RowLayout) -> np.ndarray:
    """The rows, with their ranges doubled until they are those of `wider`."""
    bins, fine, split = layout.bins, layout.fine, layout.split
    shifts = np.where(peaks_of(extremes) > 0, bin_exponents(wider, bins) - bin_exponents(extremes, bins), 0)
    result = counts.astype(np.int64)
    for shift in set(shifts.tolist()) - {0}:
        rows, merged = np.flatnonzero(shifts == shift), min(2**shift, bins)
        old, new = result[rows], np.zeros((len(rows), layout.width - 2), np.int64)
        new[:, fine : fine + bins // merged] = old[:, layout.of_bins].reshape(len(rows), -1, merged).sum(2)
        # The cells that end in the fine bins, and where.
        newly_split = np.arange(split, min(split * merged, bins), dtype=np.float32)
        homes = np.maximum(np.append(np.arange(fine), _fine_bins(newly_split, layout)) - shift * split, 0)
        starts = np.flatnonzero(np.diff(homes, prepend=-1))
        new[:, homes[starts]] = np.add.reduceat(layout.cells(old)[:, : len(homes)], starts, 1)
        result[rows, :-2] = new
    return result


@reference
def merge_tallies(tally: Tally | None, parts: Tally) -> Tally:
    """Adds the parts to `tally` in place, or to a new one."""
    _, channels, width = parts.counts.shape
    layout = RowLayout.of_width(width)
    tally = tally or empty_tally(channels, layout.bins)
    for some in slices(channels, _STEP // width):
        own = Tally(tally.counts[some], tally.extremes[some])
        for counts, extremes in zip(parts.counts[:, some], parts.extremes[:, some], strict=True):
            wider = np.stack([np.minimum(own.extremes, extremes)[:, 0], np.maximum(own.extremes, extremes)[:, 1]], 1)
            own.counts[...] = _folded(*own, wider, layout) + _folded(counts, extremes, wider, layout)
            own.extremes[...] = wider
    return tally
