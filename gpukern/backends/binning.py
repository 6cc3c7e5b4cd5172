"""Where bins lie: as numpy.histogram cuts them, and in a tally."""

import dataclasses
import functools
import math

import numpy as np

from .._core.dtypes import DType, wide
from .interface import Cost, Tally

# The entropy search takes counts whose sum is below this.
TOO_MANY = 2**62
# FIXES BITS: all five, and the first three as in tally.cuh.
FINE_OCTAVES, _BINS_PER_SPLIT, _MOST_SPLIT = 32, 64, 64
# From this bin on, an edge is within 3% of all that is in its bin.
_FIRST_SHARP_BIN = 34
# The entropy search narrows its range to suit all but this share of the values, or all that it must keep.
ZOOM_SHARE = 1e-3


def edges_of(bins: int, low: float, high: float) -> np.ndarray:
    edges = np.arange(bins + 1) * ((high - low) / bins) + low
    edges[-1] = high
    return edges


@dataclasses.dataclass(frozen=True)
class RowLayout:
    """Where a row of a tally has which counts. tally.cuh explains the fine bins, and tally_fine.cu the cells."""

    bins: int

    @classmethod
    def of_width(cls, width: int) -> "RowLayout":
        return next(layout for layout in (cls(2**bits) for bits in range(4, 17)) if layout.width == width)

    @property
    def split(self) -> int:
        return min(max(self.bins // _BINS_PER_SPLIT, 1), _MOST_SPLIT)

    @property
    def split_bits(self) -> int:
        return self.split.bit_length() - 1

    @property
    def fine(self) -> int:
        return FINE_OCTAVES * self.split

    @property
    def width(self) -> int:
        return self.fine + self.bins + 2

    @property
    def of_bins(self) -> slice:
        return slice(self.fine, self.fine + self.bins)

    @property
    def cell_count(self) -> int:
        return self.fine + self.bins - self.split

    @property
    def cell_edges(self) -> np.ndarray:
        """In bins."""
        octaves, places = np.divmod(np.arange(1, self.fine), self.split)
        fine = np.ldexp((self.split + places).astype(np.float64), octaves - FINE_OCTAVES)
        return np.concatenate([[0.0], fine, np.arange(self.split, self.bins + 1)])

    def cells(self, rows: np.ndarray) -> np.ndarray:
        return np.concatenate([rows[..., : self.fine], rows[..., self.fine + self.split : -2]], -1)

    def is_complete(self, row: np.ndarray) -> bool:
        """Not so if some of the values come from a file that has no fine bins."""
        return bool(row[: self.fine].sum() == row[self.fine : self.fine + self.split].sum())

    def in_split_bins(self, fine: np.ndarray) -> np.ndarray:
        """The counts of the first `split` bins, from those of the fine bins."""
        return np.add.reduceat(fine, _first_fine_bins(self), -1)

    def coarse(self, cost: Cost, steps: int) -> int:
        """The bins in which a threshold is too coarse. A search over `steps` steps also needs a bin for each, but a
        histogram of few bins has no more than that in all."""
        for_steps = min(steps, self.bins // (32 if cost == "entropy" else 4))
        return max(-(-_FIRST_SHARP_BIN * self.split // _MOST_SPLIT), for_steps)

    def headroom_bits(self, steps: int) -> int:
        """Up to two octaves beyond the bulk of the values, as long as that still has a bin for each step."""
        return min(2, (self.bins // (2 * steps + 2)).bit_length() - 1)


@functools.cache
def _first_fine_bins(layout: RowLayout) -> np.ndarray:
    return layout.cell_edges.searchsorted(np.arange(layout.split))


def empty_tally(channels: int, bins: int) -> Tally:
    return Tally(np.zeros((channels, RowLayout(bins).width), np.int64), np.tile([np.inf, -np.inf], (channels, 1)))


def peaks_of(extremes: np.ndarray) -> np.ndarray:
    """The largest magnitude of each channel of a tally."""
    return np.maximum(np.maximum(-extremes[..., 0], extremes[..., 1]), 0) + 0.0


def bin_exponents(extremes: np.ndarray, bins: int) -> np.ndarray:
    """The bins of each channel of a tally are 2**exponent wide."""
    return np.frexp(peaks_of(extremes))[1] - (bins - 1).bit_length()


@functools.lru_cache(maxsize=256)
def estimate_margin(dtype: DType, bins: int, low: float, high: float) -> float:
    """How far, in bins, (x - low) * density can be from the truth when computed in `wide(dtype)`.

    It covers the roundings of the estimate and of the edges, and a flushed subnormal.
    """
    limits, density = np.finfo(wide(dtype)), bins / (high - low)
    if max(abs(low), density) > float(limits.max):
        return math.inf
    return 3 * float(limits.eps) * (bins + max(abs(low), abs(high)) * density) + 4 * float(limits.tiny) * density


def first_bad_count(counts: np.ndarray) -> int | None:
    values = counts.astype(np.float64)
    whole = (values >= 0) & (values < TOO_MANY) & (np.floor(values) == values)
    return None if whole.all() else int(whole.argmin())


def first_bad_edge(edges: np.ndarray) -> int | None:
    values = edges.astype(np.float64)
    good = np.isfinite(values) & (values >= np.append(-np.inf, values[:-1]))
    return None if good.all() else int(good.argmin())
