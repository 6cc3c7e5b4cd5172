"""Launch plans for philox.cu, sample.cu, rounding.cu and fill.cu."""

import math
from typing import Any

import numpy as np

from ..._dtypes import UNSIGNED, DType
from ..interface import Array, Law, Stream
from .gpu import BLOCK, WARP, Gpu, ceil_div, operand, stream_arguments
from .sources import Module, module


def philox(gpu: Gpu, out: Array, counters: Array, keys: Array) -> None:
    counter_type, counter = operand(gpu.memory, counters, out.shape)
    key_type, key = operand(gpu.memory, keys, (*out.shape[:-1], 2))
    calls = out.size // 4
    kernels = module("philox", COUNTER=counter_type, KEY=key_type)
    gpu.launch(kernels, "philox4x32", gpu.blocks_for(calls), out, calls, counter, key)


def _specialized(gpu: Gpu, law: Law, shape: tuple[int, ...]) -> tuple[Module, Any, Any]:
    first_type, first = operand(gpu.memory, law.first, shape)
    second_type, second = operand(gpu.memory, law.second, shape)
    kernels = module("sample", LAW=law.name, OUT=law.dtype, REAL=law.precision, FIRST=first_type, SECOND=second_type)
    return kernels, first, second


def find_invalid(gpu: Gpu, law: Law, shape: tuple[int, ...]) -> int | None:
    kernels, first, second = _specialized(gpu, law, shape)
    count = math.prod(shape)
    return gpu.first_bad(kernels, "find_invalid", count, 4, count, first, second)


def sample(gpu: Gpu, out: Array, law: Law, stream: Stream, origin: int) -> None:
    kernels, first, second = _specialized(gpu, law, out.shape)
    blocks = gpu.blocks_for(ceil_div(out.size, 4))
    gpu.launch(kernels, "sample", blocks, out, out.size, np.uint64(origin), first, second, *stream_arguments(stream))


def stochastic_round(
    gpu: Gpu, out: Array, x: Array, target: DType, saturate: bool, stream: Stream, origin: int
) -> None:
    kernels = module("rounding", IN=x.dtype, OUT=target)
    args = (out, x, x.size, np.uint64(origin), int(saturate), *stream_arguments(stream))
    gpu.launch(kernels, "stochastic_round", gpu.blocks_for(ceil_div(x.size, 8)), *args)


def fill(gpu: Gpu, out: Array, value: np.ndarray) -> None:
    pattern = np.uint64(value.view(UNSIGNED[value.itemsize]))
    gpu.launch(module("fill", OUT=out.dtype), "fill", gpu.blocks_for(ceil_div(out.nbytes, 16)), out, out.size, pattern)


def bilinear(gpu: Gpu, out: Array, height: int, width: int, origin: int) -> None:
    if out.size == 0:
        return
    run = 16 // out.itemsize
    runs, least = ceil_div(out.size, run), math.lcm(height * width, WARP * run) // run
    period = min(runs, ceil_div(BLOCK * gpu.blocks_for(runs), least) * least)
    args = (out, out.size, np.uint64(origin), height, width, period * run)
    gpu.launch(module("fill", OUT=out.dtype), "bilinear", gpu.blocks_for(period), *args)
