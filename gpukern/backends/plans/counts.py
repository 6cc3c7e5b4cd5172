"""Launch plans for counts.cu and multinomial_counts.cu."""

from ..._core.dtypes import FLOAT64
from ..interface import Array, Operand, Origin, Stream
from .device import NULL, Device, ceil_div, operand, placement, plan, stream_arguments
from .sources import module


def _blocks(device: Device, draws: int) -> int:
    return device.blocks_for(ceil_div(draws, device.tuned["COUNTS_RUN"]))


@plan
def sample_counts(
    device: Device, out: Array, n: Operand | None, chance: Operand, stream: Stream, origin: Origin
) -> None:
    origin_type, start = placement(origin)
    trials_type, trials = operand(0 if n is None else n, out.shape)
    chance_type, chances = operand(chance, out.shape)
    law = "Poisson" if n is None else "Binomial"
    kernels = module("random/counts", LAW=law, ORIGIN=origin_type, TRIALS=trials_type, CHANCE=chance_type)
    args = (out, out.size, start, trials, chances, *stream_arguments(stream))
    device.launch(kernels, "sample_counts", _blocks(device, out.size), *args)


@plan
def multinomial_counts(device: Device, out: Array, n: Operand, weights: Array, stream: Stream, first_row: int) -> None:
    (rows, length), weight_rows = out.shape, weights.shape[0]
    trials_type, trials = operand(n, (rows,))
    kernels = module("random/multinomial_counts", IN=weights.dtype, TRIALS=trials_type)
    # The arguments that name each level of the tree, from the leaves up to the root's halves.
    levels = [(NULL, weights, length, weight_rows)]
    while (width := ceil_div(levels[-1][2], 2)) > 1:
        sums = device.memory.empty((weight_rows, width), FLOAT64)
        device.launch(kernels, "sum_pairs", device.blocks_for(sums.size), sums, *levels[-1])
        levels.append((sums, weights, width, weight_rows))
    for level, below in reversed(list(enumerate(levels, 1))):
        args = (out, *below, trials, rows, length, level, first_row, *stream_arguments(stream))
        device.launch(kernels, "split_counts", _blocks(device, rows * ceil_div(below[2], 2)), *args)
