"""Launch plans for tally.cu, tally_merge.cu and thresholds.cu."""

from ..._core.dtypes import FLOAT64, INT64, UINT32
from ..interface import Array, Cost, Tally
from .calibration import entropy_search
from .device import NULL, WIDE_BLOCK, Device, ceil_div, plan, row_batches, shared_if_fits
from .sources import module
from .tuning import TALLY_LEAST_VALUES_PER_BIN


def _empty_parts(device: Device, channels: int, bins: int) -> Tally:
    extremes = device.memory.empty((1, channels, 2), FLOAT64)
    device.extremes(extremes[0], device.memory.empty((0, channels, 0), FLOAT64))
    return Tally(device.memory.zeros((1, channels, bins + 2), UINT32), extremes)


@plan
def tally(device: Device, x: Array, bins: int) -> Tally:
    outer, channels, inner = x.shape
    if not x.size:
        return _empty_parts(device, channels, bins)
    if channels == 1:
        outer, inner = 1, x.size
    shared = shared_if_fits(4 * (bins + device.tuned["SPARE_COUNTERS"]))
    filling = device.runtime.multiprocessors * device.tuned["TALLY_LEAST_BLOCKS"] // channels
    worth_writing = outer * inner // (TALLY_LEAST_VALUES_PER_BIN * bins)
    # A part's counters are 32 bits wide.
    segments = max(min(worth_writing, filling), ceil_div(outer * inner, 2**31))
    parts = Tally(
        device.memory.empty((segments, channels, bins + 2), UINT32),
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
    device.launch(kernels, "widen", channels, *tally, parts.extremes, segments, width - 2, fresh)
    device.launch(kernels, "add_parts", segments * channels, *tally, *parts, channels, width - 2)
    return tally


@plan
def thresholds(device: Device, tally: Tally, cost: Cost, steps: int, share: float) -> Array:
    channels, bins = tally.counts.shape[0], tally.counts.shape[1] - 2
    result, kernels = device.memory.empty((channels,), FLOAT64), module("calibration/thresholds")
    # A bin has two words of tails, and at most two each of mirrored counts and of results.
    for batch in row_batches(channels, 6 * FLOAT64.itemsize * bins):
        count = batch.stop - batch.start
        tails = device.memory.empty((count, bins + 1, 2), FLOAT64)
        mirrored: Array = device.memory.empty((count, 2 * bins - 1), INT64) if cost == "entropy" else NULL
        device.launch(kernels, "sum_tails", count, tails, mirrored, tally.counts[batch], bins)
        costs: Array = NULL
        if cost == "mse":
            costs = device.memory.empty((count, bins), FLOAT64)
            device.launch(kernels, "squared_errors", device.blocks_for(count * bins), costs, tails, count, bins, steps)
        elif cost == "entropy":
            # Only the divergences are wanted, so any edges will do.
            edges = device.memory.zeros((1, 2 * bins), FLOAT64)
            _, costs = entropy_search(device, mirrored, edges, 2 * steps + 1, curve=True)
        args = (result[batch], tails, tally.extremes[batch], costs, steps if cost == "entropy" else 0, bins, share)
        device.launch(kernels, "choose_threshold", count, *args)
    return result
