"""Launch plans for dirichlet.cu."""

from ..._core.dtypes import UINT64, DType
from ..interface import Array, Stream
from .device import Device, ceil_div, plan, power_of_two_from, row_batches, stream_arguments
from .sources import module
from .tuning import DIRICHLET_TRIPS


@plan
def dirichlet(
    device: Device, out: Array, alpha: Array, precision: DType, log: bool, stream: Stream, first_row: int
) -> None:
    (rows, length), segment = out.shape, device.tuned["DIRICHLET_SEGMENT"]
    run = max(4, min(4 * device.groups, power_of_two_from(length)))
    runs = ceil_div(length, run)
    team = min(device.block, power_of_two_from(ceil_div(runs, DIRICHLET_TRIPS)))
    kernels = module(
        "random/dirichlet", IN=alpha.dtype, OUT=out.dtype, REAL=precision, LOG=int(log), TEAM=team, RUN=run
    )
    position = (first_row, *stream_arguments(stream))
    if length <= segment:
        shared = ceil_div(runs, team) * device.block * run * precision.itemsize
        args = (out, alpha, rows, alpha.shape[0], length, *position)
        device.launch(kernels, "dirichlet_short", device.blocks_for(rows * team), *args, shared=shared)
        return
    for batch in row_batches(rows, runs * run * precision.itemsize):
        count = batch.stop - batch.start
        staged = device.memory.empty((count, runs * run), precision)
        totals = device.memory.zeros((count, 3), UINT64)
        blocks = count * ceil_div(length, segment)
        args = (staged, totals, alpha, alpha.shape[0], length, batch.start, *position)
        device.launch(kernels, "dirichlet_draw", blocks, *args)
        device.launch(kernels, "dirichlet_sum", blocks, staged, totals, length)
        device.launch(kernels, "dirichlet_normalize", blocks, out[batch], staged, totals, length)
