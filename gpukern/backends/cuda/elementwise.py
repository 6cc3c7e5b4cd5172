"""Launch plans for philox.cu, sample.cu and fill.cu."""

import functools
import math
from typing import Any

import numpy as np

from ..._dtypes import UNSIGNED, DType
from ..interface import Array, Law, Origin, Shard, Stream
from .gpu import BLOCK, WARP, Gpu, ceil_div, operand, placement, stream_arguments
from .sources import Module, module


def philox(gpu: Gpu, out: Array, counters: Array, keys: Array) -> None:
    counter_type, counter = operand(gpu.memory, counters, out.shape)
    key_type, key = operand(gpu.memory, keys, (*out.shape[:-1], 2))
    calls = out.size // 4
    kernels = module("philox", COUNTER=counter_type, KEY=key_type)
    gpu.launch(kernels, "philox4x32", gpu.blocks_for(calls), out, calls, counter, key)


def _specialized(gpu: Gpu, law: Law, shape: tuple[int, ...], origin_type: str = "u64") -> tuple[Module, Any]:
    types, operands = zip(*[operand(gpu.memory, value, shape) for value in law.parameters], strict=True)
    return _sampler(law.name, law.dtype, law.precision, origin_type, types), operands


@functools.cache
def _sampler(name: str, dtype: DType, precision: DType, origin_type: str, types: tuple[str, ...]) -> Module:
    names = [f"operand{i}" for i in range(len(types))]
    declared = ", ".join(map(" ".join, zip(types, names, strict=True)))
    operands = {"OPERANDS": declared, "NAMES": ", ".join(names)}
    one_law = int(set(types) <= {"f64", "i64"})
    return module("sample", LAW=name, OUT=dtype, REAL=precision, ORIGIN=origin_type, ONE_LAW=one_law, **operands)


def find_invalid(gpu: Gpu, law: Law, shape: tuple[int, ...]) -> int | None:
    (kernels, operands), count = _specialized(gpu, law, shape), math.prod(shape)
    return gpu.first_bad(kernels, "find_invalid", count, 4, count, *operands)


def sample(gpu: Gpu, out: Array, law: Law, stream: Stream, origin: Origin) -> None:
    origin_type, start = placement(origin)
    kernels, operands = _specialized(gpu, law, out.shape, origin_type)
    blocks = gpu.blocks_for(ceil_div(out.size, 4))
    gpu.launch(kernels, "sample", blocks, out, out.size, start, *operands, *stream_arguments(stream))


def fill(gpu: Gpu, out: Array, value: np.ndarray) -> None:
    pattern = np.uint64(value.view(UNSIGNED[value.itemsize]))
    blocks = gpu.blocks_for(ceil_div(out.nbytes, 16))
    gpu.launch(module("fill", OUT=out.dtype, ORIGIN="u64"), "fill", blocks, out, out.size, pattern)


def bilinear(gpu: Gpu, out: Array, height: int, width: int, origin: Origin) -> None:
    origin_type, start = placement(origin)
    kernels, run = module("fill", OUT=out.dtype, ORIGIN=origin_type), 16 // out.itemsize
    runs, args = ceil_div(out.size, run), (out, out.size, start, height, width)
    if isinstance(origin, Shard):
        gpu.launch(kernels, "bilinear_shard", gpu.blocks_for(runs), *args)
    elif runs:
        least = math.lcm(height * width, WARP * run) // run
        period = min(runs, ceil_div(BLOCK * gpu.blocks_for(runs), least) * least)
        gpu.launch(kernels, "bilinear", gpu.blocks_for(period), *args, period * run)
