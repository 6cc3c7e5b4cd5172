"""Launch plans for categorical.cu."""

from typing import Any

import numpy as np

from ..._dtypes import UINT32, UINT64
from ..interface import Array, Stream
from .gpu import Gpu, ceil_div, power_of_two_from, row_batches, stream_arguments
from .sources import Module, module

_TILE = 1024
_SHORT_ROW_DRAWS = 16


def _plan(gpu: Gpu, weights: Array) -> tuple[Module, int, int, int]:
    """The kernels, a row's tiles, their width, and the threads that take one."""
    length = weights.shape[1]
    width = min(_TILE, max(4, power_of_two_from(length)))
    team = min(gpu.warp, ceil_div(width, 16))
    items = width // team
    return module("categorical", IN=weights.dtype, TEAM=team, ITEMS=items), ceil_div(length, _TILE), width, team


def prepare_draws(gpu: Gpu, weights: Array) -> tuple[Any, ...]:
    (rows, length), (kernels, tiles, width, team) = weights.shape, _plan(gpu, weights)
    running, masses = gpu.memory.empty((rows, tiles, width), UINT64), gpu.memory.empty((rows, tiles, 2), UINT64)
    guides = gpu.memory.empty((rows, tiles, width // 2), UINT32)
    tables = (guides, gpu.memory.empty((rows, tiles), UINT64), running, masses, rows, tiles)
    gpu.launch(kernels, "tabulate_tiles", gpu.blocks_for(rows * tiles * team), running, masses, weights, rows, length)
    gpu.launch(kernels, "tabulate_guides", gpu.blocks_for(guides.size), *tables)
    return kernels, *tables


def draw_prepared(
    gpu: Gpu, out: Array, tables: tuple[Any, ...], stream: Stream, first_row: int, first_draw: int
) -> None:
    args = (out, *tables[1:], out.shape[1], np.uint64(first_row), first_draw, *stream_arguments(stream))
    gpu.launch(tables[0], "draw_from_tables", gpu.blocks_for(out.size), *args)


def draw_with_replacement(gpu: Gpu, out: Array, weights: Array, stream: Stream, first_row: int) -> None:
    (rows, length), draws = weights.shape, out.shape[1]
    (kernels, tiles, width, team), keys = _plan(gpu, weights), stream_arguments(stream)
    if tiles == 1 and draws <= _SHORT_ROW_DRAWS:
        args = (out, weights, rows, length, draws, np.uint64(first_row), *keys)
        gpu.launch(kernels, "draw_short", gpu.blocks_for(rows * team), *args)
    # Without tables a draw reads one tile and all the masses four times; tables cost about 24 bytes a category.
    elif tiles > 1 and draws * (4 * _TILE + 64 * tiles) <= 24 * length:
        masses = gpu.memory.empty((rows, tiles, 2), UINT64)
        gpu.launch(kernels, "weigh_tiles", gpu.blocks_for(rows * tiles * gpu.warp), masses, weights, rows, length)
        args = (out, masses, weights, rows, length, draws, np.uint64(first_row), *keys)
        gpu.launch(kernels, "draw_long", gpu.blocks_for(rows * draws * gpu.warp), *args)
    else:
        for batch in row_batches(rows, tiles * (10 * width + 24)):
            draw_prepared(gpu, out[batch], prepare_draws(gpu, weights[batch]), stream, first_row + batch.start, 0)
