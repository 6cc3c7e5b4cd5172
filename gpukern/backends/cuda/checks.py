"""Launch plans for checks.cu."""

from ..._dtypes import INT64
from ..interface import Array
from .gpu import Gpu, ceil_div, power_of_two_from
from .sources import module

_SEGMENT = 2048


def find_outside(gpu: Gpu, values: Array, low: float, high: float) -> int | None:
    kernels = module("checks", IN=values.dtype, TEAM=gpu.warp)
    return gpu.first_bad(kernels, "find_outside", values.size, 8, values, values.size, float(low), float(high))


def count_positive(gpu: Gpu, weights: Array) -> Array:
    rows, length = weights.shape
    team = min(gpu.warp, power_of_two_from(ceil_div(length, 16)))
    counts = gpu.memory.zeros((rows,), INT64)
    blocks = gpu.blocks_for(rows * ceil_div(length, _SEGMENT) * team)
    kernels = module("checks", IN=weights.dtype, TEAM=team)
    gpu.launch(kernels, "count_positive", blocks, counts, weights, rows, length, _SEGMENT)
    return counts
