"""Launch plans for categorical.cu."""

import numpy as np

from ..._dtypes import UINT32, UINT64
from ..interface import Array, Stream
from .gpu import WARP, Gpu, ceil_div, power_of_two_from, row_batches, stream_arguments
from .sources import module

_TILE = 1024
_SHORT_ROW_DRAWS = 16


def draw_with_replacement(gpu: Gpu, out: Array, weights: Array, stream: Stream, first_row: int) -> None:
    (rows, length), draws = weights.shape, out.shape[1]
    tiles = ceil_div(length, _TILE)
    width = min(_TILE, max(4, power_of_two_from(length)))
    items = 32 if width == _TILE else min(width, 16)
    team = width // items
    kernels = module("categorical", IN=weights.dtype, TEAM=team, ITEMS=items)
    keys = stream_arguments(stream)

    if tiles == 1 and draws <= _SHORT_ROW_DRAWS:
        args = (out, weights, rows, length, draws, np.uint64(first_row), *keys)
        gpu.launch(kernels, "draw_short", gpu.blocks_for(rows * team), *args)
    # Without tables a draw reads one tile and all the masses four times; tables cost about 24 bytes a category.
    elif tiles > 1 and draws * (4 * _TILE + 64 * tiles) <= 24 * length:
        masses = gpu.memory.empty((rows, tiles, 2), UINT64)
        gpu.launch(kernels, "weigh_tiles", gpu.blocks_for(rows * tiles * WARP), masses, weights, rows, length)
        args = (out, masses, weights, rows, length, draws, np.uint64(first_row), *keys)
        gpu.launch(kernels, "draw_long", gpu.blocks_for(rows * draws * WARP), *args)
    else:
        for batch in row_batches(rows, tiles * (10 * width + 24)):
            count = batch.stop - batch.start
            running = gpu.memory.empty((count, tiles, width), UINT64)
            guides = gpu.memory.empty((count, tiles, width // 2), UINT32)
            masses = gpu.memory.empty((count, tiles, 2), UINT64)
            tables = (guides, gpu.memory.empty((count, tiles), UINT64), running, masses, count, tiles)
            blocks = gpu.blocks_for(count * tiles * team)
            gpu.launch(kernels, "tabulate_tiles", blocks, running, masses, weights[batch], count, length)
            gpu.launch(kernels, "tabulate_guides", gpu.blocks_for(guides.size), *tables)
            args = (out[batch], *tables, draws, np.uint64(first_row + batch.start), *keys)
            gpu.launch(kernels, "draw_from_tables", gpu.blocks_for(count * draws), *args)
