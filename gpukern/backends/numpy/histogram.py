"""Histograms with equal bins."""

import numpy as np

from ..._dtypes import FLOAT64
from .chunks import CHUNK, slices
from .formats import convert


def edges_of(bins: int, low: float, high: float) -> np.ndarray:
    edges = np.arange(bins + 1) * ((high - low) / bins) + low
    edges[-1] = high
    return edges


def histogram(x: np.ndarray, bins: int, low: float, high: float) -> tuple[np.ndarray, np.ndarray]:
    edges, flat = edges_of(bins, low, high), x.reshape(-1)
    # Slot 0 takes what is below the range and NaN, and the last slot what is above it.
    counts = np.zeros(bins + 2, np.int64)
    lefts, rights = edges[:-1], np.append(edges[1:-1], np.nextafter(high, np.inf))
    for piece in slices(flat.size, CHUNK // 2):
        values = convert(flat[piece], FLOAT64)
        estimate = values - low
        estimate /= high - low
        estimate *= bins
        slot = estimate.clip(0.0, bins - 1.0, out=estimate).astype(np.intp)
        if np.isnan(estimate.max()):
            slot[np.isnan(estimate)] = 0
        # The estimate can be one off, so the edges decide.
        slot += (values >= lefts.take(slot)).view(np.int8) + (values >= rights.take(slot)).view(np.int8)
        if bins <= CHUNK:
            counts += np.bincount(slot, minlength=bins + 2)
        else:
            np.add.at(counts, slot, 1)
    return counts[1:-1].copy(), edges
