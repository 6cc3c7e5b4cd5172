"""The one computation that is left to the array library."""

from typing import Any

import numpy as np

from .._core.dtypes import FLOAT64, DType, wide
from .interface import Array, Memory


def orthonormal(xp: Any, matrix: Array, gain: float, dtype: DType) -> Array:
    """`gain` times the Q of `matrix`, with the signs that make it uniform for normal entries (Mezzadri, 2007)."""
    is_wide = matrix.shape[0] < matrix.shape[1]
    q, r = xp.linalg.qr((matrix.T if is_wide else matrix).astype(FLOAT64))
    q *= xp.where(r.diagonal() < 0, -gain, gain)
    return (q.T if is_wide else q).astype(wide(dtype), order="C").astype(dtype, copy=False)


def fill_shard(memory: Memory, out: Array, noise: Array, first: int, whole: tuple[int, ...], gain: float) -> None:
    """Fills `out`, which starts at the flat position `first` of the orthonormal `whole` that `noise` gives."""
    corner = np.unravel_index(first, whole)
    shard = tuple(slice(start, start + length) for start, length in zip(corner, out.shape, strict=True))
    memory.assign(out, memory.orthonormal(noise, gain, out.dtype).reshape(whole)[shard])
