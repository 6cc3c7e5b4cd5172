"""The KL threshold search. docs/algorithms.md derives it; each sum is taken in the order of entropy.cu."""

import numpy as np

from ..._core.dtypes import FLOAT64, FLOATS
from ..binning import TOO_MANY, first_bad_count, first_bad_edge
from .backend import reference
from .chunks import CHUNK, pad_columns, slices
from .elementary import logarithm
from .formats import convert

# FIXES BITS: all six, as in entropy.cu.
SMOOTHING, SERIES_LIMIT, ROUNDING_NOISE = 1e-4, 2.0**-7, 2.0**-42
_CHUNK, _LANES, _MOMENTS = 32, 8, 7


def _warp_scan(x: np.ndarray) -> np.ndarray:
    """Running sums within each run of 32 along the last axis, in Kogge-Stone order."""
    x = pad_columns(x, _CHUNK).reshape(len(x), -1, _CHUNK).copy()
    for distance in (1, 2, 4, 8, 16):
        x[..., distance:] = x[..., distance:] + x[..., :-distance]
    return x


def _ring_moments(counts: np.ndarray) -> np.ndarray:
    """Shape (7, rings): sums of h ln h, ln h and five powers of 1 / h over the bins within each ring."""
    h = np.maximum(counts, 1)
    log = logarithm(h)
    powers = np.multiply.accumulate(np.broadcast_to((counts > 0) / h, (_MOMENTS - 2, len(h))))
    terms, centre = np.vstack([h * log, log, powers]), len(h) // 2
    rings = terms[:, centre::-1].copy()
    rings[:, 1:] += terms[:, centre + 1 :]
    within = _warp_scan(rings)
    before = _warp_scan(np.pad(within[:, :-1, -1], ((0, 0), (1, 0))))
    for group in range(1, before.shape[1]):
        before[:, group] += before[:, group - 1, -1:]
    return (before.reshape(_MOMENTS, -1)[:, : within.shape[1], None] + within).reshape(_MOMENTS, -1)


def _end_term(p: np.ndarray, p_loss: np.ndarray, r: np.ndarray, r_loss: np.ndarray) -> np.ndarray:
    return np.where(
        p > 0, (p - p_loss) * (logarithm(p - p_loss) - logarithm(np.where(r > 0, r - r_loss, SMOOTHING))), 0
    )


