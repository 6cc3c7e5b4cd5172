"""Where a shard lies in the whole result."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from . import arguments
from .arguments import WORD_MAX, Shape, Size

Offset: TypeAlias = int | Sequence[int]


class Shard(NamedTuple):
    """A shard that is not contiguous in the whole, as access.cuh describes it."""

    # The position in the whole of its first element.
    first: int
    # It consists of contiguous stretches of this many elements.
    width: int
    # The length and the stride of each axis along which the stretches repeat, the innermost first.
    spans: tuple[tuple[int, int], ...]


# Where a shard lies in the whole. An int is the first position of a contiguous one.
Origin: TypeAlias = int | Shard
# Where a shard lies, as a caller says it: its offset, and the whole's shape.
Placement: TypeAlias = tuple[Offset, Size | None]
WHOLE: Placement = (0, None)


def checked_placement(offset: Any, full_shape: Any) -> Placement:
    """As ints and tuples, which can be static options."""
    if isinstance(offset, tuple | list):
        offset = arguments.shape_of("offset", offset)
    else:
        offset = arguments.integer("offset", offset)
    return offset, None if full_shape is None else arguments.shape_of("full_shape", full_shape)


def first_position(offset: Any, shape: Shape, words_each: int = 1) -> int:
    """The C-order position in the whole at which a shard of `shape` starts, `offset` along axis 0.

    The stream must have room for `words_each` positions for each of its own.
    """
    first = arguments.integer("offset", offset, 0, WORD_MAX)
    if first == 0:
        return 0
    first *= math.prod(shape[1:])
    if (first + math.prod(shape)) * words_each > WORD_MAX:
        raise ValueError(f"offset {offset} puts a shard of shape {shape} past position 2**64 of the whole")
    return first


def _sticks_out(corner: Shape, shape: Shape, whole: Shape) -> bool:
    return any(start + length > full for start, length, full in zip(corner, shape, whole, strict=True))


def corner_of(offset: Offset, full_shape: Size, shape: Shape, name: str = "a shard") -> tuple[Shape, Shape]:
    """The offset along each axis, and the whole's shape."""
    whole = arguments.shape_of("full_shape", full_shape)
    corner = arguments.shape_of("offset", offset)
    if not isinstance(offset, tuple | list):
        corner = (*corner, *[0] * (len(shape) - 1)) if shape or offset else ()
    if not len(whole) == len(corner) == len(shape) or _sticks_out(corner, shape, whole):
        raise ValueError(f"{name} of shape {shape} at offset {offset} does not lie within full_shape {whole}")
    if math.prod(whole) > WORD_MAX:
        raise ValueError(f"full_shape must have fewer than 2**64 elements, got {whole}")
    return corner, whole


def piece_of(offset: Offset, full_shape: Size | None, shape: Shape, corner: Shape) -> tuple[Shape, Shape]:
    """The offset and the full shape of the piece at `corner` of a shard of `shape`, which has at least one axis."""
    if full_shape is None:
        start = arguments.integer("offset", offset, 0, WORD_MAX)
        first, whole = (start, *[0] * (len(shape) - 1)), (start + shape[0], *shape[1:])
    else:
        first, whole = corner_of(offset, full_shape, shape)
    return tuple(start + more for start, more in zip(first, corner, strict=True)), whole


def origin_of(offset: Offset, full_shape: Size | None, shape: Shape, name: str = "a shard") -> Origin:
    if full_shape is None:
        if type(offset) is not int and isinstance(offset, tuple | list):
            raise ValueError(f"an offset for each axis needs full_shape, got offset {offset} alone")
        return first_position(offset, shape)
    corner, whole = corner_of(offset, full_shape, shape, name)
    # From the last axis up. A span is (length, stride) in the whole, and an axis that continues one is joined to it.
    first, stride, spans = 0, 1, [(1, 1)]
    for start, length, full in zip(corner[::-1], shape[::-1], whole[::-1], strict=True):
        if math.prod(spans[-1]) == stride:
            spans[-1] = (spans[-1][0] * length, spans[-1][1])
        elif length > 1:
            spans.append((length, stride))
        first, stride = first + start * stride, stride * full
    return Shard(first, spans[0][0], tuple(spans[1:])) if len(spans) > 1 and 0 not in shape else first


def require_whole(missing: str, offset: Offset | None, full_shape: Size | None, shape: Shape) -> None:
    """For a call that was not given `missing`, and will take it from its own data. An offset of 0 is a shard's too."""
    if full_shape is not None and arguments.shape_of("full_shape", full_shape) != shape:
        raise ValueError(f"a shard of shape {shape} of full_shape {full_shape} needs the whole's {missing}")
    if full_shape is None and offset is not None:
        raise ValueError(
            f"a shard at offset {offset} needs the whole's {missing}, or it would use its own and differ from the "
            f"whole: pass {missing} to every shard, or no offset for a whole array"
        )


def offset_or_zero(offset: Offset | None) -> Offset:
    return 0 if offset is None else offset
