"""Launch plans for stochastic rounding and linear quantization."""

from typing import Any

from ..._core.dtypes import DType
from ..interface import Array, Codes, Operand, Origin, Stream
from .device import Device, ceil_div, operand, placement, plan, stream_arguments
from .sources import module


def _grid(device: Device, array: Array) -> int:
    return device.blocks_for(ceil_div(array.size, device.tuned["ROUNDING_RUN"]))


@plan
def stochastic_round(
    device: Device, out: Array, x: Array, target: DType, saturate: bool, stream: Stream, origin: Origin
) -> None:
    origin_type, start = placement(origin)
    kernels = module("rounding/rounding", IN=x.dtype, OUT=target, ORIGIN=origin_type)
    args = (out, x, x.size, start, int(saturate), *stream_arguments(stream))
    device.launch(kernels, "stochastic_round", _grid(device, x), *args)


@plan
def stochastic_add(
    device: Device, out: Array, x: Array, update: Operand, alpha: Operand, beta: Operand, stream: Stream, origin: Origin
) -> None:
    origin_type, start = placement(origin)
    update_type, update = operand(update, x.shape)
    alpha_type, alpha = operand(alpha, ())
    beta_type, beta = operand(beta, ())
    kernels = module(
        "rounding/stochastic_add", OUT=x.dtype, ORIGIN=origin_type, UPDATE=update_type, ALPHA=alpha_type, BETA=beta_type
    )
    args = (out, x, update, alpha, beta, x.size, start, *stream_arguments(stream))
    device.launch(kernels, "stochastic_add", _grid(device, x), *args)


def _linear_operands(device: Device, scale: Operand, zero: Operand, like: Array) -> tuple[dict[str, str], Any, Any]:
    scale_type, scale = operand(scale, like.shape)
    zero_type, zero = operand(zero, like.shape)
    return {"SCALE": scale_type, "ZERO": zero_type}, scale, zero


@plan
def quantize(
    device: Device,
    out: Array,
    x: Array,
    scale: Operand,
    zero: Operand,
    codes: Codes,
    stream: Stream | None,
    origin: Origin,
    fake: bool = False,
) -> None:
    origin_type, start = placement(origin)
    types, scale, zero = _linear_operands(device, scale, zero, x)
    flags = {"STOCHASTIC": int(stream is not None), "FAKE": int(fake)}
    kernels = module("rounding/quantize", IN=x.dtype, CODE=codes.dtype, ORIGIN=origin_type, **types, **flags)
    args = (out, x, scale, zero, x.size, start, codes.low, codes.high, *stream_arguments(stream))
    device.launch(kernels, "quantize", _grid(device, x), *args)


@plan
def dequantize(device: Device, out: Array, codes: Array, scale: Operand, zero: Operand, dtype: DType) -> None:
    types, scale, zero = _linear_operands(device, scale, zero, out)
    kernels = module("rounding/dequantize", IN=dtype, OUT=out.dtype, **types)
    device.launch(kernels, "dequantize", _grid(device, out), out, codes, scale, zero, out.size)


@plan
def unsaturated(device: Device, out: Array, x: Array, scale: Operand, zero: Operand, codes: Codes) -> None:
    types, scale, zero = _linear_operands(device, scale, zero, x)
    kernels = module("rounding/unsaturated", IN=x.dtype, CODE=codes.dtype, **types)
    device.launch(kernels, "unsaturated", _grid(device, x), out, x, scale, zero, x.size, codes.low, codes.high)


@plan
def straight_through(device: Device, out: Array, gradient: Array, mask: Array) -> None:
    kernels = module("rounding/straight_through", IN=out.dtype)
    device.launch(kernels, "straight_through", _grid(device, out), out, gradient, mask, out.size)
