"""The operations on a tally: counting values into it, adding another to it, and choosing its thresholds."""

import math
from typing import Any

from .._core.arguments import Shape
from .._core.data_checks import BadData, is_set, require_within
from .._core.dtypes import FLOAT64, INT64, INTEGERS, LARGEST_FLOAT
from .._core.operation import ARRAY, Args, Input, Op, Spec
from .._core.splits import Reduce, Rows, uncut
from .._interop import apply
from ..backends.binning import RowLayout, peaks_of
from ..backends.interface import Array, Computer, Origin, Tally
from ._extremes import by_channel, channels_shape

_TALLY = {"counts": Input(INTEGERS), "extremes": ARRAY}
_OPTIONAL = Input(optional=True)


def counted(backend: Computer, x: Array, bins: int, args: Args) -> Tally:
    """Parts that count x[outer, channels, inner], which is some of `args.x`."""
    parts = backend.tally(x, bins)
    if args.check and args.nonfinite == "raise" and is_set(backend, parts.counts[:, :, -1]):
        require_within(backend, "x", args.x, -LARGEST_FLOAT, LARGEST_FLOAT, 'be finite (or use nonfinite="skip")')
    return parts


def require_resolved(backend: Computer, thresholds: Array, tally: Tally, shape: Shape, first: int = 0) -> None:
    """Raises if a threshold lies beyond the fine bins. The tally has the channels of `shape` from `first` on."""
    if (channel := backend.find_unresolved(thresholds, tally.extremes)) is None:
        return
    row, peak = tally.counts[channel], peaks_of(tally.extremes[channel])
    if RowLayout.of_width(len(row)).is_complete(row):
        advice = 'if it is a mask or a fill value, make it inf and use nonfinite="skip", or else use method="max"'
    else:
        advice = "the histogram was saved without the fine bins that this needs, so count the data again"
    cause = f"the magnitude {peak:g} is too far above the rest to find the threshold"
    raise BadData.at(first + channel, shape, cause, "of channel", f": {advice}")


def _specs(channels: Shape, bins: int) -> list[Spec]:
    return [Spec((*channels, RowLayout(bins).width), INT64), Spec((*channels, 2), FLOAT64)]


def _infer_tally(args: Args) -> list[Spec]:
    return _specs(channels_shape(args), args.bins)


def _run_tally(backend: Computer, results: list[Array], args: Args, stream: None, origin: Origin) -> None:
    x = args.x.reshape(by_channel(args.x.shape, args.axis))
    tally = backend.merge_tallies(None, counted(backend, x, args.bins, args))
    results[:] = [array.reshape(result.shape) for array, result in zip(tally, results, strict=True)]


def _run_merge(backend: Computer, results: list[Array], args: Args, stream: None, origin: Origin) -> None:
    channels = math.prod(args.counts.shape[1:-1])
    parts = Tally(*(array.reshape(array.shape[0], channels, array.shape[-1]) for array in (args.counts, args.extremes)))
    if channels:
        merged = backend.merge_tallies(None, parts)
        results[:] = [array.reshape(result.shape) for array, result in zip(merged, results, strict=True)]


def _merge(counts: Any, extremes: Any) -> list[Any]:
    return apply(MERGE_TALLIES, {"counts": counts, "extremes": extremes}, {})


def _run_thresholds(backend: Computer, results: list[Array], args: Args, stream: None, origin: Origin) -> None:
    tally = Tally(*(array.reshape(-1, array.shape[-1]) for array in (args.counts, args.extremes)))
    thresholds = backend.thresholds(tally, *args.search)
    cost, _, share = args.search
    # The largest magnitude is always known, so it needs no wait.
    if args.check and (cost or share):
        require_resolved(backend, thresholds, tally, results[0].shape)
    results[0] = thresholds.reshape(results[0].shape)


TALLY = Op(
    "tally", {"x": ARRAY}, _infer_tally, _run_tally, Reduce("x", merge=_merge), constant_results=(1,), exact=True
)
MERGE_TALLIES = Op(
    "merge_tallies",
    _TALLY,
    lambda args: [Spec(args.counts.shape[1:], INT64), Spec(args.extremes.shape[1:], FLOAT64)],
    _run_merge,
    uncut,
    constant_results=(1,),
    exact=True,
)
THRESHOLDS = Op(
    "thresholds",
    _TALLY,
    # With `one`, the tally's one channel gives a scalar.
    lambda args: [Spec(() if args.one else args.counts.shape[:-1], FLOAT64, scalar=True)],
    _run_thresholds,
    Rows("counts", "extremes"),
    constant_results=(0,),
)


def _parts(backend: Computer, args: Args) -> Tally:
    if args.x is None:
        return Tally(args.more_counts[None], args.more_extremes[None])
    return counted(backend, args.x.reshape(by_channel(args.x.shape, args.axis)), args.bins, args)


def _run_add(backend: Computer, results: list[Array], args: Args, stream: None, origin: Origin) -> None:
    parts = args.found or _parts(backend, args)
    tally = Tally(args.counts, args.extremes)
    if args.counts is None:
        results[:] = backend.merge_tallies(None, parts)
        return
    for copy, array in zip(results, tally, strict=False):
        backend.memory.assign(copy, array)
    backend.merge_tallies(Tally(*results) if results else tally, parts)


def _infer_add(args: Args) -> list[Spec]:
    channels = args.more_counts.shape[0] if args.x is None else by_channel(args.x.shape, args.axis)[1]
    return _specs((channels,), args.bins)


# A histogram's tally, if it has one, and either the values `x` or another tally.
_ADDED = dict.fromkeys(("x", "more_counts", "more_extremes", *_TALLY), _OPTIONAL)
ADD_TO_TALLY = Op(
    "add_to_tally", _ADDED, _infer_add, _run_add, uncut, _parts, constant_results=(1,), exact=True, traced=False
)
ADD_IN_PLACE = Op(
    "add_to_tally_in_place", _ADDED, lambda _: [], _run_add, uncut, _parts, mutates=tuple(_TALLY), traced=False
)
