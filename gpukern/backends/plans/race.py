"""Launch plans for race.cu and race_sort.cu."""

from typing import Any

from ..._core.dtypes import UINT64
from ..interface import Array, Stream
from . import tuning
from .device import NULL, Device, ceil_div, plan, power_of_two_from, row_batches, stream_arguments
from .sources import module

_RUNNER_BYTES = 16
# As in race.cu.
_SPEEDS = 2**12


@plan
def draw_without_replacement(device: Device, out: Array, weights: Array, stream: Stream, first_row: int) -> None:
    (rows, length), draws = weights.shape, out.shape[1]
    kept = power_of_two_from(draws)
    capacity = max(device.tuned["RACE_LEAST_TILE"], device.tuned["RACE_ROOM_PER_LEADER"] * kept)
    few_draws = draws <= tuning.RACE_FEW_DRAWS
    if length <= (capacity if few_draws else device.tuned["RACE_TILE"]):
        _RaceLauncher(device, out, weights, stream, first_row).sort_short_rows(NULL, power_of_two_from(length))
        return
    segments = _segments(device, rows, length)
    scratch_bytes = 2 * _RUNNER_BYTES * segments * kept if few_draws else 2 * _RUNNER_BYTES * length + 8 * _SPEEDS
    for batch in row_batches(rows, scratch_bytes):
        race = _RaceLauncher(device, out[batch], weights[batch], stream, first_row + batch.start)
        if few_draws:
            race.draw_few(segments, kept, capacity)
        else:
            race.draw_many()


def _segments(device: Device, rows: int, length: int) -> int:
    wanted = ceil_div(tuning.RACE_BLOCKS_PER_MULTIPROCESSOR * device.runtime.multiprocessors, rows)
    # A segment's counts must fit 32 bits.
    wanted = max(wanted, ceil_div(length, 2**31))
    return power_of_two_from(min(wanted, ceil_div(length, tuning.RACE_LEAST_SEGMENT)))


class _RaceLauncher:
    """The launches for one batch of rows."""

    def __init__(self, device: Device, out: Array, weights: Array, stream: Stream, first_row: int) -> None:
        self.device, self.out, self.weights = device, out, weights
        (self.rows, self.length), self.draws = weights.shape, out.shape[1]
        self.noise = (first_row, *stream_arguments(stream))

    def launch(self, file: str, kernel: str, blocks: int, *args: Any, runners: int = 0) -> None:
        kernels = module(f"random/{file}", IN=self.weights.dtype)
        self.device.launch(kernels, kernel, blocks, *args, shared=runners * _RUNNER_BYTES)

    def scan(self, kernel: str, segments: int, *args: Any, runners: int = 0) -> None:
        trip = self.device.tuned["RACE_RUN"] * self.device.block
        segment_length = ceil_div(self.length, segments * trip) * trip
        args = (*args, self.weights, self.length, segments, segment_length, *self.noise)
        self.launch("race", kernel, self.rows * segments, *args, runners=runners)

    def draw_few(self, segments: int, kept: int, capacity: int) -> None:
        width = segments * kept
        leaders = self.device.memory.empty((self.rows, width, 2), UINT64)
        self.scan("select_leaders", segments, leaders, self.draws, kept, capacity, runners=capacity)
        if width <= self.device.tuned["RACE_TILE"]:
            self.sort_short_rows(leaders, width)
        else:
            self.merge_sort(leaders, NULL, width)

    def draw_many(self) -> None:
        memory, segments = self.device.memory, _segments(self.device, self.rows, self.length)
        speeds = memory.zeros((self.rows, _SPEEDS), UINT64)
        deadlines = memory.empty((self.rows,), UINT64)
        counts = memory.empty((self.rows,), UINT64)
        runners = memory.empty((self.rows, self.length, 2), UINT64)
        self.scan("count_speeds", segments, speeds)
        self.launch("race", "find_deadlines", self.rows, deadlines, counts, speeds, self.draws)
        self.scan("list_candidates", segments, runners, counts, deadlines)
        self.merge_sort(runners, counts, min(2 * self.draws, self.length))

    def sort_short_rows(self, leaders: Array, width: int) -> None:
        tile = max(width, self.device.tuned["RACE_LEAST_TILE"])
        args = (self.out, leaders, self.rows, width, tile, self.draws, self.weights, self.length, *self.noise)
        self.launch("race_sort", "sort_short_rows", ceil_div(self.rows * width, tile), *args, runners=tile)

    def merge_sort(self, runners: Array, counts: Array, expected: int) -> None:
        """`expected` is a guess at the counts, which sizes the grid."""
        width, tile = runners.shape[1], self.device.tuned["RACE_TILE"]
        per_row = ceil_div(expected, tile)
        blocks, layout = self.rows * per_row, (counts, width, per_row, tile)
        timing = (self.weights, self.length, *self.noise)
        self.launch("race_sort", "sort_tiles", blocks, runners, *layout, *timing, runners=tile)
        buffers = (runners, self.device.memory.empty(runners.shape, UINT64))
        for merge in range(((width - 1) // tile).bit_length()):
            args = (buffers[1 - merge % 2], buffers[merge % 2], *layout, tile << merge, self.draws)
            self.launch("race_sort", "merge_pairs", blocks, *args, runners=tile)
        self.launch("race_sort", "write_winners", blocks, self.out, *buffers, *layout, self.draws)
