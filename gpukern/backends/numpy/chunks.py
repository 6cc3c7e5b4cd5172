"""Walking arrays in pieces that stay in the cache, so that memory use does not grow with size."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np

from ..._core.dtypes import DType
from ..interface import Operand, Origin, Shard
from .formats import convert

CHUNK = 2**15
_BATCH = 2 * CHUNK
_Piece = TypeVar("_Piece")


def slices(count: int, step: int = CHUNK) -> Iterator[slice]:
    step = max(step, 1)
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def runs(origin: Origin, count: int, size: int, step: int = CHUNK) -> Iterator[tuple[slice, np.ndarray, Any]]:
    """Pieces of a shard, in groups of `size` that are aligned in the whole.

    Yields the piece, the numbers of the groups that cover it, and a slice or indices that pick it from those groups.
    """
    if not isinstance(origin, Shard):
        for piece in slices(count, step):
            first, lead = divmod(origin + piece.start, size)
            stop = lead + piece.stop - piece.start
            yield piece, indices(first, -(-stop // size)), slice(lead, stop)
        return
    width = origin.width
    for rows in slices(count // width, step // (width + size)):
        begin, rest = rows.start * width, indices(rows.start, rows.stop - rows.start)
        starts = np.full(len(rest), origin.first, np.uint64)
        for length, stride in origin.spans:
            rest, index = np.divmod(rest, length)
            starts += index * stride
        if len(starts) == 1:
            for piece, groups, inside in runs(int(starts[0]), width, size, step):
                yield slice(begin + piece.start, begin + piece.stop), groups, inside
            continue
        leads = (starts % size).astype(np.intp)
        each = -(-(int(leads.max()) + width) // size)
        places = (leads + np.arange(len(starts)) * each * size)[:, None] + np.arange(width)
        groups = starts[:, None] // size + indices(0, each)
        yield slice(begin, rows.stop * width), groups.reshape(-1), places.reshape(-1)


def batches(arrays: Iterable[tuple[Any, Origin, int]], piece: Callable[..., _Piece]) -> Iterator[list[_Piece]]:
    """The `runs` of 8 of many arrays, gathered so that small ones share NumPy's calls.

    Each array comes as its owner, its origin and its size. Each run becomes `piece(owner, positions, groups, inside)`.
    """
    batch: list[_Piece] = []
    size = 0
    for owner, origin, count in arrays:
        for positions, groups, inside in runs(origin, count, 8, _BATCH):
            if batch and size + 8 * len(groups) > _BATCH:
                yield batch
                batch, size = [], 0
            batch.append(piece(owner, positions, groups, inside))
            size += 8 * len(groups)
    if batch:
        yield batch


def indices(first: int, count: int) -> np.ndarray:
    return np.arange(count, dtype=np.uint64) + np.uint64(first)


def read(value: Operand, shape: tuple[int, ...], piece: slice, dtype: DType) -> Any:
    """A flat piece of `value` broadcast to `shape`, as `dtype`. A single value stays single."""
    array = np.asarray(value)
    if array.size == 1:
        return convert(array.reshape(1), dtype)
    if array.size == math.prod(shape):
        return convert(array.reshape(-1)[piece], dtype)
    return convert(_flat_piece(np.broadcast_to(array, shape), piece.start, piece.stop), dtype)


def _flat_piece(view: np.ndarray, start: int, stop: int) -> np.ndarray:
    """`view.flat[start:stop]`, which would copy element by element."""
    if view.ndim == 1:
        return view[start:stop]
    width = view[0].size
    first, last = start // width, (stop - 1) // width
    if width <= CHUNK:
        return view[first : last + 1].reshape(-1)[start - first * width : stop - first * width]
    spans = [(i, max(start - i * width, 0), min(stop - i * width, width)) for i in range(first, last + 1)]
    return np.concatenate([_flat_piece(view[i], begin, end) for i, begin, end in spans])


def pad_columns(rows: np.ndarray, multiple: int) -> np.ndarray:
    missing = -rows.shape[1] % multiple
    return np.pad(rows, ((0, 0), (0, missing))) if missing else rows
