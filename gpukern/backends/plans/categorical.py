"""Launch plans for categorical.cu."""

from ..._core.dtypes import FLOAT32, UINT64, DType
from ..interface import Array, Stream, Tables
from ..tables import TILE, table_specs, tiles_of
from . import tuning
from .device import Device, ceil_div, plan, row_batches, stream_arguments
from .sources import Module, module

# Two int64 for each tile, and for each category a running sum and half a guide.
_MASS_BYTES, _TABLE_BYTES = 16, 10


def _kernels(device: Device, dtype: DType, width: int) -> tuple[Module, int]:
    """For tiles of this width: the kernels, and the threads that take one tile."""
    team = min(device.warp, ceil_div(width, tuning.CATEGORICAL_LEAST_ITEMS))
    return module("random/categorical", IN=dtype, TEAM=team, ITEMS=width // team), team


@plan
def prepare_draws(device: Device, tables: Tables, weights: Array) -> None:
    (rows, tiles, width), length = tables.running.shape, weights.shape[1]
    kernels, team = _kernels(device, weights.dtype, width)
    args = (tables.running, tables.masses, weights, rows, length)
    device.launch(kernels, "tabulate_tiles", device.blocks_for(rows * tiles * team), *args)
    device.launch(kernels, "tabulate_guides", device.blocks_for(tables.guides.size), *tables, rows, tiles)


@plan
def draw_prepared(device: Device, out: Array, tables: Tables, stream: Stream, first_row: int, first_draw: int) -> None:
    rows, tiles, width = tables.running.shape
    args = (out, *tables, rows, tiles, out.shape[1], first_row, first_draw, *stream_arguments(stream))
    # This kernel reads no weights, so any dtype's serves.
    device.launch(_kernels(device, FLOAT32, width)[0], "draw_from_tables", device.blocks_for(out.size), *args)


@plan
def draw_with_replacement(device: Device, out: Array, weights: Array, stream: Stream, first_row: int) -> None:
    (rows, length), draws = weights.shape, out.shape[1]
    tiles, width = tiles_of(length)
    kernels, team = _kernels(device, weights.dtype, width)
    keys = stream_arguments(stream)
    # Without tables, a draw reads one tile of float32, and all the masses four times.
    rescan_bytes = draws * (4 * TILE + 4 * _MASS_BYTES * tiles)
    table_bytes = tuning.CATEGORICAL_TABLE_TRAFFIC * length
    if tiles == 1 and draws <= tuning.CATEGORICAL_SHORT_ROW_DRAWS:
        args = (out, weights, rows, length, draws, first_row, *keys)
        device.launch(kernels, "draw_short", device.blocks_for(rows * team), *args)
    elif tiles > 1 and rescan_bytes <= table_bytes:
        masses = device.memory.empty((rows, tiles, 2), UINT64)
        device.launch(
            kernels, "weigh_tiles", device.blocks_for(rows * tiles * device.warp), masses, weights, rows, length
        )
        args = (out, masses, weights, rows, length, draws, first_row, *keys)
        device.launch(kernels, "draw_long", device.blocks_for(rows * draws * device.warp), *args)
    else:
        for batch in row_batches(rows, tiles * (_TABLE_BYTES * width + _MASS_BYTES + 8)):
            specs = table_specs(batch.stop - batch.start, length)
            tables = Tables(*(device.memory.empty(shape, dtype) for shape, dtype in specs))
            prepare_draws(device, tables, weights[batch])
            draw_prepared(device, out[batch], tables, stream, first_row + batch.start, 0)