class _Search:
    def __init__(self, prefix: np.ndarray, levels: int) -> None:
        counts = np.diff(prefix)
        self._levels, self._bins = levels, len(counts)
        # Doubles are exact below 2**53, and save a conversion for each term.
        self._prefix = prefix.astype(FLOAT64) if prefix[-1] < 2**53 else prefix
        self._nonzero_prefix = np.append(0.0, np.cumsum(counts > 0))
        self._nonzero = counts[counts > 0].astype(FLOAT64)
        self._moments = _ring_moments(counts.astype(FLOAT64))

    def _sum(self, begin: np.ndarray | int, end: np.ndarray | int) -> np.ndarray:
        return np.asarray(self._prefix[end] - self._prefix[begin], FLOAT64)

    def _occupied(self, begin: np.ndarray, end: np.ndarray) -> np.ndarray:
        return self._nonzero_prefix[end] - self._nonzero_prefix[begin]

    def _cross_terms(self, first: np.ndarray, group: np.ndarray, p_loss: np.ndarray, r_loss: np.ndarray) -> np.ndarray:
        """For each lane, the sum of P ln R over its share of all groups but the last."""
        cross = np.zeros((_LANES, len(first)))
        bounds = first + np.arange(_LANES + 1)[:, None] * group
        bounds[0] += 1
        for done in range(0, self._levels - 1, _LANES):
            lanes = min(_LANES, self._levels - 1 - done)
            sums = self._prefix.take(bounds[: lanes + 1])
            occupied = self._nonzero_prefix.take(bounds[: lanes + 1])
            sums = (sums[1:] - sums[:-1]).astype(FLOAT64, copy=False)
            occupied = occupied[1:] - occupied[:-1]
            # An empty group's mean is NaN. The logarithm works on bits and is finite there, so its term is 0.
            mean = sums / occupied
            mean -= r_loss
            occupied *= p_loss
            sums -= occupied
            sums *= logarithm(mean)
            cross[:lanes] += sums
            bounds[0] -= done == 0
            bounds += _LANES * group
        return cross

    def _sparse_terms(self, first: np.ndarray, inner: np.ndarray, p_loss: np.ndarray) -> np.ndarray:
        """For each lane, the sum of P ln P over its share of the non-zero inner bins."""
        own = np.zeros((_LANES, len(first)))
        start = self._nonzero_prefix[first + 1].astype(np.intp)
        for done in range(0, int(inner.max(initial=0)), _LANES):
            rank = done + np.arange(_LANES)[:, None]
            smoothed = self._nonzero.take(start + rank, mode="clip") - p_loss
            own += np.where(rank < inner, smoothed * logarithm(smoothed), 0)
        return own

    def divergences(self, radius: np.ndarray) -> np.ndarray:
        first, last = self._bins // 2 - radius, self._bins // 2 + radius
        width = 2 * radius + 1
        group = width // self._levels
        last_group = first + (self._levels - 1) * group
        inner = self._occupied(first + 1, last)
        p_first = self._sum(0, first + 1)
        p_last = self._sum(last, self._bins)
        first_occupied = self._occupied(first + 1, first + group)
        last_occupied = self._occupied(last_group, last + 1)
        p_nonzero = inner + (p_first > 0) + (p_last > 0)
        r_nonzero = inner + ((p_first > 0) & (first_occupied > 0)) + ((p_last > 0) & (last_occupied > 0))
        p_loss = SMOOTHING * (width - p_nonzero) / p_nonzero
        r_loss = SMOOTHING * (width - r_nonzero) / r_nonzero

        sparse = p_loss > SERIES_LIMIT
        lanes = np.zeros((_LANES, len(radius)))
        lanes[:, sparse] = self._sparse_terms(first[sparse], inner[sparse], p_loss[sparse])
        lanes -= self._cross_terms(first, group, p_loss, r_loss)
        terms = lanes.cumsum(0)[-1]
        moments, series = self._moments[:, radius - 1], np.zeros(len(radius))
        for m in range(_MOMENTS - 1, 1, -1):
            series = (series + moments[m] * (1 / (m * (m - 1)))) * p_loss
        terms += np.where(sparse, 0, moments[0] + (series - moments[1] - inner) * p_loss)

        r_first = np.where(p_first > 0, self._sum(first + 1, first + group) / np.maximum(first_occupied, 1), 0)
        r_last = self._sum(last_group, last + 1) / np.maximum(last_occupied, 1)
        last_inner = self._occupied(last_group, last)
        terms -= (self._sum(last_group, last) - p_loss * last_inner) * logarithm(r_last - r_loss)
        terms += _end_term(p_first, p_loss, r_first, r_loss)
        terms += _end_term(p_last, p_loss, r_last, r_loss)
        last_is_tail = (p_last > 0) & (last_inner == last_occupied)
        r_total = self._sum(first + 1, last + 1) + r_first + np.where(last_is_tail, r_last, 0)
        p_total = self._sum(0, self._bins)
        divergence = terms / p_total + logarithm(r_total / p_total)
        return np.where(r_loss < 1, np.where(divergence < ROUNDING_NOISE, 0, divergence), np.inf)


def divergences_at(prefix: np.ndarray, levels: int, radii: np.ndarray) -> np.ndarray:
    """`prefix` is the running sums of one histogram, from 0."""
    search = _Search(prefix, levels)
    return np.concatenate([search.divergences(radii[piece]) for piece in slices(len(radii), CHUNK // 16)])


@reference
def entropy_search(counts: np.ndarray, edges: np.ndarray, levels: int, curve: bool) -> tuple[np.ndarray, np.ndarray]:
    """Thresholds and divergences of 2-D `counts`: of every candidate with `curve`, else of the best.

    `edges` has one row or one for each histogram. A bad histogram gives NaN.
    """
    histograms, bins = counts.shape
    radii = np.arange(levels // 2, bins // 2 + 1)
    shape = (histograms, len(radii)) if curve else (histograms,)
    thresholds, divergences = np.full(shape, np.nan), np.full(shape, np.nan)
    for i, (row, row_edges) in enumerate(zip(counts, np.broadcast_to(edges, (histograms, bins + 1)), strict=True)):
        if first_bad_count(row) is not None or first_bad_edge(row_edges) is not None:
            continue
        prefix = np.append(0, np.cumsum((convert(row, FLOAT64) if row.dtype in FLOATS else row).astype(np.int64)))
        if prefix.max() >= TOO_MANY:
            continue
        values = divergences_at(prefix, levels, radii)
        candidates = convert(row_edges[-len(radii) :], FLOAT64)
        # If every divergence is inf, the widest threshold is taken.
        best = int(values.argmin()) if values.min() < np.inf else -1
        chosen = slice(None) if curve else best
        thresholds[i], divergences[i] = candidates[chosen], values[chosen]
    return thresholds, divergences
