"""Launch plans for dirichlet.cu."""

import numpy as np

from ..._dtypes import UINT64, DType
from ..interface import Array, Stream
from .gpu import BLOCK, Gpu, ceil_div, power_of_two_from, row_batches, stream_arguments
from .sources import module

# The groups of four that one thread takes of a row.
_TRIPS = 4


def dirichlet(gpu: Gpu, out: Array, alpha: Array, precision: DType, log: bool, stream: Stream, first_row: int) -> None:
    rows, length = out.shape
    groups = ceil_div(length, 4)
    team = min(BLOCK, power_of_two_from(ceil_div(groups, _TRIPS)))
    kernels = module("dirichlet", IN=alpha.dtype, OUT=out.dtype, REAL=precision, LOG=int(log), TEAM=team)
    position = (np.uint64(first_row), *stream_arguments(stream))
    if groups <= BLOCK * _TRIPS:
        shared = ceil_div(groups, team) * BLOCK * 4 * precision.itemsize
        args = (out, alpha, rows, alpha.shape[0], length, *position)
        gpu.launch(kernels, "dirichlet_short", gpu.blocks_for(rows * team), *args, shared=shared)
        return
    for batch in row_batches(rows, 4 * groups * precision.itemsize):
        count = batch.stop - batch.start
        staged, totals = gpu.memory.empty((count, 4 * groups), precision), gpu.memory.zeros((count, 3), UINT64)
        blocks = count * ceil_div(groups, BLOCK * _TRIPS)
        args = (staged, totals, alpha, alpha.shape[0], length, batch.start, *position)
        gpu.launch(kernels, "dirichlet_draw", blocks, *args)
        gpu.launch(kernels, "dirichlet_sum", blocks, staged, totals, length)
        gpu.launch(kernels, "dirichlet_normalize", blocks, out[batch], staged, totals, length)
