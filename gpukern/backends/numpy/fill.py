"""Fills that need no randomness."""

import numpy as np

from .chunks import indices, slices
from .formats import convert


def fill(out: np.ndarray, value: np.ndarray) -> None:
    out[...] = value


def _tent(x: np.ndarray, width: int) -> np.ndarray:
    return 1 - np.abs(x - (width - 1) / 2) / ((width + 1) // 2)


def bilinear(out: np.ndarray, height: int, width: int, origin: int) -> None:
    flat = out.reshape(-1)
    for piece in slices(out.size):
        row, column = np.divmod(indices(origin + piece.start, piece.stop - piece.start), width)
        flat[piece] = convert(_tent(row % height, height) * _tent(column, width), out.dtype)
