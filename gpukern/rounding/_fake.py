"""Quantizing and dequantizing in one step, with a gradient."""

import dataclasses
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from .._core import arguments
from .._core.array_types import ArrayLike, DTypeLike
from .._core.derivatives import nothing
from .._core.dtypes import FLOATS, UINT8, DTypeSet
from .._core.operation import Args, Call, Input, Op, Spec
from .._core.shards import offset_or_zero, require_whole
from .._core.splits import Elementwise, Split
from .._interop import apply, spec_of, traceable
from ..backends.interface import Array, Computer, Origin, Stream
from ._block_formats import FORMATS, format_in, multiples, split_axes, static_options
from ._blocks import QUANTIZE_BLOCKS, quantize_blocks
from ._linear import CODES, QUANTIZE, linear_options, operands_of, quantize

_FLOAT = Input(FLOATS)


def _like_x(op: Op) -> Callable[[Args], list[Spec]]:
    """The `infer` of an operation that takes what `op` takes, and gives an array like x."""

    def infer(args: Args) -> list[Spec]:
        op.infer(args)
        return [Spec(args.x.shape, args.x.dtype)]

    return infer


def _run_unsaturated(backend: Computer, results: list[Array], args: Args, stream: None, origin: Origin) -> None:
    backend.unsaturated(results[0], args.x, *operands_of(args, args.x.ndim), CODES[args.format])


def _infer_unsaturated(args: Args) -> list[Spec]:
    return [Spec(QUANTIZE.infer(args)[0].shape, UINT8)]


UNSATURATED = Op(
    "fake_quantize_mask_for_gradient",
    QUANTIZE.inputs | {"x": _FLOAT},
    _infer_unsaturated,
    _run_unsaturated,
    QUANTIZE.split,
    check_numbers=QUANTIZE.check_numbers,
)


def _keep_mask(call: Call) -> dict[str, Any]:
    """One byte for each value. The gradient then depends on no array that the caller could change."""
    arrays = {name: call.arrays[name] for name in QUANTIZE.inputs}
    return {"mask": apply(UNSATURATED, arrays, call.static, check=False)[0]}


def _masked_gradient(call: Call, results: Sequence[Any], cotangents: Sequence[Any]) -> dict[str, Any]:
    return {"x": apply(STRAIGHT_THROUGH, {"x": cotangents[0], "mask": call.arrays["mask"]}, {})[0]}


STRAIGHT_THROUGH = Op(
    "fake_quantize_gradient",
    {"x": _FLOAT, "mask": Input(DTypeSet("uint8", UINT8))},
    lambda args: [Spec(args.x.shape, args.x.dtype)],
    lambda backend, results, args, stream, origin: backend.straight_through(results[0], args.x, args.mask),
    Elementwise("x", "mask"),
    gradient=_masked_gradient,
    keep=lambda call: {"mask": call.arrays["mask"]},
)


def _run_linear(backend: Computer, results: list[Array], args: Args, stream: Stream | None, origin: Origin) -> None:
    backend.quantize(results[0], args.x, *operands_of(args, args.x.ndim), CODES[args.format], stream, origin, fake=True)


FAKE_QUANTIZE = Op(
    "fake_quantize",
    QUANTIZE.inputs | {"x": _FLOAT},
    _like_x(QUANTIZE),
    _run_linear,
    QUANTIZE.split,
    QUANTIZE.check,
    QUANTIZE.check_numbers,
    gradient=_masked_gradient,
    keep=_keep_mask,
    constant_inputs=("scale", "zero_point"),
)


def _split_rotation(args: Args, results: Sequence[Spec]) -> Split:
    shape, format = args.x.shape, format_in(args)
    values = split_axes(shape, format)[0]
    return Split(shape, multiples(len(shape), format), {"x": values}, [values])


ROTATE_BACK = Op(
    "hadamard_gradient",
    {"x": _FLOAT},
    lambda args: [Spec(args.x.shape, args.x.dtype)],
    lambda backend, results, args, stream, origin: backend.rotate_back(results[0], args.x, format_in(args)),
    _split_rotation,
)


