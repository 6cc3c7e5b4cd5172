"""Thresholds that lie in a tally's first few bins, found again in its fine bins, as in tally_fine.cu."""

import math

import numpy as np

from ..._core.dtypes import FLOAT64
from ..binning import ZOOM_SHARE, RowLayout
from .backend import reference
from .chunks import slices
from .formats import convert

_STEP = 2**20


def _tails(cells: np.ndarray) -> np.ndarray:
    return np.append(cells[::-1].cumsum()[::-1], 0)


def _keeping(cells: np.ndarray, share: float) -> int:
    tails = _tails(cells).astype(FLOAT64)
    return int(((cells > 0) & (tails[1:] <= tails[0] * share)).argmax())


def _of_least_error(cells: np.ndarray, edges: np.ndarray, steps: int) -> int:
    step = edges[1:] / steps
    inverse, costs = 1 / step, np.zeros(len(cells))
    for cell in np.flatnonzero(cells):
        centre = 0.5 * (edges[cell] + edges[cell + 1])
        error = centre - np.floor(np.minimum(centre * inverse + 0.5, steps)) * step
        costs += float(cells[cell]) * (error * error)
    return int(costs.argmin())


def refined(row: np.ndarray, layout: RowLayout, steps: int, share: float) -> float:
    """The threshold in bins, or NaN."""
    if not layout.is_complete(row):
        return math.nan
    cells, edges = layout.cells(row), layout.cell_edges
    cell = _of_least_error(cells, edges, steps) if steps else _keeping(cells, share)
    return float(edges[cell + 1]) if cell else math.nan


def zoomed(row: np.ndarray, layout: RowLayout, steps: int, share: float) -> tuple[np.ndarray, int]:
    """The bins for the entropy search, and how often their range was halved, which is -1 if they cannot be had."""
    counts, share = row[layout.of_bins], min(share, ZOOM_SHARE)
    if not (total := counts.sum()) or float(counts[layout.coarse("entropy", steps) :].sum()) > float(total) * share:
        return counts, 0
    cells, edges = layout.cells(row), layout.cell_edges
    if not (layout.is_complete(row) and (kept := _keeping(cells, share))):
        return counts, -1
    halvings = (layout.bins - 1).bit_length() - math.frexp(edges[kept])[1] - layout.headroom_bits(steps)
    places = np.ldexp(np.arange(layout.bins, dtype=FLOAT64), -halvings)
    at = edges.searchsorted(places, "right") - 1
    parts = (edges[at + 1] - places) / (edges[at + 1] - edges[at])
    above = np.where((at == kept) | (parts == 1), cells[at], (cells[at] * parts).astype(np.int64))
    return -np.diff(_tails(cells)[at + 1] + above, append=0), halvings


@reference
def find_unresolved(thresholds: np.ndarray, extremes: np.ndarray) -> int | None:
    """The first channel of a tally that has values and no threshold."""
    unresolved = np.isnan(thresholds) & (extremes[:, 0] <= extremes[:, 1])
    return int(unresolved.argmax()) if unresolved.any() else None


@reference
def deep_percentiles(thresholds: np.ndarray, x: np.ndarray, bins: int, share: float) -> None:
    """Where a channel of x[outer, channels, inner] has the threshold NaN, finds the right edge of the fine bin that
    would hold it if they went on down."""
    dropped_bits = 52 - RowLayout(bins).split_bits
    for channel in np.flatnonzero(np.isnan(thresholds)):
        counts, values = np.zeros(2 ** (63 - dropped_bits), np.int64), x[:, channel].flat
        for piece in slices(len(values), _STEP):
            magnitudes = np.abs(convert(values[piece], FLOAT64))
            keys = magnitudes[(magnitudes > 0) & (magnitudes < np.inf)].view(np.int64) >> dropped_bits
            counts += np.bincount(keys, minlength=len(counts))
        if counts.any():
            thresholds[channel] = np.int64((_keeping(counts, share) + 1) << dropped_bits).view(FLOAT64)
