"""Checking rows of weights."""

import math

from .._core.data_checks import BadData, element
from .._core.dtypes import LARGEST_FLOAT
from .._core.shapes import as_matrix
from ..backends.interface import Array, Computer


def require_weights(backend: Computer, name: str, weights: Array, needed: int = 1) -> None:
    """Raises unless each row is finite, not negative, and has `needed` positive values."""
    rows, leading = as_matrix(weights), weights.shape[:-1]
    counts = backend.count_positive(rows)
    row = backend.find_outside(counts, needed, math.inf)
    if row is None:
        return
    positive = element(counts, row)
    if positive == 0:
        raise BadData.in_row(row, leading, f"{name} must have a positive value in each row, got only zeros")
    if positive > 0:
        rule = f"have at least num_samples={needed} positive values without replacement"
        raise BadData.in_row(row, leading, f"{name} must {rule}, got {positive}")
    column = backend.find_outside(rows[row], 0, LARGEST_FLOAT) or 0
    value = element(rows[row], column)
    raise BadData.in_row(row, leading, f"{name} must be finite and not negative, got {value}", f" at index {column}")
