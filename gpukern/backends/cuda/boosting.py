"""Launch plans for discretize.cu, histogram_bits.cu, leaf_sums.cu and leaf_outputs.cu."""

from collections.abc import Sequence

import numpy as np

from ..._dtypes import FLOAT32, FLOAT64, UINT64, wide
from ..interface import Array, Operand, Stream
from .gpu import BLOCK, SHARED_BYTES, Gpu, ceil_div, operand, stream_arguments
from .sources import Module, module

# Reach<Real>::WORDS of exact_sum.cuh.
_REACH = {FLOAT32: 19, FLOAT64: 132}
_MOST_BLOCK_ROWS = 2**15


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
    origin: int,
) -> Array:
    types, limits = zip(*(operand(gpu.memory, maximum, ()) for maximum in maxima), strict=True)
    scales, count = gpu.memory.empty((2,), FLOAT64), gradients.size
    keys = stream_arguments(stream or Stream(0, 0, 0))
    args = (packed, scales, gradients, hessians, count, np.uint64(origin), *limits, bins, *keys)
    kernels = _discretizer(gradients, hessians, types, stream is not None, constant_hessian)
    # With no rows there are still scales to write.
    gpu.launch(kernels, "discretize", gpu.blocks_for(count // 4 + 1), *args)
    return scales


def histogram_bits(gpu: Gpu, out: Array, rows: Array, bins: int) -> None:
    blocks = gpu.blocks_for(ceil_div(rows.size, 4))
    gpu.launch(module("histogram_bits", IN=rows.dtype), "histogram_bits", blocks, out, rows, rows.size, bins)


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
    trips = max(1, ceil_div(count, 4 * BLOCK * 8 * gpu.memory.multiprocessors))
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
    gpu.launch(module("leaf_outputs"), "finish_leaves", gpu.blocks_for(2 * leaves), *args)
    return results
