"""Launch plans for tally.cu, tally_merge.cu, tally_fine.cu and thresholds.cu."""

from ..._core.dtypes import FLOAT64, INT64, UINT32
from ..binning import ZOOM_SHARE, RowLayout
from ..interface import Array, Cost, Tally
from .calibration import entropy_search
from .device import NULL, WIDE_BLOCK, Device, ceil_div, plan, row_batches, shared_if_fits
from .sources import module
from .tuning import TALLY_LEAST_VALUES_PER_BIN


def _empty_parts(device: Device, channels: int, bins: int) -> Tally:
    extremes = device.memory.empty((1, channels, 2), FLOAT64)
    device.extremes(extremes[0], device.memory.empty((0, channels, 0), FLOAT64))
    return Tally(device.memory.zeros((1, channels, RowLayout(bins).width), UINT32), extremes)


def _shared_bytes(device: Device, layout: RowLayout) -> int:
    return shared_if_fits(4 * (layout.fine + layout.bins + device.tuned["SPARE_COUNTERS"]))


@plan
def tally(device: Device, x: Array, bins: int) -> Tally:
    outer, channels, inner = x.shape
    if not x.size:
        return _empty_parts(device, channels, bins)
    if channels == 1:
        outer, inner = 1, x.size
    layout = RowLayout(bins)
    shared = _shared_bytes(device, layout)
    filling = device.runtime.multiprocessors * device.tuned["TALLY_LEAST_BLOCKS"] // channels
    worth_writing = outer * inner // (TALLY_LEAST_VALUES_PER_BIN * bins)
    # A part's counters are 32 bits wide.
    segments = max(min(worth_writing, filling), ceil_div(outer * inner, 2**31))
    parts = Tally(
        device.memory.empty((segments, channels, layout.width), UINT32),
        device.memory.empty((segments, channels, 2), FLOAT64),
    )
    kernels = module("calibration/tally", IN=x.dtype, SHARED=int(shared > 0))
    args = (*parts, x, outer, channels, inner, bins)
    device.launch(kernels, "tally", segments * channels, *args, threads=WIDE_BLOCK, shared=shared)
    return parts


@plan
def merge_tallies(device: Device, tally: Tally | None, parts: Tally) -> Tally:
    (segments, channels, width), fresh = parts.counts.shape, int(tally is None)
    tally = tally or Tally(device.memory.zeros((channels, width), INT64), device.memory.empty((channels, 2), FLOAT64))
    kernels = module("calibration/tally_merge", PART=parts.counts.dtype)
    bins = RowLayout.of_width(width).bins
    device.launch(kernels, "widen", channels, *tally, parts.extremes, segments, bins, fresh)
    device.launch(kernels, "add_parts", segments * channels, *tally, *parts, channels, bins)
    return tally


@plan
def thresholds(device: Device, tally: Tally, cost: Cost, steps: int, share: float) -> Array:
    channels, layout = tally.counts.shape[0], RowLayout.of_width(tally.counts.shape[1])
    result = device.memory.empty((channels,), FLOAT64)
    # A bin has two words of tails, at most two each of mirrored counts and of results, and three for the fine bins.
    for batch in row_batches(channels, 9 * FLOAT64.itemsize * layout.bins):
        _search(device, result[batch], Tally(tally.counts[batch], tally.extremes[batch]), cost, steps, share)
    return result


def _search(device: Device, result: Array, tally: Tally, cost: Cost, steps: int, share: float) -> None:
    count, layout = tally.counts.shape[0], RowLayout.of_width(tally.counts.shape[1])
    kernels = module("calibration/thresholds")
    fine_kernels = module("calibration/tally_fine")
    bins = layout.bins
    tails, empty = device.memory.empty((count, bins + 1, 2), FLOAT64), device.memory.empty
    costs: Array = NULL
    halvings: Array = NULL
    cell_tails = empty((count, layout.cell_count + 1), INT64)
    if cost == "entropy":
        zoomed, mirrored = empty((count, bins), INT64), empty((count, 2 * bins - 1), INT64)
        halvings = empty((count,), INT64)
        limits = (layout.coarse(cost, steps), layout.headroom_bits(steps), min(share, ZOOM_SHARE))
        device.launch(fine_kernels, "zoom", count, zoomed, halvings, cell_tails, tally.counts, bins, *limits)
        device.launch(kernels, "sum_tails", count, tails, mirrored, zoomed, 0, bins, bins)
        # Only the divergences are wanted, so any edges will do.
        edges = device.memory.zeros((1, 2 * bins), FLOAT64)
        _, costs = entropy_search(device, mirrored, edges, 2 * steps + 1, curve=True)
    else:
        device.launch(kernels, "sum_tails", count, tails, NULL, tally.counts, layout.fine, layout.width, bins)
    if cost == "mse":
        costs = empty((count, bins), FLOAT64)
        device.launch(kernels, "squared_errors", device.blocks_for(count * bins), costs, tails, count, bins, steps)
    args = (result, tails, tally.extremes, costs, halvings, steps if cost == "entropy" else 0, bins, share)
    device.launch(kernels, "choose_threshold", count, *args)
    if cost != "entropy" and share:
        args = (result, cell_tails, *tally, bins, layout.coarse(cost, steps), steps, share)
        device.launch(fine_kernels, "refine", count, *args)


@plan
def find_unresolved(device: Device, thresholds: Array, extremes: Array) -> None:
    count = thresholds.size
    device.first_bad(module("calibration/tally_fine"), "find_unresolved", count, 1, thresholds, extremes, count)


@plan
def deep_percentiles(device: Device, thresholds: Array, x: Array, bins: int, share: float) -> None:
    kernels = module("calibration/tally", IN=x.dtype, SHARED=int(_shared_bytes(device, RowLayout(bins)) > 0))
    device.launch(kernels, "deep_percentiles", x.shape[1], thresholds, x, *x.shape, bins, share, threads=WIDE_BLOCK)
