"""A threshold in one call: from one array as an operation, or from a stream of batches through a Histogram."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from .._core import arguments
from .._core.array_types import ArrayLike, ProcessGroup
from .._core.dtypes import FLOAT64
from .._core.operation import ARRAY, Args, Op, Spec
from .._core.splits import Reduce
from .._interop import apply, is_array, lazily_on_host, outside_graphs, traceable
from .._interop.groups import failing_together
from ..backends.binning import RowLayout
from ..backends.interface import Array, Computer, Origin
from ._extremes import by_channel, channels_shape, optional_axis
from ._search import bin_count, search_of
from ._streaming import Histogram
from ._tallies import TALLY, THRESHOLDS, counted, require_resolved

# One array's channels are counted a few at a time, so that their histograms take this much, or a quarter of the array.
_HISTOGRAM_BYTES = 2**21
_FEWEST_BINS = 16


def _finish(args: Args, counts: Any, extremes: Any) -> list[Any]:
    static = {"search": args.search, "one": False}
    return apply(THRESHOLDS, {"counts": counts, "extremes": extremes}, static, check=args.check)


def _infer(args: Args) -> list[Spec]:
    shape = channels_shape(args)
    if args.piece is None and not math.prod(args.x.shape):
        raise ValueError("there are no values to calibrate on")
    return [Spec(shape, FLOAT64, scalar=True)]


def _run(backend: Computer, results: list[Array], args: Args, stream: None, origin: Origin) -> None:
    x = args.x.reshape(by_channel(args.x.shape, args.axis))
    memory = backend.memory
    thresholds = results[0].reshape(-1)
    cost, _, share = args.search
    # If not one value may be clipped, the threshold is the largest magnitude, whatever the bins.
    may_clip = cost is not None or x.shape[0] * x.shape[2] * share >= 1
    bins = args.bins if may_clip else _FEWEST_BINS
    step = max(1, max(_HISTOGRAM_BYTES, x.nbytes // 4) // (8 * RowLayout(bins).width))
    for first in range(0, x.shape[1], step):
        some = memory.dense(x[:, first : first + step])
        tally = backend.merge_tallies(None, counted(backend, some, bins, args))
        found = backend.thresholds(tally, *args.search)
        if cost is None and may_clip:
            backend.deep_percentiles(found, some, bins, share)
        elif cost == "entropy" and args.check:
            require_resolved(backend, found, tally, results[0].shape, first)
        memory.assign(thresholds[first : first + step], found)


CALIBRATE = Op("calibrate", {"x": ARRAY}, _infer, _run, Reduce("x", through=(TALLY, _finish)), constant_results=(0,))


@traceable
def calibrate(
    data: ArrayLike | Iterable[ArrayLike],
    method: str = "percentile",
    *,
    axis: int | None = None,
    group: ProcessGroup | None = None,
    **options: Any,
) -> Array:  # (), or (channels,) with an axis
    """The threshold of an array, or of an iterable of batches, which is read once and not kept.

    `options` are those of `Histogram` and of its `threshold`, and `check`. With a torch.distributed `group` the data
    is that of all its ranks. One array takes little memory however many channels it has; batches take a histogram
    for each channel.

    >>> batches = (gk.random.normal(size=100_000, rng=seed) for seed in range(10))
    >>> round(float(gk.calibration.calibrate(batches, percentile=99.73)), 1)
    3.0
    """
    # A bad option must not cost a pass over the data.
    with failing_together(group):
        if unknown := options.keys() - {"bins", "nonfinite", "check", "bits", "percentile", "max_clipped"}:
            raise TypeError(f"calibrate() got an unexpected keyword argument {min(unknown)!r}")
        axis, bins = optional_axis(axis), bin_count(options.pop("bins", 4096))
        nonfinite = arguments.choice("nonfinite", options.pop("nonfinite", "raise"), ("raise", "skip"))
        check = arguments.flag("check", options.pop("check", True))
        search = search_of(bins, method, **options)
    is_one = _is_one_array(data, axis)
    if is_one and group is None:
        # The largest magnitude does not depend on the bins.
        static = {"axis": axis, "bins": _FEWEST_BINS if method == "max" else bins, "nonfinite": nonfinite}
        return lazily_on_host(apply(CALIBRATE, {"x": data}, static | {"search": search}, check=check)[0])
    batches: Any = [data] if is_one else data
    histogram = _of_batches(Histogram(axis, bins, nonfinite), batches, group, check)
    return histogram.threshold(method, **options, check=check)


@outside_graphs
def _of_batches(histogram: Histogram, batches: Iterable[Any], group: Any, check: bool) -> Histogram:
    histogram._is_temporary = True
    with failing_together(group):
        for batch in batches:
            histogram.update(batch, check=check)
    return histogram if group is None else histogram.all_reduce(group)


def _is_one_array(data: Any, axis: int | None) -> bool:
    if isinstance(data, list | tuple) and data:
        return arguments.is_number(data[0]) or (axis is not None and isinstance(data[0], list | tuple))
    return is_array(data) or isinstance(data, str | bytes | Mapping) or not isinstance(data, Iterable)
