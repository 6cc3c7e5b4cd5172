"""The threshold of each channel of a tally, as in thresholds.cu, which explains it."""

import numpy as np

from ..binning import RowLayout, bin_exponents, peaks_of
from ..interface import Cost, Origin, Tally
from .backend import reference
from .chunks import read, slices
from .entropy import divergences_at
from .formats import convert_result
from .tally_fine import refined, zoomed


def _tails(values: np.ndarray) -> np.ndarray:
    return np.append(values[::-1].cumsum()[::-1], 0).astype(np.float64)


def _squared_errors(counts: np.ndarray, candidates: np.ndarray, steps: int) -> np.ndarray:
    centres, tails = 2 * np.arange(len(counts)) + 1, _tails(counts)
    moments = _tails((counts >> 30) * centres) * 2.0**30 + _tails((counts & 0x3FFFFFFF) * centres)
    step, costs = (candidates + 1) / steps, np.zeros(len(candidates))
    for level in range(steps):
        edge = (level + 0.5) * step
        first = (edge + 0.5).astype(np.intp)
        costs += 2 * edge * tails.take(first) - moments.take(first)
    return costs * step


def _choose(counts: np.ndarray, cost: Cost, steps: int, share: float) -> int:
    tails = _tails(counts)
    candidates = np.flatnonzero((tails[:-1] > 0) & (tails[1:] <= tails[0] * share))
    candidates = candidates[candidates >= steps] if cost == "entropy" else candidates
    if not candidates.size:
        return len(counts)
    if cost is None:
        return int(candidates[0])
    if cost == "mse":
        costs = _squared_errors(counts, candidates, steps)
    else:
        costs = divergences_at(np.append(0, np.append(counts[:0:-1], counts).cumsum()), 2 * steps + 1, candidates)
    return int(candidates[costs.argmin()]) if costs.min() < np.inf else len(counts)


def _edge(row: np.ndarray, layout: RowLayout, cost: Cost, steps: int, share: float) -> float:
    """In bins."""
    counts, halvings = zoomed(row, layout, steps, share) if cost == "entropy" else (row[layout.of_bins], 0)
    return (_choose(counts, cost, steps, share) + 1) * 2.0**-halvings if halvings >= 0 else np.nan


@reference
def thresholds(tally: Tally, cost: Cost, steps: int, share: float) -> np.ndarray:
    """For each channel, the first edge of least cost among those that clip at most `share`.

    It is NaN for a channel with no values, and where even the fine bins are too coarse.
    """
    layout, peaks = RowLayout.of_width(tally.counts.shape[1]), peaks_of(tally.extremes)
    exponents = bin_exponents(tally.extremes, layout.bins)
    least, most = tally.extremes.T
    edges = np.array([_edge(row, layout, cost, steps, share) for row in tally.counts], np.float64)
    found = np.minimum(np.ldexp(edges, exponents), peaks)
    if cost != "entropy":
        for i in np.flatnonzero((found < peaks) & (np.ldexp(found, -exponents) <= layout.coarse(cost, steps))):
            found[i] = np.minimum(np.ldexp(refined(tally.counts[i], layout, steps, share), exponents[i]), peaks[i])
    return np.where((least > most) | np.isnan(found), np.nan, found)


@reference
def scale(out: np.ndarray, stream: None, origin: Origin, threshold: np.ndarray, largest: float) -> None:
    for piece in slices(out.size):
        ratio = read(threshold, out.shape, piece, out.dtype) / largest
        out.reshape(-1)[piece] = convert_result(np.where(ratio == 0, 1, ratio), out.dtype)
