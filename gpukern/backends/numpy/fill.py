"""Fills that need no randomness."""

import numpy as np

from .. import qr
from ..interface import Origin, Shard
from .backend import reference
from .chunks import CHUNK, runs
from .formats import convert
from .memory import HostMemory


@reference
def fill(out: np.ndarray, value: np.ndarray) -> None:
    out[...] = value


def _tent(x: np.ndarray, width: int) -> np.ndarray:
    return 1 - np.abs(x - (width - 1) / 2) / ((width + 1) // 2)


@reference
def bilinear(out: np.ndarray, height: int, width: int, origin: Origin) -> None:
    flat = out.reshape(-1)
    first = flat if isinstance(origin, Shard) else flat[: height * width]
    for piece, positions, _ in runs(origin, first.size, 1):
        row, column = np.divmod(positions, width)
        first[piece] = convert(_tent(row % height, height) * _tent(column, width), out.dtype)
    # The rest repeats it, in pieces that double up to a limit.
    done = first.size
    while done < flat.size:
        source = flat[: min(done, flat.size - done, first.size * CHUNK)]
        flat[done : done + source.size] = source
        done += source.size


@reference
def orthonormalize(out: np.ndarray, noise: np.ndarray, whole: tuple[int, ...], gain: float, origin: Origin) -> None:
    """Fills a shard of `gain` times the Q of the matrix `noise`, which is seen with the shape `whole`."""
    qr.fill_shard(HostMemory(), out, noise, origin.first if isinstance(origin, Shard) else origin, whole, gain)
