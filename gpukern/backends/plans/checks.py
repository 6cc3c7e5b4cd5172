"""Launch plans for checks.cu."""

import numpy as np

from ..._core.dtypes import INT64
from ..interface import Array
from .device import Device, ceil_div, plan, power_of_two_from
from .sources import module
from .tuning import CHECK_SEGMENT


def _lies_within(values: np.ndarray, low: float, high: float) -> bool:
    """A list is checked where it came from, with no wait. A NaN is both its least and its greatest."""
    return not values.size or (
        low <= float(values.item(values.argmin())) and float(values.item(values.argmax())) <= high
    )


@plan
def find_outside(device: Device, values: Array, low: float, high: float) -> None:
    if values.on_host:
        bounds = map(device.memory.constant, (low, high))
        device.memory.require(device.memory.call(_lies_within, values.on_host, *bounds))
        return
    kernels = module("common/checks", IN=values.dtype, TEAM=device.warp)
    args = (values, values.size, float(low), float(high))
    device.first_bad(kernels, "find_outside", values.size, device.tuned["CHECK_RUN"], *args)


@plan
def count_positive(device: Device, weights: Array) -> Array:
    rows, length = weights.shape
    team = min(device.warp, power_of_two_from(ceil_div(length, 16)))
    counts = device.memory.zeros((rows,), INT64)
    blocks = device.blocks_for(rows * ceil_div(length, CHECK_SEGMENT) * team)
    kernels = module("common/checks", IN=weights.dtype, TEAM=team)
    device.launch(kernels, "count_positive", blocks, counts, weights, rows, length, CHECK_SEGMENT)
    return counts
