"""Read-only passes that find bad data."""

import numpy as np

from ..._dtypes import FLOAT64, wide
from .chunks import CHUNK, slices
from .formats import convert


def find_outside(values: np.ndarray, low: float, high: float) -> int | None:
    flat = values.reshape(-1)
    for piece in slices(flat.size):
        chunk = convert(flat[piece], FLOAT64)
        if not (chunk.min() >= low and chunk.max() <= high):
            return piece.start + int(((chunk >= low) & (chunk <= high)).argmin())
    return None


def count_positive(weights: np.ndarray) -> np.ndarray:
    rows, length = weights.shape
    counts = np.empty(rows, np.int64)
    for batch in slices(rows, 4 * CHUNK // length):
        chunk = convert(weights[batch], wide(weights.dtype))
        # Along an axis count_nonzero is a plain sum, and several times slower.
        counts[batch] = np.count_nonzero(chunk > 0, axis=1 if len(chunk) > 1 else None)
        if not (chunk.min() >= 0 and chunk.max() < np.inf):
            counts[batch][~((chunk.min(1) >= 0) & (chunk.max(1) < np.inf))] = -1
    return counts
