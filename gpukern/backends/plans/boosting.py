"""Launch plans for the kernels of boosted trees."""

from collections.abc import Sequence

import numpy as np

from ..._core.dtypes import FLOAT32, FLOAT64, INT64, UINT32, UINT64, wide
from ..interface import Array, Operand, Origin, Stream
from .device import (
    NULL,
    SHARED_BYTES,
    WIDE_BLOCK,
    Device,
    ceil_div,
    operand,
    placement,
    plan,
    power_of_two_from,
    stream_arguments,
)
from .sources import Module, module
from .tuning import (
    FEATURE_BLOCKS_PER_MULTIPROCESSOR,
    FEATURE_LEAST_BLOCK_ROWS,
    LEAF_BLOCKS_PER_MULTIPROCESSOR,
    LEAF_COUNTERS_PER_ROW,
)

# Reach<Real>::WORDS of exact_sum.cuh.
_REACH = {FLOAT32: 19, FLOAT64: 132}
_DIGIT_BITS = 16


def _discretizer(
    gradients: Array,
    hessians: Array,
    maxima: Sequence[str] = ("const f64*", "const f64*"),
    stochastic: bool = True,
    constant_hessian: bool = False,
) -> Module:
    return module(
        "boosting/discretize",
        GRADIENT=gradients.dtype,
        HESSIAN=hessians.dtype,
        GRADIENT_MAX=maxima[0],
        HESSIAN_MAX=maxima[1],
        STOCHASTIC=int(stochastic),
        CONSTANT_HESSIAN=int(constant_hessian),
    )


@plan
def gradient_maxima(device: Device, gradients: Array, hessians: Array) -> Array:
    maxima, count = device.memory.zeros((3,), FLOAT64), gradients.size
    blocks = device.blocks_for(ceil_div(count, 4))
    device.launch(_discretizer(gradients, hessians), "find_maxima", blocks, maxima, gradients, hessians, count)
    return maxima


@plan
def find_bad_maxima(device: Device, maxima: Array, limits: tuple[Operand, Operand]) -> None:
    types, given = zip(*(operand(limit, ()) for limit in limits), strict=True)
    kernels = module("boosting/check_maxima", GRADIENT_MAX=types[0], HESSIAN_MAX=types[1])
    device.first_bad(kernels, "check_maxima", 1, 1, maxima, *given)


