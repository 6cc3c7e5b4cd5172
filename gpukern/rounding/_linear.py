"""Quantization with a scale and a zero point."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._core import arguments
from .._core.arguments import Shape, Size
from .._core.array_types import ArrayLike, DTypeLike, IntegersLike
from .._core.data_checks import require_no_nan, require_within
from .._core.derivatives import inputs_only
from .._core.dtypes import (
    E4M3,
    E5M2,
    FLOAT8S,
    FLOAT32,
    FLOAT64,
    FLOATS,
    INT4,
    INT8,
    INTEGERS,
    UINT4,
    UINT8,
    DType,
    DTypeSet,
    bytes_of,
    native_order,
    wide,
)
from .._core.keys import Rng
from .._core.operation import ARRAY, Args, Call, Input, Op, Spec
from .._core.shards import Offset
from .._core.splits import Along, Elementwise, Split
from .._interop import apply, spec_of, traceable
from ..backends.interface import Array, Codes, Computer, Operand, Origin, Stream

_WHOLE = [dtype for dtype in INTEGERS if dtype.itemsize <= 2]
CODES = {
    **{dtype: Codes(dtype, np.iinfo(dtype).min, np.iinfo(dtype).max) for dtype in _WHOLE},
    INT4: Codes(INT8, -8, 7),
    UINT4: Codes(UINT8, 0, 15),
    E4M3: Codes(E4M3),
    E5M2: Codes(E5M2),
}
_FORMATS = DTypeSet("a 4-, 8- or 16-bit integer type, float8_e4m3fn or float8_e5m2", *CODES)
_STORED = DTypeSet("a 4-, 8- or 16-bit integer type, or a float8 type", *CODES)
_SCALES = {real: (float(np.finfo(real).smallest_subnormal), float(np.finfo(real).max)) for real in (FLOAT32, FLOAT64)}
_ZERO_POINTS = DTypeSet("an integer type, or a float8 type", *INTEGERS, INT4, UINT4, E4M3, E5M2)
_PARAMETERS = {"scale": Input(number=float), "zero_point": Input(_ZERO_POINTS, number=int)}


def _require_parameters(args: Args, shape: Shape) -> None:
    axis = None if args.axis is None else arguments.axis_of("axis", args.axis, shape)
    codes = CODES[args.format]
    for name in _PARAMETERS:
        given = getattr(getattr(args, name), "shape", ())
        if given == () or (given == (1,) and axis is None):
            continue
        if axis is None:
            raise ValueError(f"{name} must be a scalar, or axis must be given; got shape {given}")
        if given != (shape[axis],):
            raise ValueError(
                f"{name} must be a scalar or have the {shape[axis]} values of axis {axis}, got shape {given}"
            )
    zero = args.zero_point
    if isinstance(zero, Spec) and zero.dtype in FLOAT8S and zero.dtype != codes.dtype:
        raise TypeError(f"a zero_point of dtype {zero.dtype} needs codes of that dtype, got {args.format}")


def _real(args: Args) -> DType:
    """The type in which the scale is applied."""
    return wide(args.x.dtype if hasattr(args, "x") else args.dtype)


def _check_numbers(args: Args, inputs: dict[str, Any]) -> None:
    real, codes, scale = _real(args), CODES[args.format], inputs["scale"]
    if type(scale) is float and not _SCALES[real][0] <= scale <= _SCALES[real][1]:
        raise ValueError(f"scale must be positive and finite in {real}, got {scale}")
    if type(inputs["zero_point"]) is int:
        arguments.integer("zero_point", inputs["zero_point"], codes.low, codes.high)


def _check_arrays(backend: Computer, args: Args) -> None:
    real, codes, zero = _real(args), CODES[args.format], args.zero_point
    if hasattr(args.scale, "shape"):
        require_within(backend, "scale", args.scale, *_SCALES[real], f"be positive and finite in {real}")
    if _is_float8(zero):
        require_within(backend, "a float8 zero_point", zero, 0, 0, "be 0")
    elif hasattr(zero, "shape"):
        require_within(backend, "zero_point", zero, codes.low, codes.high, f"be in [{codes.low}, {codes.high}]")


def _is_float8(parameter: Operand) -> bool:
    return hasattr(parameter, "dtype") and parameter.dtype in FLOAT8S


def _along_axis(parameter: Operand, axis: int | None, ndim: int) -> Operand:
    """The scale or the zero point, shaped to broadcast."""
    if _is_float8(parameter):
        return 0
    if not hasattr(parameter, "shape"):
        return parameter
    if parameter.size == 1:
        return parameter.reshape(())
    return parameter.reshape(parameter.size, *[1] * (0 if axis is None else ndim - axis % ndim - 1))


def operands_of(args: Args, ndim: int) -> tuple[Operand, Operand]:
    return _along_axis(args.scale, args.axis, ndim), _along_axis(args.zero_point, args.axis, ndim)


def _split(args: Args, results: Sequence[Spec]) -> Split:
    split = Elementwise("x" if hasattr(args, "x") else "codes")(args, results)
    for name in _PARAMETERS:
        if args.axis is not None and len(getattr(getattr(args, name), "shape", ())) > 0:
            split = dataclasses.replace(split, arrays=split.arrays | {name: (Along(args.axis % len(split.shape)),)})
    return split


def _optional_axis(axis: Any) -> int | None:
    return None if axis is None else arguments.integer("axis", axis, -(2**63))


def linear_options(name: str, dtype: Any, axis: Any) -> dict[str, Any]:
    return {"format": arguments.dtype_in(name, dtype, _FORMATS), "axis": _optional_axis(axis)}


def _infer_quantize(args: Args) -> list[Spec]:
    _require_parameters(args, args.x.shape)
    return [Spec(args.x.shape, CODES[args.format].dtype)]


def _check_quantize(backend: Computer, args: Args) -> None:
    _check_arrays(backend, args)
    if args.format not in FLOAT8S and args.x.dtype in FLOATS:
        require_no_nan(backend, "x", args.x, "quantized to integers")


def _run_quantize(backend: Computer, results: list[Array], args: Args, stream: Stream | None, origin: Origin) -> None:
    backend.quantize(results[0], args.x, *operands_of(args, args.x.ndim), CODES[args.format], stream, origin)


QUANTIZE = Op(
    "quantize", {"x": ARRAY} | _PARAMETERS, _infer_quantize, _run_quantize, _split, _check_quantize, _check_numbers
)


@traceable
def quantize(
    x: ArrayLike,
    scale: ArrayLike,  # (), or (x.shape[axis],)
    dtype: DTypeLike = "int8",
    *,
    zero_point: IntegersLike = 0,  # as scale
    axis: int | None = None,
    stochastic: bool = False,
    rng: Rng = None,
    offset: Offset = 0,
    full_shape: Size | None = None,
    check: bool = True,
) -> Array:  # shaped as x
    """ONNX's QuantizeLinear: divide by `scale`, round with ties to even, add `zero_point` and saturate.

    `dtype` is a 4-, 8- or 16-bit integer (4 bits are held in 8), or a float8 type, whose zero point is 0.
    `scale` and `zero_point` are scalars, or have one value for each index of `axis`. The division is in
    float32, unless x is float64 or integer. `stochastic` rounds as `stochastic_round` does. NaN to an
    integer is an error (code 0 with `check=False`).

    >>> gk.rounding.quantize([0.25, 0.75, -1.0, 99.0], 0.5, "uint8", zero_point=100).tolist()
    [100, 102, 98, 255]
    """
    arrays = {"x": x, "scale": scale, "zero_point": zero_point}
    static = linear_options("dtype", dtype, axis)
    stream = ("quantize",) if arguments.flag("stochastic", stochastic) else None
    return apply(QUANTIZE, arrays, static, stream=stream, rng=rng, offset=offset, full_shape=full_shape, check=check)[0]


def _infer_dequantize(args: Args) -> list[Spec]:
    _require_parameters(args, args.codes.shape)
    return [Spec(args.codes.shape, args.dtype)]


def _run_dequantize(backend: Computer, results: list[Array], args: Args, stream: None, origin: Origin) -> None:
    backend.dequantize(results[0], bytes_of(args.codes), *operands_of(args, args.codes.ndim), CODES[args.format].dtype)


def _dequantize_gradient(call: Call, results: Sequence[Any], cotangents: Sequence[Any]) -> dict[str, Any]:
    """The scale's, by which a model with frozen codes is tuned."""
    if "scale" not in call.wanted:
        return {}
    scale = call.arrays["scale"]
    static = call.static | {"dtype": wide(call.static["dtype"])}
    # These are of the scale's library, which the codes need not be.
    ones = (scale == scale) * 1.0
    products = cotangents[0] * apply(DEQUANTIZE, call.arrays | {"scale": ones}, static, check=False)[0]
    if scale.shape in ((), (1,)):
        return {"scale": products.sum().reshape(scale.shape)}
    others = tuple(axis for axis in range(products.ndim) if axis != static["axis"] % products.ndim)
    return {"scale": products.sum(others) if others else products}


