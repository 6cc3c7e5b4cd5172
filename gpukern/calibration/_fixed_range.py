"""Histograms over a range that is known in advance."""

import math
import sys
from typing import Any

import numpy as np

from .._core import arguments
from .._core.array_types import ArrayLike
from .._core.dtypes import FLOAT64, INT64
from .._core.operation import ARRAY, Args, Input, Op, Spec
from .._core.splits import Reduce
from .._interop import apply, traceable
from ..backends.binning import edges_of
from ..backends.interface import Array, Computer, Origin

MOST_BINS = 2**27
_PAIRS = (tuple, list, np.ndarray)


def _run(backend: Computer, results: list[Array], args: Args, stream: None, origin: Origin) -> None:
    results[:] = backend.histogram(args.x, args.bins, args.low, args.high)


def _merge(counts: Any, edges: Any) -> list[Any]:
    return [counts.sum(0), edges[0]]


HISTOGRAM = Op(
    "histogram",
    {"x": ARRAY, "low": Input(number=float), "high": Input(number=float)},
    lambda args: [Spec((args.bins,), INT64), Spec((args.bins + 1,), FLOAT64)],
    _run,
    Reduce("x", merge=_merge),
)


@traceable
def histogram(x: ArrayLike, bins: int, range: tuple[float, float]) -> tuple[Array, Array]:  # (bins,), (bins + 1,)
    """int64 counts and float64 edges, equal to `numpy.histogram` of the values as float64.

    Values outside `range`, and NaN, are not counted. The last bin includes its right edge.

    >>> counts, edges = gk.calibration.histogram([0.0, 0.4, 0.5, 1.0, 7.0], 2, (0, 1))
    >>> counts.tolist(), edges.tolist()
    ([2, 2], [0.0, 0.5, 1.0])
    """
    bins = int(arguments.integer("bins", bins, 1, MOST_BINS))
    low, high = _range(range, bins)
    counts, edges = apply(HISTOGRAM, {"x": x, "low": low, "high": high}, {"bins": bins})
    return counts, edges


def _range(ends: Any, bins: int) -> tuple[float, float]:
    if not isinstance(ends, _PAIRS) or getattr(ends, "ndim", 1) != 1 or len(ends) != 2:
        raise TypeError(f"range must be a pair of numbers, got {arguments.describe(ends)}")
    return _usable(arguments.finite("range", ends[0]), arguments.finite("range", ends[1]), bins)


def _usable(low: float, high: float, bins: int) -> tuple[float, float]:
    if not 0 <= high - low < math.inf:
        raise ValueError(f"range must be increasing and of finite width, got ({low}, {high})")
    if low == high:
        low, high = low - 0.5, high + 0.5
    step = (high - low) / bins
    crowded = step < 8 * math.ulp(max(abs(low), abs(high)))
    if step < sys.float_info.min or (crowded and not np.all(np.diff(edges_of(bins, low, high)) > 0)):
        raise ValueError(f"range ({low}, {high}) is too narrow for {bins} bins")
    return low, high
