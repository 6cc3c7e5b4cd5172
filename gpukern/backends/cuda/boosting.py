"""Launch plans for discretize.cu, histogram_bits.cu, feature_histograms.cu, leaf_sums.cu and leaf_outputs.cu."""

from collections.abc import Sequence

import numpy as np

from ..._dtypes import FLOAT32, FLOAT64, INT64, UINT32, UINT64, wide
from ..interface import Array, Operand, Origin, Stream
from .gpu import (
    BLOCK,
    NULL,
    SHARED_BYTES,
    WIDE_BLOCK,
    Gpu,
    ceil_div,
    operand,
    placement,
    power_of_two_from,
    stream_arguments,
)
from .sources import Module, module

# Reach<Real>::WORDS of exact_sum.cuh.
_REACH = {FLOAT32: 19, FLOAT64: 132}
_MOST_BLOCK_ROWS = 2**15
_LEAST_BLOCK_ROWS = 4000


def _discretizer(
    gradients: Array,
    hessians: Array,
    maxima: Sequence[str] = ("const f64*", "const f64*"),
    stochastic: bool = True,
    constant_hessian: bool = False,
) -> Module:
    return module(
        "discretize",
        GRADIENT=gradients.dtype,
        HESSIAN=hessians.dtype,
        GRADIENT_MAX=maxima[0],
        HESSIAN_MAX=maxima[1],
        STOCHASTIC=int(stochastic),
        CONSTANT_HESSIAN=int(constant_hessian),
    )


def gradient_maxima(gpu: Gpu, gradients: Array, hessians: Array) -> Array:
    maxima, count = gpu.memory.zeros((3,), FLOAT64), gradients.size
    blocks = gpu.blocks_for(ceil_div(count, 4))
    gpu.launch(_discretizer(gradients, hessians), "find_maxima", blocks, maxima, gradients, hessians, count)
    return maxima


def discretize(
    gpu: Gpu,
    packed: Array,
    gradients: Array,
    hessians: Array,
    maxima: tuple[Operand, Operand],
    bins: int,
    constant_hessian: bool,
    stream: Stream | None,
    origin: Origin,
) -> Array:
    types, limits = zip(*(operand(gpu.memory, maximum, ()) for maximum in maxima), strict=True)
    scales, count = gpu.memory.empty((2,), FLOAT64), gradients.size
    keys = stream_arguments(stream)
    args = (packed, scales, gradients, hessians, count, placement(origin)[1], *limits, bins, *keys)
    kernels = _discretizer(gradients, hessians, types, stream is not None, constant_hessian)
    # With no rows there are still scales to write.
    gpu.launch(kernels, "discretize", gpu.blocks_for(count // 4 + 1), *args)
    return scales


def histogram_bits(gpu: Gpu, out: Array, rows: Array, bins: int) -> None:
    blocks = gpu.blocks_for(ceil_div(rows.size, 4))
    gpu.launch(module("histogram_bits", IN=rows.dtype), "histogram_bits", blocks, out, rows, rows.size, bins)


def feature_histograms(gpu: Gpu, sums: Array, binned: Array, packed: Array, rows: Array | None, levels: int) -> Array:
    (n, features), count = binned.shape, packed.shape[0] if rows is None else rows.size
    # Halves of 16 bits, unless they would hold so few rows that writing the sums out would cost more.
    most_rows = (2**16 - 1) // levels
    word, most_rows = (UINT32, most_rows) if most_rows >= _LEAST_BLOCK_ROWS else (UINT64, 2**20)
    tile = min(128 // word.itemsize, max(4, power_of_two_from(features)))
    tiles, filling = ceil_div(features, tile), 4 * gpu.runtime.multiprocessors
    block_rows = min(most_rows, max(ceil_div(count * tiles, filling), _LEAST_BLOCK_ROWS // 4))
    index = INT64 if rows is None else rows.dtype
    kernels = module("feature_histograms", CHOSEN=int(rows is not None), INDEX=index, WORD=word, TILE=tile)
    bad = gpu.memory.zeros((), UINT64)
    args = (sums, bad, binned, packed, NULL if rows is None else rows, count, n, features, sums.shape[1], levels)
    gpu.launch(
        kernels, "feature_histograms", ceil_div(count, block_rows) * tiles, *args, block_rows, threads=WIDE_BLOCK
    )
    return bad


def accumulate_leaves(gpu: Gpu, sums: Array, gradients: Array, hessians: Array, leaf_index: Array) -> Array:
    leaves, count = sums.shape[0], gradients.size
    real = np.promote_types(wide(gradients.dtype), wide(hessians.dtype))
    shared = 4 * 2 * leaves * _REACH[real]
    shared *= shared <= SHARED_BYTES
    kernels = module(
        "leaf_sums",
        GRADIENT=gradients.dtype,
        HESSIAN=hessians.dtype,
        INDEX=leaf_index.dtype,
        REAL=real,
        SHARED=int(shared > 0),
    )
    trips = max(1, ceil_div(count, 4 * BLOCK * 8 * gpu.runtime.multiprocessors))
    block_rows = min(4 * BLOCK * trips, _MOST_BLOCK_ROWS)
    bad = gpu.memory.zeros((), UINT64)
    args = (sums, bad, gradients, hessians, leaf_index, count, leaves, block_rows)
    gpu.launch(kernels, "accumulate_leaves", ceil_div(count, block_rows), *args, shared=shared)
    return bad


def add_sums(gpu: Gpu, sums: Array, other: Array) -> None:
    gpu.launch(module("leaf_outputs"), "add_sums", gpu.blocks_for(sums.size), sums, other, sums.size)


def finish_leaves(gpu: Gpu, sums: Array, l1: float, l2: float, max_delta_step: float) -> Array:
    leaves = sums.shape[0]
    results = gpu.memory.empty((3, leaves), FLOAT64)
    args = (results, sums, leaves, l1, l2, max_delta_step)
    gpu.launch(module("leaf_outputs"), "finish_leaves", gpu.blocks_for(leaves), *args)
    return results
