"""Shapes that broadcast, and strides. Lengths may be symbolic, which NumPy's own functions would fix to one value."""

import math
from collections.abc import Sequence
from typing import Any

from .arguments import Shape


def shape_or_scalar(operand: Any) -> Shape:
    return getattr(operand, "shape", ())


def fits(shape: Shape, target: Shape) -> bool:
    pairs = zip(shape[::-1], target[::-1], strict=False)
    return len(shape) <= len(target) and all(n == whole or n == 1 for n, whole in pairs)


def require_broadcast(name: str, shape: Shape, target: Shape) -> None:
    if not fits(shape, target):
        raise ValueError(f"{name} must broadcast to shape {target}, got {shape}")


def require_scalar(name: str, operand: Any) -> None:
    if shape := shape_or_scalar(operand):
        raise ValueError(f"{name} must be a number or a 0-d array, got shape {shape}")


def widest(shapes: Sequence[Shape]) -> Shape:
    """The shape that they broadcast to, if they do."""
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, length in enumerate(shape, len(result) - len(shape)):
            if length != 1:
                result[axis] = length
    return tuple(result)


def result_shape(shapes: dict[str, Shape], wanted: Shape | None = None, called: str = "size") -> Shape:
    """`wanted`, or else the shape that `shapes` broadcast to together."""
    shape = widest(list(shapes.values())) if wanted is None else wanted
    if not all(fits(own, shape) for own in shapes.values()):
        listed = " and ".join(f"{name} of shape {own}" for name, own in shapes.items())
        raise ValueError(f"{listed} cannot be broadcast {'together' if wanted is None else f'to {called} {wanted}'}")
    return shape


def rows_of(name: str, shape: Shape) -> Shape:
    """The axes before the last."""
    if not shape or shape[-1] == 0:
        raise ValueError(f"{name} must have at least one category along its last axis, got shape {shape}")
    return shape[:-1]


def as_matrix(array: Any) -> Any:
    """A dense array whose last axis is not empty, with all the others as one."""
    return array if array.ndim == 2 else array.reshape(array.size // array.shape[-1], array.shape[-1])


def dense_strides(shape: Shape, itemsize: int) -> Shape:
    return tuple(itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def is_contiguous(shape: Shape, strides: Shape, itemsize: int) -> bool:
    axes = zip(shape, strides, dense_strides(shape, itemsize), strict=True)
    return 0 in shape or all(length == 1 or stride == dense for length, stride, dense in axes)


def extent(shape: Shape, strides: Shape, itemsize: int) -> tuple[int, int]:
    """Where the bytes of an array that is not empty start and end, from the address of its first element."""
    reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + itemsize
