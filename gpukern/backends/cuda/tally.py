"""Launch plans for tally.cu, tally_merge.cu and thresholds.cu."""

from ..._dtypes import FLOAT64, INT64, UINT32
from ..interface import Array, Cost, Tally
from .calibration import entropy_search
from .gpu import NULL, SHARED_BYTES, WARP, WIDE_BLOCK, Gpu, ceil_div, row_batches
from .sources import module

_BLOCKS_PER_MULTIPROCESSOR = 2


def tally(gpu: Gpu, x: Array, bins: int) -> Tally:
    outer, channels, inner = x.shape
    if channels == 1:
        outer, inner = 1, x.size
    shared = 4 * (bins + WARP)
    shared *= shared <= SHARED_BYTES
    filling = gpu.runtime.multiprocessors * _BLOCKS_PER_MULTIPROCESSOR // channels
    # A part is worth writing for a few values a bin, and its counters are 32 bits wide.
    segments = max(min(outer * inner // (4 * bins), filling), ceil_div(outer * inner, 2**31))
    parts = Tally(
        gpu.memory.empty((segments, channels, bins + 2), UINT32), gpu.memory.empty((segments, channels, 2), FLOAT64)
    )
    kernels, args = module("tally", IN=x.dtype, SHARED=int(shared > 0)), (*parts, x, outer, channels, inner, bins)
    gpu.launch(kernels, "tally", segments * channels, *args, threads=WIDE_BLOCK, shared=shared)
    return parts


def merge_tallies(gpu: Gpu, tally: Tally | None, parts: Tally) -> Tally:
    (segments, channels, width), fresh = parts.counts.shape, int(tally is None)
    tally = tally or Tally(gpu.memory.zeros((channels, width), INT64), gpu.memory.empty((channels, 2), FLOAT64))
    kernels = module("tally_merge", PART=parts.counts.dtype)
    gpu.launch(kernels, "widen", channels, *tally, parts.extremes, segments, width - 2, fresh)
    gpu.launch(kernels, "add_parts", segments * channels, *tally, *parts, channels, width - 2)
    return tally


def thresholds(gpu: Gpu, tally: Tally, cost: Cost, steps: int, share: float) -> Array:
    channels, bins = tally.counts.shape[0], tally.counts.shape[1] - 2
    result, kernels = gpu.memory.empty((channels,), FLOAT64), module("thresholds")
    for batch in row_batches(channels, 48 * bins):
        count = batch.stop - batch.start
        tails = gpu.memory.empty((count, bins + 1, 2), FLOAT64)
        mirrored: Array = gpu.memory.empty((count, 2 * bins - 1), INT64) if cost == "entropy" else NULL
        gpu.launch(kernels, "sum_tails", count, tails, mirrored, tally.counts[batch], bins)
        costs: Array = NULL
        if cost == "mse":
            costs = gpu.memory.empty((count, bins), FLOAT64)
            gpu.launch(kernels, "squared_errors", gpu.blocks_for(count * bins), costs, tails, count, bins, steps)
        elif cost == "entropy":
            costs = entropy_search(gpu, mirrored, gpu.memory.zeros((1, 2 * bins), FLOAT64), 2 * steps + 1, True)[1]
        args = (result[batch], tails, tally.extremes[batch], costs, steps if cost == "entropy" else 0, bins, share)
        gpu.launch(kernels, "choose_threshold", count, *args)
    return result