DEQUANTIZE = Op(
    "dequantize",
    {"codes": Input(_STORED)} | _PARAMETERS,
    _infer_dequantize,
    _run_dequantize,
    _split,
    _check_arrays,
    _check_numbers,
    gradient=_dequantize_gradient,
    keep=inputs_only,
)


@traceable
def dequantize(
    codes: ArrayLike,
    scale: ArrayLike,  # (), or (codes.shape[axis],)
    *,
    zero_point: IntegersLike = 0,  # as scale
    axis: int | None = None,
    format: DTypeLike | None = None,
    dtype: DTypeLike = "float32",
    check: bool = True,
) -> Array:  # shaped as codes
    """ONNX's DequantizeLinear: (code - `zero_point`) x `scale`, in float32 unless `dtype` is float64.

    `format` names the float8 type of codes that are held in uint8. Codes and zero points may also
    be of ml_dtypes' int4 and uint4, and a zero point may be a float8 0. The result has a gradient in `scale`.

    >>> codes = gk.rounding.quantize([1.0, -300.0], 0.5, "float8_e4m3fn")
    >>> gk.rounding.dequantize(codes, 0.5, format="float8_e4m3fn").tolist()
    [1.0, -224.0]
    """
    held = native_order(spec_of("codes", codes).dtype)
    if held not in _STORED:
        raise TypeError(f"codes must be of {_STORED.description}, got {held}")
    kind = arguments.dtype_in("format", held if format is None else format, _FORMATS)
    if CODES[kind].dtype != CODES[held].dtype and not (kind in FLOAT8S and held == UINT8):
        raise TypeError(f"codes of dtype {held} cannot be of format {format}")
    static = {"format": kind, "axis": _optional_axis(axis), "dtype": arguments.dtype_in("dtype", dtype, FLOATS)}
    arrays = {"codes": codes, "scale": scale, "zero_point": zero_point}
    return apply(DEQUANTIZE, arrays, static, check=check, differentiable=True)[0]
