"""The least and the greatest value of an array, or of each of its channels."""

import math
from typing import Any

from .._core import arguments
from .._core.arguments import Shape
from .._core.array_types import ArrayLike
from .._core.dtypes import FLOAT64
from .._core.operation import ARRAY, Args, Op, Spec
from .._core.splits import Reduce
from .._interop import apply, traceable
from ..backends.interface import Array, Computer, Origin


def by_channel(shape: Shape, axis: int | None) -> tuple[int, int, int]:
    """The shape as (outer, channels, inner)."""
    if axis is None:
        return 1, 1, math.prod(shape)
    axis = arguments.axis_of("axis", axis, shape)
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def channels_shape(args: Args) -> Shape:
    return () if args.axis is None else (by_channel(args.x.shape, args.axis)[1],)


def optional_axis(axis: Any) -> int | None:
    return None if axis is None else arguments.integer("axis", axis, -64, 63)


def _run(backend: Computer, results: list[Array], args: Args, stream: None, origin: Origin) -> None:
    x = args.x.reshape(by_channel(args.x.shape, args.axis))
    both = backend.memory.empty((x.shape[1], 2), FLOAT64)
    backend.extremes(both, x)
    for column, result in enumerate(results):
        backend.memory.assign(result.reshape(-1), backend.memory.dense(both[:, column]))


def _merge(least: Any, greatest: Any) -> list[Any]:
    axis = 1 if least.ndim > 1 else None
    return [extremes(least, axis)[0], extremes(greatest, axis)[1]]


EXTREMES = Op(
    "extremes",
    {"x": ARRAY},
    lambda args: [Spec(channels_shape(args), FLOAT64, scalar=True)] * 2,
    _run,
    Reduce("x", merge=_merge),
)


@traceable
def extremes(x: ArrayLike, axis: int | None = None) -> tuple[Array, Array]:  # each (), or (channels,)
    """The least and the greatest finite value in float64, in one pass: of all x, or for each index of `axis`.

    Where there is no finite value they are inf and -inf.

    >>> least, greatest = gk.calibration.extremes([[1.0, -2.0], [3.0, np.inf]], axis=1)
    >>> least.tolist(), greatest.tolist()
    ([1.0, -2.0], [3.0, -2.0])
    """
    least, greatest = apply(EXTREMES, {"x": x}, {"axis": optional_axis(axis)})
    return least, greatest
