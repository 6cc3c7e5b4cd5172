"""Fused updates and quantization."""

import functools
from collections.abc import Iterator
from typing import Any

import torch

import gpukern as gk

from .. import jax_peers, peers
from ..machine import Cpu
from .row import FUSED, KEY, Row, power

# The format, its options, and the bytes that a value moves.
_TRAINING: dict[str, tuple[str, dict[str, Any], float]] = {
    "mxfp8 along axis 0": ("mxfp8", {"axis": 0}, 3 + 1 / 32),
    "nvfp4 tiles": ("nvfp4", {"block": (16, 16)}, 4.5),
    "nvfp4, rotated": ("nvfp4", {"hadamard": [1, -1] * 8}, 4.5 + 1 / 16),
    "fp8": ("fp8", {}, 3 + 1 / 32),
    "fp8 tiles": ("fp8", {"block": (128, 128)}, 3),
}


def _matrix_blocks(format: str, options: dict[str, Any], _: int, check: bool, x: Any) -> Any:
    return gk.rounding.quantize_blocks(x.reshape(-1, 1024), format, check=check, **options).codes


def quantization(machine: Cpu) -> Iterator[Row]:
    gpu, device, rounding = machine.name == "cuda", machine.device, gk.rounding
    n = 2**28 if gpu else 2**24
    fused = {"cuda": FUSED}

    def normals(dtype: Any, count: int, n: int) -> tuple[Any, ...]:
        return tuple(torch.randn(n, device=device, dtype=dtype) for _ in range(count))

    def blocks(format: str, stochastic: bool, _: int, check: bool, x: Any) -> Any:
        return rounding.quantize_blocks(x, format, stochastic=stochastic, rng=KEY, check=check).codes

    for dtype, size in (("float32", 4), ("bfloat16", 2)):
        yield Row(
            f"stochastic_add, {power(n)} {dtype}",
            n,
            functools.partial(normals, getattr(torch, dtype), 2),
            lambda _, check, x, update: rounding.stochastic_add(x, update, -0.01, rng=KEY, check=check),
            peers.stochastic_add(gpu, dtype),
            3 * size,
            fused,
        )
    yield Row(
        f"quantize to int8, {power(n)}",
        n,
        functools.partial(normals, torch.float32, 1),
        lambda _, check, x: rounding.quantize(x, 0.03, check=check),
        peers.pytorch(lambda x: (x / 0.03).round_().clamp_(-128, 127).to(torch.int8), gpu) | jax_peers.quantize(),
        5,
        fused,
    )
    yield Row(
        f"dequantize from int8, {power(n)}",
        n,
        lambda n: (torch.randint(127, (n,), dtype=torch.int8, device=device),),
        lambda _, check, codes: rounding.dequantize(codes, 0.03, check=check),
        peers.pytorch(lambda codes: codes * 0.03, gpu) | jax_peers.dequantize(),
        5,
    )
    for format, item_bytes in (("mxfp8", 3 + 1 / 32), ("mxfp4", 2.5 + 1 / 32), ("nvfp4", 4.5 + 1 / 16)):
        for stochastic in (False, True):
            yield Row(
                f"quantize_blocks to {format}{', stochastic' * stochastic}, {power(n)} bfloat16",
                n,
                functools.partial(normals, torch.bfloat16, 1),
                functools.partial(blocks, format, stochastic),
                {} if stochastic else peers.to_mxfp8(gpu) if format == "mxfp8" else peers.to_fp4(format),
                item_bytes,
                {"cuda": {"copy": 0.75}},
            )
    training_peers = {"mxfp8 along axis 0": peers.to_mxfp8_along_axis_0(gpu), "fp8": peers.to_fp8(gpu)}
    for name, (format, options, item_bytes) in _TRAINING.items():
        yield Row(
            f"quantize_blocks to {name}, {power(n)} bfloat16",
            n,
            functools.partial(normals, torch.bfloat16, 1),
            functools.partial(_matrix_blocks, format, options),
            training_peers.get(name, {}),
            item_bytes,
            {"cuda": {"copy": 0.75}},
        )
    yield Row(
        f"fake_quantize to mxfp8, {power(n)} bfloat16",
        n,
        functools.partial(normals, torch.bfloat16, 1),
        lambda _, check, x: rounding.fake_quantize(x, "mxfp8", check=check),
        peers.fake_mxfp8(gpu),
        4,
    )
    yield Row(
        f"dequantize_blocks from mxfp4, {power(n)}",
        n,
        lambda n: tuple(torch.randint(250, (n // k,), dtype=torch.uint8, device=device) for k in (2, 32)),
        lambda n, _, codes, scales: rounding.dequantize_blocks(
            rounding.Blocks(codes, scales, None, "mxfp4", (n,)), "bfloat16"
        ),
        {},
        2.5 + 1 / 32,
    )
