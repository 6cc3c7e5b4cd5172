"""The tables of categorical.cu, as every backend lays them out."""

import numpy as np

from .._core.arguments import Shape
from .._core.dtypes import INT64, DType

# FIXES BITS, as in categorical.cu.
TILE, PEAK_BIT = 1024, 51
EMPTY_TILE, BAD_TILE = -4096, 4096


def tiles_of(length: int) -> tuple[int, int]:
    """How many tiles a row has, and their width."""
    return -(-length // TILE), min(TILE, max(4, 1 << (length - 1).bit_length()))


def table_specs(rows: int, length: int) -> list[tuple[Shape, DType]]:
    """The shape and dtype of each array of `Tables`."""
    tiles, width = tiles_of(length)
    guides = (rows, tiles, width // 2), np.dtype(np.int32)
    return [guides, ((rows, tiles), INT64), ((rows, tiles, width), INT64), ((rows, tiles, 2), INT64)]


def weights_of(running: np.ndarray, exponents: np.ndarray, length: int) -> np.ndarray:
    """float64 weights that give the same tables again, from running[rows, tiles, width] and each tile's exponent."""
    is_bad = (exponents == BAD_TILE)[..., None]
    fixed = np.diff(running.view(INT64), prepend=0).astype(np.float64)
    weights = np.ldexp(np.where(is_bad, np.nan, fixed), exponents[..., None] - PEAK_BIT)
    return weights.reshape(len(running), running.shape[1] * running.shape[2])[:, :length]
