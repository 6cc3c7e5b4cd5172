"""What the reference and the launch plans of the block formats both work out on the host."""

import math
from typing import NamedTuple

import ml_dtypes

from .._core.dtypes import DType
from .interface import BlockFormat, Origin, Shard


class Lines(NamedTuple):
    """An array as lines along one axis, as in lines.cuh."""

    lines: int
    length: int
    inner: int
    rows: int


def lines_of(shape: tuple[int, ...], format: BlockFormat, origin: Origin = 0) -> Lines:
    """Lines that follow one another with no padding, here and in the whole, are joined into one."""
    axis = format.axis % len(shape)
    others = (*shape[:axis], *shape[axis + 1 :])
    length = shape[axis]
    inner = math.prod(shape[axis + 1 :])
    joined = inner == 1 and format.rows == 1 and length % format.size == 0 and not isinstance(origin, Shard)
    if joined or 0 in shape:
        return Lines(1, math.prod(shape), 1, 1)
    return Lines(math.prod(others), length, inner, others[-1] if others else 1)


def exponent_carry(format: BlockFormat, real: DType, stochastic: bool) -> int:
    """Added to the bits of a block's peak, it carries into the exponent where an MX scale is to be rounded up."""
    one, element = 2 ** int(ml_dtypes.finfo(real).nmant), ml_dtypes.finfo(format.element)
    largest_fraction = int((2 * math.frexp(float(element.max))[0] - 1) * one)
    carries = {"floor": 0, "rceil": one - 1 - largest_fraction, "even": one >> int(element.nmant + 1), "ceil": one - 1}
    return carries[format.scale_rounding or ("rceil" if stochastic else "floor")]


def swizzled_lines(shape: tuple[int, ...], format: BlockFormat) -> tuple[int, int, int]:
    """How many lines there are, how many of them make a matrix, and the blocks of each."""
    axis = format.axis % len(shape)
    others = (*shape[:axis], *shape[axis + 1 :])
    return math.prod(others), others[-1] if others else 1, (shape[axis] + format.size - 1) // format.size
