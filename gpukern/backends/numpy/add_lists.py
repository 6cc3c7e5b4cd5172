"""`stochastic_add` on lists, as in add_lists.cu."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._core.dtypes import FLOAT64, UINT64, wide
from ..interface import Addition, Operand, Stream
from .backend import reference
from .chunks import batches
from .formats import bits, convert
from .rounding import Noise, round_to_float


class _Piece(NamedTuple):
    """Some positions of one array, which `inside` picks from `groups` of 8 in the whole."""

    addition: Addition
    positions: slice
    groups: np.ndarray
    inside: Any


def _joined(batch: list[_Piece], field: str) -> np.ndarray:
    return np.concatenate([getattr(piece.addition, field).reshape(-1)[piece.positions] for piece in batch])


def _noise(batch: list[_Piece], count: int, stream: Stream) -> Noise:
    lengths = [len(piece.groups) for piece in batch]
    groups = np.concatenate([piece.groups for piece in batch])
    slots = np.repeat(np.array([piece.addition.slot for piece in batch], UINT64), lengths)
    if count == 8 * len(groups):
        return Noise(stream, groups, slice(None), slots)
    places = np.split(np.arange(8 * len(groups)), 8 * np.cumsum(lengths[:-1], dtype=int))
    inside = np.concatenate([own[piece.inside] for own, piece in zip(places, batch, strict=True)])
    return Noise(stream, groups, inside, slots)


@reference
def add_lists(additions: Sequence[Addition], alpha: Operand, beta: Operand, stream: Stream) -> None:
    alike: dict[tuple[Any, ...], list[Addition]] = {}
    for own in additions:
        alike.setdefault((own.out.dtype, own.update.dtype, own.x is not None), []).append(own)
    for (dtype, update_dtype, adds), members in alike.items():
        for batch in batches(((own, own.origin, own.out.size) for own in members), _Piece):
            sums = convert(_joined(batch, "update"), FLOAT64 if adds else wide(update_dtype))
            if adds:
                sums = convert(_joined(batch, "x"), FLOAT64) * float(beta) + sums * float(alpha)
            codes, start = round_to_float(sums, _noise(batch, len(sums), stream), dtype, False), 0
            for piece in batch:
                part = bits(piece.addition.out.reshape(-1))[piece.positions]
                part[...] = codes[start : start + len(part)]
                start += len(part)
