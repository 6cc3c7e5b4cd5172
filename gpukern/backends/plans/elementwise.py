"""Launch plans for philox.cu, sample.cu and fill.cu."""

import functools
import math
from typing import Any

import numpy as np

from ..._core.dtypes import UNSIGNED
from .. import qr
from ..interface import Array, Law, Origin, Shard, Stream
from .device import Device, ceil_div, operand, placement, plan, stream_arguments
from .sources import Module, module
from .tuning import BILINEAR_LEAST_REPEATS, GAMMA_BLOCK_DRAWS


@plan
def elementwise(device: Device, file: str, out: Array, stream: Stream | None, origin: Origin, **operands: Any) -> None:
    """Launches the kernel named as its `file`: (OUT* out, i64 count, ORIGIN origin, operands..., STREAM_PARAMETERS).

    Each operand's type is the macro of its name in capitals.
    """
    origin_type, start = placement(origin)
    types, values = zip(*[operand(value, out.shape) for value in operands.values()], strict=True)
    kernels = module(file, OUT=out.dtype, ORIGIN=origin_type, **dict(zip(map(str.upper, operands), types, strict=True)))
    blocks = device.blocks_for(ceil_div(out.size, 4))
    device.launch(kernels, file.rpartition("/")[2], blocks, out, out.size, start, *values, *stream_arguments(stream))


@plan
def philox(device: Device, out: Array, counters: Array, keys: Array) -> None:
    counter_type, counter = operand(counters, out.shape)
    key_type, key = operand(keys, (*out.shape[:-1], 2))
    calls = out.size // 4
    kernels = module("random/philox", COUNTER=counter_type, KEY=key_type)
    device.launch(kernels, "philox4x32", device.blocks_for(calls), out, calls, counter, key)


def _specialized(law: Law, shape: tuple[int, ...], origin_type: str = "u64") -> tuple[Module, Any]:
    types, operands = zip(*[operand(value, shape) for value in law.parameters], strict=True)
    names = [f"operand{i}" for i in range(len(types))]
    kernels = module(
        "random/sample",
        LAW=law.name,
        OUT=law.dtype,
        REAL=law.precision,
        ORIGIN=origin_type,
        ONE_LAW=int(set(types) <= {"f64", "i64"}),
        OPERANDS=", ".join(map(" ".join, zip(types, names, strict=True))),
        NAMES=", ".join(names),
    )
    return kernels, operands


@plan
def find_invalid(device: Device, law: Law, shape: tuple[int, ...]) -> None:
    (kernels, operands), count = _specialized(law, shape), math.prod(shape)
    device.first_bad(kernels, "find_invalid", count, 4, count, *operands)


@plan
def sample(device: Device, out: Array, law: Law, stream: Stream, origin: Origin) -> None:
    origin_type, start = placement(origin)
    kernels, operands = _specialized(law, out.shape, origin_type)
    blocks = device.blocks_for(ceil_div(out.size, 4 * device.groups))
    if law.name in ("Gamma", "LogGamma", "TruncatedNormal"):
        blocks = max(blocks, ceil_div(out.size, GAMMA_BLOCK_DRAWS))
    device.launch(kernels, "sample", blocks, out, out.size, start, *operands, *stream_arguments(stream))


@plan
def fill(device: Device, out: Array, value: np.ndarray) -> None:
    pattern = int(value.view(UNSIGNED[value.itemsize]))
    blocks = device.blocks_for(ceil_div(out.nbytes, device.tuned["FILL_RUN_BYTES"]))
    device.launch(module("init/fill", OUT=out.dtype, ORIGIN="u64"), "fill", blocks, out, out.size, pattern)


@plan
def bilinear(device: Device, out: Array, height: int, width: int, origin: Origin) -> None:
    origin_type, start = placement(origin)
    kernels = module("init/fill", OUT=out.dtype, ORIGIN=origin_type)
    run = device.tuned["FILL_RUN_BYTES"] // out.itemsize
    period = math.lcm(height * width, run)
    repeats = not isinstance(origin, Shard) and out.size >= BILINEAR_LEAST_REPEATS * period > 0
    computed = period if repeats else out.size
    device.launch(kernels, "bilinear", device.blocks_for(ceil_div(computed, run)), out, computed, start, height, width)
    device.launch(kernels, "repeat", device.blocks_for(ceil_div(out.size - computed, run)), out, out.size, period)


@plan
def orthonormalize(
    device: Device, out: Array, noise: Array, whole: tuple[int, ...], gain: float, origin: Origin
) -> None:
    first = origin.first if isinstance(origin, Shard) else origin
    device.memory.on_arrays(functools.partial(qr.fill_shard, whole=whole, gain=gain), out, noise, first)