def _run_blocks(backend: Computer, results: list[Array], args: Args, stream: Stream | None, origin: Origin) -> None:
    backend.fake_quantize_blocks(results[0], args.x, format_in(args), args.global_scale, stream, origin)


def _split_blocks(args: Args, results: Sequence[Spec]) -> Split:
    split = QUANTIZE_BLOCKS.split(args, results)
    return dataclasses.replace(split, results=[split.arrays["x"]])


def _blocks_gradient(call: Call, results: Sequence[Any], cotangents: Sequence[Any]) -> dict[str, Any]:
    if call.static["signs"] is None:
        return {"x": cotangents[0]}
    return {"x": apply(ROTATE_BACK, {"x": cotangents[0]}, call.static)[0]}


FAKE_QUANTIZE_BLOCKS = Op(
    "fake_quantize_blocks",
    QUANTIZE_BLOCKS.inputs | {"x": _FLOAT},
    _like_x(QUANTIZE_BLOCKS),
    _run_blocks,
    _split_blocks,
    QUANTIZE_BLOCKS.check,
    QUANTIZE_BLOCKS.check_numbers,
    gradient=_blocks_gradient,
    keep=nothing,
    constant_inputs=("global_scale",),
)


def _options_of(function: Callable[..., Any], given: dict[str, Any]) -> dict[str, Any]:
    defaults = inspect.unwrap(function).__kwdefaults__
    if unknown := given.keys() - defaults.keys():
        raise TypeError(f"this format takes the options of {function.__name__}, which has no {unknown.pop()!r}")
    return defaults | given


@traceable
def fake_quantize(
    x: ArrayLike,
    format: DTypeLike,
    scale: ArrayLike | None = None,  # (), or (x.shape[axis],)
    **options: Any,
) -> Array:  # shaped as x
    """Quantizes x and dequantizes into its dtype, in one kernel and with the bits of the two calls.

    `format` is a block format, with the options of `quantize_blocks`; or a dtype of `quantize`, with its `scale` and
    options.

    In PyTorch and JAX the gradient passes straight through to x. With a dtype it is 0 where `quantize` saturates: where
    the nearest integer is beyond the codes, or x / `scale` beyond the largest float8. With `hadamard` the result stays
    rotated, and the gradient is rotated back. A scale is a constant, so a PyTorch parameter is refused for one.

    >>> gk.rounding.fake_quantize([0.3, -0.8, 9.0], "int4", 0.5).tolist()
    [0.5, -1.0, 3.5]
    >>> gk.rounding.fake_quantize([0.3, -0.8, 5.5], "mxfp4").tolist()
    [0.5, -1.0, 6.0]
    """
    if isinstance(format, str) and format in FORMATS:
        if scale is not None:
            raise TypeError(f"{format} finds its own scales, so scale must be None")
        op = FAKE_QUANTIZE_BLOCKS
        stream = "quantize_blocks"
        options = _options_of(quantize_blocks, options)
        shape = spec_of("x", x).shape
        arrays = {"x": x, "global_scale": options["global_scale"]}
        layout = (options[name] for name in ("axis", "block", "scale_rounding", "hadamard"))
        static = static_options(format, shape, *layout) | {"stochastic": bool(options["stochastic"])}
        if format == "nvfp4" and options["global_scale"] is None:
            require_whole("global_scale", options["offset"], options["full_shape"], shape)
    elif scale is None:
        formats = ", ".join(map(repr, FORMATS))
        raise ValueError(f"format must be one of {formats}, or come with a scale; got {arguments.describe(format)}")
    else:
        op, stream, options = FAKE_QUANTIZE, "quantize", _options_of(quantize, options)
        arrays = {"x": x, "scale": scale, "zero_point": options["zero_point"]}
        static = linear_options("format", format, options["axis"])
    options["offset"] = offset_or_zero(options["offset"])
    common = {name: options[name] for name in ("rng", "offset", "full_shape", "check")}
    named = (stream,) if arguments.flag("stochastic", options["stochastic"]) else None
    return apply(op, arrays, static, stream=named, differentiable=True, **common)[0]
