"""The block formats, their options, and the shapes and shards that follow from those."""

from collections.abc import Sequence
from typing import Any, TypeVar

from .._core import arguments
from .._core.arguments import Shape, Size
from .._core.dtypes import E2M1, E4M3, E8M0, FLOAT32, UINT8, DType
from .._core.operation import Args
from .._core.shards import Offset, corner_of, origin_of
from .._core.splits import Along, Axes, broadcast_axes
from .._interop import is_array, to_host
from ..backends.interface import BlockFormat, Origin

FORMATS = {
    "mxfp8": BlockFormat(32, E4M3, E8M0),
    "mxfp4": BlockFormat(32, E2M1, E8M0),
    "nvfp4": BlockFormat(16, E2M1, E4M3),
    "fp8": BlockFormat(128, E4M3, FLOAT32),
}
_HAVE_TILES = ("nvfp4", "fp8")
_SCALE_ROUNDINGS = ("floor", "rceil", "even", "ceil")
_ROTATION = 16

Item = TypeVar("Item")


def _rows(name: str, block: Any, shape: Shape) -> int:
    size = FORMATS[name].size
    allowed = [(1, size), (size, size)] if name in _HAVE_TILES else [(1, size)]
    block = allowed[0] if block is None else arguments.shape_of("block", block)
    if block not in allowed:
        raise ValueError(f"block must be {' or '.join(map(str, allowed))} for {name}, got {block}")
    rows = allowed[allowed.index(block)][0]
    if rows > 1 and len(shape) < 2:
        raise ValueError(f"a block of {block} needs at least two axes, got shape {shape}")
    return rows


def _sign_bits(hadamard: Any) -> int:
    signs = to_host("hadamard", hadamard).tolist() if is_array(hadamard) else hadamard
    if not (isinstance(signs, list | tuple) and len(signs) == _ROTATION and all(s in (1, -1) for s in signs)):
        raise ValueError(f"hadamard must be {_ROTATION} signs, each 1 or -1, got {arguments.describe(hadamard)}")
    return sum(1 << place for place, sign in enumerate(signs) if sign < 0)


def static_options(
    name: Any, shape: Shape, axis: Any, block: Any, scale_rounding: Any = None, hadamard: Any = None
) -> dict[str, Any]:
    """The checked options of an array of `shape`, from which `format_in` gives its format. The last axis is -1."""
    name = arguments.choice("format", name, FORMATS)
    if not shape:
        raise ValueError("x must have at least one axis")
    axis = arguments.axis_of("axis", axis, shape)
    if scale_rounding is not None:
        arguments.choice("scale_rounding", scale_rounding, _SCALE_ROUNDINGS)
        if FORMATS[name].scale != E8M0:
            raise ValueError(f"only mxfp8 and mxfp4 have a scale_rounding, got one for {name}")
    if hadamard is not None and shape[axis] % _ROTATION:
        raise ValueError(f"hadamard needs a multiple of {_ROTATION} values along axis {axis}, got shape {shape}")
    return {
        "format": name,
        "rows": _rows(name, block, shape),
        "along": -1 if axis == len(shape) - 1 else axis,
        "scale_rounding": scale_rounding,
        "signs": None if hadamard is None else _sign_bits(hadamard),
    }


def format_in(args: Args) -> BlockFormat:
    return BlockFormat(*FORMATS[args.format][:3], args.rows, args.along, args.scale_rounding, args.signs)


def _moved(by_axis: Sequence[Item], format: BlockFormat) -> tuple[Item, ...]:
    """In the order of the stored axes, where that of the blocks comes last."""
    axis = format.axis % len(by_axis)
    return (*by_axis[:axis], *by_axis[axis + 1 :], by_axis[axis])


def _padded(shape: Shape, size: int) -> Shape:
    return (*shape[:-1], shape[-1] + -shape[-1] % size)


def code_dtype(format: BlockFormat) -> DType:
    return UINT8 if format.element == E2M1 else format.element


def _code_bytes(format: BlockFormat) -> int:
    return format.size // 2 if format.element == E2M1 else format.size


def stored_shapes(name: str, shape: Shape, format: BlockFormat) -> tuple[Shape, Shape]:
    """The shapes of the codes and of the scales."""
    if not shape:
        raise ValueError(f"{name} must have at least one axis")
    *lines, length = _moved(shape, format)
    blocks = (length + format.size - 1) // format.size
    bands = lines if format.rows == 1 else [*lines[:-1], (lines[-1] + format.rows - 1) // format.rows]
    return (*lines, blocks * _code_bytes(format)), (*bands, blocks)


def multiples(ndim: int, format: BlockFormat) -> tuple[int, ...]:
    """A block's length along each axis."""
    lengths = dict(zip(_moved(range(ndim), format)[::-1], (format.size, format.rows), strict=False))
    return tuple(lengths.get(axis, 1) for axis in range(ndim))


def split_axes(shape: Shape, format: BlockFormat) -> tuple[Axes, Axes, Axes]:
    """How the axes of the values, the codes and the scales run along those of the split."""
    *others, axis = _moved(range(len(shape)), format)
    lines = [Along(other) for other in others]
    bands = lines if format.rows == 1 else [*lines[:-1], Along(others[-1], 1)]
    return broadcast_axes(shape, shape), (*lines, Along(axis, _code_bytes(format))), (*bands, Along(axis, 1))


def padded_origin(
    offset: Offset, full_shape: Size | None, shape: Shape, format: BlockFormat, stochastic: bool = True
) -> Origin:
    """Where a shard lies among the whole's codes, padding included."""
    lengths = multiples(len(shape), format)
    if full_shape is None:
        origin_of(offset, None, shape)
        first = arguments.integer("offset", offset, 0, arguments.WORD_MAX)
        if first and stochastic and format.axis == 0:
            raise ValueError("a shard that is cut along the axis of its blocks needs full_shape, to place its noise")
        corner, whole = (first, *[0] * (len(shape) - 1)), (first + shape[0], *shape[1:])
    else:
        corner, whole = corner_of(offset, full_shape, shape)
    for start, own, full, length in zip(corner, shape, whole, lengths, strict=True):
        if own and (start % length or (own % length and start + own != full)):
            raise ValueError(f"a shard must be cut between blocks of {length}, got shape {shape} at offset {offset}")
    if 0 in shape or not stochastic:
        return 0
    stored_shape, stored_whole = (_padded(_moved(own, format), format.size) for own in (shape, whole))
    return origin_of(_moved(corner, format), stored_whole, stored_shape)
