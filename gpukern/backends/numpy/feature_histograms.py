"""Integer histograms of gradient codes, as in feature_histograms.cu."""

import numpy as np

from .backend import reference
from .chunks import CHUNK, slices

# A float64 holds both sums of a piece exactly, with the gradient above this many bits.
_HALF = 24


@reference
def feature_histograms(
    sums: np.ndarray, binned: np.ndarray, packed: np.ndarray, rows: np.ndarray | None, levels: int
) -> np.ndarray:
    """Adds to sums[features, bins, 2]. Returns a 0-d array that is not 0 if anything was out of range."""
    (features, bins, _), bad = sums.shape, False
    for piece in slices(len(packed) if rows is None else rows.size, CHUNK // 2):
        chosen: slice | np.ndarray = piece
        if rows is not None:
            known = rows[piece].astype(np.uint64) < len(packed)
            chosen = rows[piece][known]
            bad = bad or not known.all()
        hessians, gradients = packed[chosen].T.astype(np.float64)
        fits = (hessians >= 0) & (hessians <= levels) & (np.abs(gradients) <= levels // 2)
        both = (gradients * 2**_HALF + hessians) * fits
        bad = bad or not fits.all()
        for some in slices(features, 64):
            columns = binned[chosen, some].T
            totals = np.array([np.bincount(column, both, 256) for column in columns]).astype(np.int64)
            sums[some, :, 0] += totals[:, :bins] % 2**_HALF
            sums[some, :, 1] += totals[:, :bins] >> _HALF
            bad = bad or int(columns.max(initial=0)) >= bins
    return np.array(bad)
