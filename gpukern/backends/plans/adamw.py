"""The launch plan of AdamW: a table of the arrays' addresses, and one pass for each combination of dtypes."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._core.dtypes import E4M3, UINT64, DType
from ..interface import Operand, Shard, Stream, Trained
from .device import (
    BYTES_BESIDE_A_LIST,
    LEAST_PARAMETER_BYTES,
    NOISE_GROUP,
    NULL,
    Device,
    ceil_div,
    even_rows,
    plan,
    stream_arguments,
)
from .sources import Module, module
from .stand_ins import Struct, number_kind

# The 64-bit words of `Entry` in adamw_prepare.cu, and of `Job` in adamw.cuh.
_ENTRY_WORDS, _JOB_WORDS = 23, 20
_COUNTS_CAPACITY = (LEAST_PARAMETER_BYTES - BYTES_BESIDE_A_LIST) // 8
_MX_BLOCK = 32
_DTYPES = ("float64", "float32", "float16", "bfloat16", "i8", "i4", "i2", "i1", "u8", "u4", "u2", "u1")
# As Scalar::Kind in adamw_prepare.cu.
_SCALAR_KINDS: dict[Any, int] = {kind: code for code, kind in enumerate((float, int, *map(np.dtype, _DTYPES)))}


class _Pass(NamedTuple):
    kernels: Module
    first_job: int
    stop_job: int
    chunks: int
    bytes: int


class _JobRows(NamedTuple):
    """The rows of one job. With mxfp8 moments a row takes `pitch` positions, of which `width` hold values."""

    skipped: int
    height: int
    width: int
    pitch: int
    first: int
    stride: int


def _rows_of(trained: Trained) -> Iterator[_JobRows]:
    """A job's rows lie evenly in the whole, so a shard that is cut along several axes makes several jobs."""
    origin = trained.origin
    first, pitch, spans = origin if isinstance(origin, Shard) else (origin, trained.exp_avg.size, ())
    width = pitch
    if trained.exp_avg.size != trained.param.size:
        width, padded = trained.param.shape[-1], trained.exp_avg.shape[-1]
        if pitch > padded:
            spans = ((pitch // padded, padded), *spans)
        pitch = padded
    for job, (distance, count, stride) in enumerate(even_rows(spans)):
        yield _JobRows(job * count, count, width, pitch, first + distance, stride)


def _dtypes(trained: Trained) -> tuple[DType, ...]:
    floats = trained.exp_avg_scales is None
    moments = (trained.exp_avg.dtype, trained.exp_avg_sq.dtype) if floats else (E4M3, E4M3)
    return trained.param.dtype, trained.grad.dtype, *moments


def _addresses(trained: Trained, rows: _JobRows) -> list[Any]:
    values, positions = rows.skipped * rows.width, rows.skipped * rows.pitch

    def start(array: Any, skipped: int) -> Any:
        return NULL if array is None else array.reshape(-1)[skipped:]

    return [
        start(trained.param, values),
        start(trained.grad, values),
        start(trained.exp_avg, positions),
        start(trained.exp_avg_sq, positions),
        start(trained.exp_avg_scales, positions // _MX_BLOCK),
        start(trained.exp_avg_sq_scales, positions // _MX_BLOCK),
    ]


def _scalar(value: Operand) -> Struct:
    return Struct((value, _SCALAR_KINDS[number_kind(value) or value.dtype]))


def _entries_and_passes(device: Device, parameters: Sequence[Trained]) -> tuple[list[list[Any]], list[_Pass]]:
    run, chunk_runs = device.tuned["ROUNDING_RUN"], device.tuned["ADAMW_CHUNK_RUNS"]
    by_dtypes: dict[tuple[DType, ...], list[Trained]] = {}
    for trained in parameters:
        if trained.param.size:
            by_dtypes.setdefault(_dtypes(trained), []).append(trained)
    entries: list[list[Any]] = []
    passes = []
    for dtypes, members in by_dtypes.items():
        first_job, chunks = len(entries), 0
        for trained in members:
            step, lr, *numbers = trained.options
            for rows in _rows_of(trained):
                lead = NOISE_GROUP - 1 if (rows.first | rows.stride) % NOISE_GROUP else 0
                runs_across = ceil_div(lead + rows.pitch, run)
                geometry = rows.height, rows.width, rows.first, rows.stride, runs_across, chunks, trained.place
                entries.append([*_addresses(trained, rows), *geometry, *_scalar(step), *_scalar(lr), *numbers])
                chunks += ceil_div(rows.height * runs_across, chunk_runs)
        kernels = module(
            "rounding/adamw_step", PARAM=dtypes[0], GRAD=dtypes[1], EXP_AVG=dtypes[2], EXP_AVG_SQ=dtypes[3]
        )
        # All but the gradient are read and written.
        bytes_each = 2 * sum(dtype.itemsize for dtype in dtypes) - dtypes[1].itemsize
        moved = bytes_each * sum(trained.param.size for trained in members)
        passes.append(_Pass(kernels, first_job, len(entries), chunks, moved))
    return entries, passes


def _list_of(words: Sequence[Any], length: int) -> Struct:
    return Struct((*words, *[0] * (length - len(words))))


@plan
def adamw_step(
    device: Device, parameters: Sequence[Trained], grad_scale: Operand, skip: Operand, stream: Stream, counts: bool
) -> None:
    entries, passes = _entries_and_passes(device, parameters)
    # A launch carries its whole list, however little of it is used, so there is a short one too.
    short = (LEAST_PARAMETER_BYTES - BYTES_BESIDE_A_LIST) // (8 * _ENTRY_WORDS)
    long = (device.runtime.parameter_bytes - BYTES_BESIDE_A_LIST) // (8 * _ENTRY_WORDS)
    capacity = short if len(entries) <= short else long
    kernels = module("rounding/adamw_prepare", CAPACITY=capacity, COUNTS_CAPACITY=_COUNTS_CAPACITY)
    jobs = device.memory.empty((len(entries), _JOB_WORDS), UINT64)
    shared = (float(counts), _scalar(grad_scale), _scalar(skip), *stream_arguments(stream)[1:])
    for first in range(0, len(entries), capacity):
        some = entries[first : first + capacity]
        listed = _list_of(list(itertools.chain(*some)), capacity * _ENTRY_WORDS)
        device.launch(kernels, "adamw_prepare", device.blocks_for(len(some)), jobs[first:], listed, len(some), *shared)
    for own in passes:
        grid = device.blocks_for(own.chunks * device.block)
        device.launch(own.kernels, "adamw_step", grid, jobs, own.first_job, own.stop_job, own.chunks, reach=own.bytes)
    # Those kernels reach the arrays through `jobs`, and one may be a dense copy.
    device.memory.keep([array for trained in parameters for array in trained[3:]])
    for first in range(0, len(parameters) if counts else 0, _COUNTS_CAPACITY):
        steps = [trained.options.step for trained in parameters[first : first + _COUNTS_CAPACITY]]
        listed = _list_of(steps, _COUNTS_CAPACITY)
        device.launch(kernels, "count_steps", device.blocks_for(len(steps)), listed, len(steps), _scalar(skip))