@plan
def discretize(
    device: Device,
    packed: Array,
    gradients: Array,
    hessians: Array,
    maxima: tuple[Operand, Operand],
    bins: int,
    constant_hessian: bool,
    stream: Stream | None,
    origin: Origin,
) -> Array:
    types, limits = zip(*(operand(maximum, ()) for maximum in maxima), strict=True)
    scales, count = device.memory.empty((2,), FLOAT64), gradients.size
    keys = stream_arguments(stream)
    args = (packed, scales, gradients, hessians, count, placement(origin)[1], *limits, bins, *keys)
    kernels = _discretizer(gradients, hessians, types, stream is not None, constant_hessian)
    # With no rows there are still scales to write.
    device.launch(kernels, "discretize", device.blocks_for(count // 4 + 1), *args)
    return scales


@plan
def histogram_bits(device: Device, out: Array, rows: Array, bins: int) -> None:
    kernels = module("boosting/histogram_bits", IN=rows.dtype)
    limits = [(2**bits - 1) // bins for bits in (8, 16, 32)]
    blocks = device.blocks_for(ceil_div(rows.size, 4 * device.groups))
    device.launch(kernels, "histogram_bits", blocks, out, rows, rows.size, *limits)


@plan
def feature_histograms(
    device: Device, sums: Array, binned: Array, packed: Array, rows: Array | None, levels: int
) -> Array:
    n, features = binned.shape
    count = packed.shape[0] if rows is None else rows.size
    # Halves of 16 bits, unless they would hold so few rows that writing the sums out would cost more.
    most_rows = (2**16 - 1) // levels
    word, most_rows = (UINT32, most_rows) if most_rows >= 4 * FEATURE_LEAST_BLOCK_ROWS else (UINT64, 2**20)
    tile = min(128 // word.itemsize, max(4, power_of_two_from(features)))
    tiles = ceil_div(features, tile)
    wave = FEATURE_BLOCKS_PER_MULTIPROCESSOR * device.runtime.multiprocessors
    # The blocks come in whole waves, so that the last is not half empty.
    waves = ceil_div(ceil_div(count, most_rows) * tiles, wave)
    row_parts = max(waves * wave // max(tiles, 1), 1)
    block_rows = max(ceil_div(count, row_parts), FEATURE_LEAST_BLOCK_ROWS)
    index = INT64 if rows is None else rows.dtype
    kernels = module("boosting/feature_histograms", CHOSEN=int(rows is not None), INDEX=index, WORD=word, TILE=tile)
    bad = device.memory.zeros((), UINT64)
    args = (sums, bad, binned, packed, NULL if rows is None else rows, count, n, features, sums.shape[1], levels)
    device.launch(
        kernels, "feature_histograms", ceil_div(count, block_rows) * tiles, *args, block_rows, threads=WIDE_BLOCK
    )
    return bad


@plan
def accumulate_leaves(device: Device, sums: Array, gradients: Array, hessians: Array, leaf_index: Array) -> Array:
    leaves, count = sums.shape[0], gradients.size
    real = np.promote_types(wide(gradients.dtype), wide(hessians.dtype))
    piece_digits = device.tuned[f"LEAF_PIECE_DIGITS_{8 * real.itemsize}"]
    counters = 2 * leaves * _REACH[real]
    counter_bytes = 4 if piece_digits == 1 else 8
    # A small table is always worth its cost, which spares compiling another kernel.
    worth_it = counters * counter_bytes <= SHARED_BYTES or counters <= LEAF_COUNTERS_PER_ROW * count
    fits = counters * counter_bytes <= device.tuned["LEAF_TABLE_BYTES"]
    shared = counters * counter_bytes if fits and worth_it else 0
    kernels = module(
        "boosting/leaf_sums",
        GRADIENT=gradients.dtype,
        HESSIAN=hessians.dtype,
        INDEX=leaf_index.dtype,
        REAL=real,
        SHARED=int(shared > 0),
    )
    # A piece holds no more than a significand and its shift within a digit.
    piece_bits = min(piece_digits * _DIGIT_BITS, np.finfo(real).nmant + _DIGIT_BITS)
    most_rows = 2 ** (8 * counter_bytes - 1 - piece_bits)
    wanted_rows = ceil_div(count, LEAF_BLOCKS_PER_MULTIPROCESSOR * device.runtime.multiprocessors)
    # A thread has at least as many rows to add as counters to write out.
    least_rows = counters // device.block if shared else 1
    sweep = 4 * device.groups * device.block
    block_rows = min(ceil_div(max(wanted_rows, least_rows, 1), sweep) * sweep, most_rows)
    bad = device.memory.zeros((), UINT64)
    args = (sums, bad, gradients, hessians, leaf_index, count, leaves, block_rows)
    device.launch(kernels, "accumulate_leaves", ceil_div(count, block_rows), *args, shared=shared)
    return bad


@plan
def add_sums(device: Device, sums: Array, other: Array) -> None:
    device.launch(module("boosting/leaf_outputs"), "add_sums", device.blocks_for(sums.size), sums, other, sums.size)


@plan
def finish_leaves(device: Device, sums: Array, l1: float, l2: float, max_delta_step: float) -> Array:
    leaves = sums.shape[0]
    results = device.memory.empty((3, leaves), FLOAT64)
    args = (results, sums, leaves, l1, l2, max_delta_step)
    device.launch(module("boosting/leaf_outputs"), "finish_leaves", device.blocks_for(leaves), *args)
    return results
