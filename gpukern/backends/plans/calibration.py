"""Launch plans for histogram.cu and entropy.cu."""

from ..._core.dtypes import FLOAT64, INT64, UINT64
from ..binning import estimate_margin
from ..interface import Array
from .device import NULL, WIDE_BLOCK, Device, ceil_div, plan, row_batches, shared_if_fits
from .sources import module
from .stand_ins import derived
from .tuning import HISTOGRAM_BLOCKS_PER_MULTIPROCESSOR, HISTOGRAM_LEAST_ITEMS

# As in entropy.cu, where they fix the bits.
_MOMENTS, _CHUNK = 7, 32


@plan
def histogram(device: Device, x: Array, bins: int, low: float, high: float) -> tuple[Array, Array]:
    counts = device.memory.zeros((bins,), INT64)
    edges = device.memory.empty((bins + 1,), FLOAT64)
    density = derived(float, lambda low, high: bins / (high - low), low, high)
    margin = derived(float, estimate_margin, x.dtype, bins, low, high)
    shared = shared_if_fits(4 * (bins + device.tuned["SPARE_COUNTERS"]))
    blocks = ceil_div(x.size + bins, HISTOGRAM_LEAST_ITEMS * WIDE_BLOCK)
    if blocks > 1:
        filling = device.runtime.multiprocessors * HISTOGRAM_BLOCKS_PER_MULTIPROCESSOR
        # A block's counters are 32 bits wide.
        blocks = max(min(blocks, filling), ceil_div(x.size, 2**31))
    kernels = module("calibration/histogram", IN=x.dtype, SHARED=int(shared > 0))
    args = (counts, edges, x, x.size, bins, low, high, density, margin)
    device.launch(kernels, "histogram", blocks, *args, threads=WIDE_BLOCK, shared=shared)
    return counts, edges


def _table_words(bins: int, most_parts: int) -> int:
    """The size of Tables in entropy.cu, padded to keep each histogram's 16-byte aligned."""
    chunks = ceil_div(bins // 2 + 1, _CHUNK)
    prefix = 2 * (bins + 1)
    nonzero = bins
    within = _MOMENTS * _CHUNK * chunks
    before = _MOMENTS * chunks
    return 2 * ceil_div(prefix + nonzero + within + before + most_parts, 2)


@plan
def entropy_search(device: Device, counts: Array, edges: Array, levels: int, curve: bool) -> tuple[Array, Array]:
    histograms, bins = counts.shape
    candidates = bins // 2 - levels // 2 + 1
    most_parts = device.tuned["ENTROPY_MOST_PARTS"]
    words = _table_words(bins, most_parts)
    shape = (histograms, candidates) if curve else (histograms,)
    thresholds = device.memory.empty(shape, FLOAT64)
    divergences = device.memory.empty(shape, FLOAT64)
    kernels = module("calibration/entropy", COUNT=counts.dtype, EDGE=edges.dtype)
    for batch in row_batches(histograms, 8 * (words + candidates)):
        count = batch.stop - batch.start
        edge_args = (edges[batch], bins + 1, bins) if edges.shape[0] > 1 else (edges, 0, bins)
        scratch = device.memory.empty((count, words), UINT64)
        parts = max(1, min(most_parts, ceil_div(bins, WIDE_BLOCK), device.runtime.multiprocessors // count))
        args = (scratch, words, counts[batch], *edge_args, parts)
        device.launch(kernels, "prepare", count * parts, *args, threads=WIDE_BLOCK)
        if parts > 1:
            device.launch(kernels, "join_parts", count, scratch, words, bins, parts, threads=WIDE_BLOCK)
        results = thresholds[batch], divergences[batch]
        curves = results if curve else (NULL, device.memory.empty((count, candidates), FLOAT64))
        blocks = count * ceil_div(candidates, device.warp)
        device.launch(kernels, "divergence_curve", blocks, *curves, scratch, words, *edge_args, levels)
        if not curve:
            device.launch(kernels, "first_minimum", count, *results, curves[1], *edge_args, candidates)
    return thresholds, divergences
