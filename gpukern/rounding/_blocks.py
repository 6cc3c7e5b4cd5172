"""Formats in which a block of values shares a scale."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from .._core import arguments
from .._core.arguments import Shape, Size
from .._core.array_types import ArrayLike, DTypeLike, IntegersLike, Scalar
from .._core.data_checks import require_within
from .._core.dtypes import (
    FLOAT8S,
    FLOAT32,
    FLOATS,
    LARGEST_FLOAT32,
    LEAST_FLOAT32,
    UINT8,
    DType,
    DTypeSet,
    bytes_of,
    stored,
)
from .._core.keys import Rng
from .._core.operation import ARRAY, Args, Input, Op, Spec
from .._core.records import record
from .._core.shapes import require_scalar
from .._core.shards import Offset, offset_or_zero, require_whole
from .._core.splits import Reduce, Split, uncut
from .._interop import apply, spec_of, traceable
from ..backends.blocking import swizzled_lines
from ..backends.interface import Array, Computer, Origin, Stream
from ._block_formats import (
    FORMATS,
    code_dtype,
    format_in,
    multiples,
    padded_origin,
    split_axes,
    static_options,
    stored_shapes,
)

_BYTES = Input(DTypeSet("uint8 or the format's float8 type", UINT8, *FLOAT8S))
_SCALES = Input(DTypeSet("uint8, the format's float8 type, or float32 for fp8", UINT8, *FLOAT8S, FLOAT32))
_GLOBAL_SCALE = Input(number=float, optional=True)
_GLOBAL_RULE = "be a positive, finite and normal float32"


@record("format", "shape", "axis", "block")
@dataclasses.dataclass(frozen=True, eq=False)
class Blocks:
    """An array of `shape` in a block format.

    It is stored with `axis` moved last, as matrix units want it, and padded there with zeros to whole blocks. `codes`
    has a byte for each value, or for each pair with the even one in the low nibble. `scales` has a byte for each block
    in row order, or a float32 for fp8. Float8 bytes have their dtype, which for CuPy makes each a `Float8Array`.
    `global_scale` is a float32 for nvfp4, and otherwise None. `block` is None unless the blocks are tiles.
    """

    codes: Array
    scales: Array
    global_scale: Array | None
    format: str
    shape: Shape
    axis: int = -1
    block: tuple[int, int] | None = None

    @traceable
    def swizzled_scales(self) -> Array:
        """The scales in the padded, flat layout of Blackwell's matrix units, with a row for each row of `codes`. Of C
        columns, (r, c) goes to ((r // 128) ceil(C / 4) + c // 4) 512 + (r % 32) 16 + (r % 128 // 32) 4 + c % 4."""
        if self.format == "fp8":
            raise ValueError("fp8's float32 scales have no swizzled layout")
        return apply(SWIZZLE_SCALES, {"scales": self.scales}, _static_of(self))[0]


def _static_of(blocks: Blocks) -> dict[str, Any]:
    if not (shape := arguments.shape_of("shape", blocks.shape)):
        raise ValueError("blocks.shape must have at least one axis")
    return static_options(blocks.format, shape, blocks.axis, blocks.block) | {"shape": shape}


def _require_global_scale(value: Any, format: str) -> None:
    if value is not None and format != "nvfp4":
        raise ValueError(f"only nvfp4 has a global_scale, got one for {format}")
    require_scalar("global_scale", value)


def _check_number(args: Args, inputs: dict[str, Any]) -> None:
    value = inputs["global_scale"]
    if type(value) is float and not LEAST_FLOAT32 <= value <= LARGEST_FLOAT32:
        raise ValueError(f"global_scale must {_GLOBAL_RULE}, got {value}")


def _check_global_scale(backend: Computer, args: Args) -> None:
    if hasattr(args.global_scale, "shape"):
        require_within(backend, "global_scale", args.global_scale, LEAST_FLOAT32, LARGEST_FLOAT32, _GLOBAL_RULE)


def _infer_quantize(args: Args) -> list[Spec]:
    format = format_in(args)
    codes, scales = stored_shapes("x", args.x.shape, format)
    _require_global_scale(args.global_scale, args.format)
    used = [Spec((), FLOAT32, scalar=True)] if args.format == "nvfp4" else []
    return [Spec(codes, code_dtype(format)), Spec(scales, format.scale), *used]


def _run_quantize(backend: Computer, results: list[Array], args: Args, stream: Stream | None, origin: Origin) -> None:
    used = backend.quantize_blocks(*results[:2], args.x, format_in(args), args.global_scale, stream, origin)
    if used is not None:
        results[2] = used


def _split_quantize(args: Args, results: Sequence[Spec]) -> Split:
    shape, format = args.x.shape, format_in(args)
    values, codes, scales = split_axes(shape, format)
    needs_whole = args.format == "nvfp4" and args.global_scale is None
    return Split(
        shape,
        multiples(len(shape), format),
        {"x": values},
        [codes, scales, ()][: len(results)],
        functools.partial(padded_origin, format=format, stochastic=args.stochastic),
        totals=(GLOBAL_SCALE, ("global_scale",)) if needs_whole else None,
    )


def _run_global_scale(backend: Computer, results: list[Array], args: Args, stream: None, origin: Origin) -> None:
    """An array that holds only the peak has the same global scale."""
    peak = backend.finite_peak(args.x, format_in(args)).reshape(1)
    format = FORMATS["nvfp4"]
    codes, scales = (backend.memory.empty(shape, UINT8) for shape in stored_shapes("x", (1,), format))
    results[0] = backend.quantize_blocks(codes, scales, peak, format, None, None, 0)


def _split_global_scale(args: Args, results: Sequence[Spec]) -> Split:
    split = Reduce("x", merge=_largest_scale)(args, results)
    if args.signs is None:
        return split
    # A rotation mixes the values of a block, so no cut may fall within one.
    return dataclasses.replace(split, multiples=multiples(len(split.shape), format_in(args)))


def _largest_scale(scales: Any) -> list[Any]:
    """The scale grows with the largest magnitude, so the whole's is the largest of the pieces'."""
    return [scales.max()]


QUANTIZE_BLOCKS = Op(
    "quantize_blocks",
    {"x": ARRAY, "global_scale": _GLOBAL_SCALE},
    _infer_quantize,
    _run_quantize,
    _split_quantize,
    _check_global_scale,
    _check_number,
    constant_results=(1, 2),
)
GLOBAL_SCALE = Op(
    "nvfp4_global_scale",
    {"x": ARRAY},
    lambda args: [Spec((), FLOAT32, scalar=True)],
    _run_global_scale,
    _split_global_scale,
    constant_results=(0,),
)


@traceable
def quantize_blocks(
    x: ArrayLike,
    format: str,
    *,
    scale_rounding: str | None = None,
    axis: int = -1,
    block: tuple[int, int] | None = None,
    hadamard: IntegersLike | None = None,  # (16,)
    global_scale: Scalar | None = None,
    stochastic: bool = False,
    rng: Rng = None,
    offset: Offset | None = None,
    full_shape: Size | None = None,
    check: bool = True,
) -> Blocks:
    """Quantizes blocks along `axis`, with no transposed copy. A block with NaN or inf gets a NaN scale and codes of 0.

    - `"mxfp8"` (E4M3) and `"mxfp4"` (E2M1): 32 values share a power of two, whose exponent `scale_rounding` chooses.
      `"floor"` is OCP's floor(log2 amax) - emax, which clips the largest values of some blocks. `"rceil"` is
      ceil(log2(amax / largest)), the least that clips nothing. `"ceil"` is ceil(log2 amax) - emax. `"even"` is
      `"floor"` after rounding amax to the elements' precision. None is `"floor"`, or with `stochastic` `"rceil"`.
    - `"nvfp4"`: 16 E2M1 values share the E4M3 scale (amax / 6) / g. The float32 `global_scale` g is by default
      the largest finite magnitude / (448 x 6), and at least 2**-126. With an `offset`, give the whole's.
    - `"fp8"`: 128 E4M3 values share the float32 scale amax / 448, which is at least 2**-126.

    `block=(16, 16)` for nvfp4, or `(128, 128)` for fp8, makes the blocks tiles over `axis` and the last other axis. To
    nearest, a matrix and its transpose then dequantize alike. `hadamard` is a list of 16 signs s: each 16 values along
    `axis` are first multiplied, as a row, by diag(s) H16 / 4 with Sylvester's H16, and amax is taken after that.
    Dequantizing leaves them rotated. The rotations cancel in a product of two arrays over that axis.

    An nvfp4 scale clips in two ways. It saturates at 448 if the given g is too small. And to nearest it may
    round down: by up to 1/17, by more where it is below 2**-6, and to 0 from 2**-10. With `stochastic` it
    rounds up, so that only the first remains and the result is unbiased.

    >>> blocks = gk.rounding.quantize_blocks([0.5, -6.0], "mxfp4")
    >>> hex(int(blocks.codes[0])), gk.rounding.dequantize_blocks(blocks).tolist()
    ('0xf1', [0.5, -6.0])
    """
    shape, stochastic = spec_of("x", x).shape, arguments.flag("stochastic", stochastic)
    static = static_options(format, shape, axis, block, scale_rounding, hadamard) | {"stochastic": stochastic}
    stream = ("quantize_blocks",) if stochastic else None
    if format == "nvfp4" and global_scale is None:
        require_whole("global_scale", offset, full_shape, shape)
    arrays, offset = {"x": x, "global_scale": global_scale}, offset_or_zero(offset)
    codes, scales, *used = apply(
        QUANTIZE_BLOCKS, arrays, static, stream=stream, rng=rng, offset=offset, full_shape=full_shape, check=check
    )
    tile = None if static["rows"] == 1 else (static["rows"], FORMATS[format].size)
    return Blocks(codes, scales, used[0] if used else None, format, shape, static["along"], tile)


def _require_stored(name: str, given: Spec, shape: Shape, dtype: DType) -> None:
    if given.dtype not in (stored(dtype), dtype):
        wanted = "float32" if dtype == FLOAT32 else _BYTES.dtypes.description
        raise TypeError(f"{name} must be of {wanted}, got {given.dtype}")
    if given.shape != shape:
        raise ValueError(f"{name} must have shape {shape} to fit blocks.shape, got {given.shape}")


def _infer_dequantize(args: Args) -> list[Spec]:
    shape = args.piece or args.shape
    format = format_in(args)
    codes, scales = stored_shapes("blocks.shape", shape, format)
    _require_stored("codes", args.codes, codes, code_dtype(format))
    _require_stored("scales", args.scales, scales, format.scale)
    if args.format == "nvfp4" and args.global_scale is None:
        raise TypeError("global_scale must be an array, a list or a number, got None")
    _require_global_scale(args.global_scale, args.format)
    return [Spec(shape, args.dtype)]


def _run_dequantize(backend: Computer, results: list[Array], args: Args, stream: None, origin: Origin) -> None:
    global_scale = 1.0 if args.global_scale is None else args.global_scale
    backend.dequantize_blocks(results[0], bytes_of(args.codes), bytes_of(args.scales), format_in(args), global_scale)


def _split_dequantize(args: Args, results: Sequence[Spec]) -> Split:
    shape, format = results[0].shape, format_in(args)
    values, codes, scales = split_axes(shape, format)
    return Split(shape, multiples(len(shape), format), {"scales": scales, "codes": codes}, [values])


DEQUANTIZE_BLOCKS = Op(
    "dequantize_blocks",
    {"codes": _BYTES, "scales": _SCALES, "global_scale": _GLOBAL_SCALE},
    _infer_dequantize,
    _run_dequantize,
    _split_dequantize,
    _check_global_scale,
    _check_number,
)


@traceable
def dequantize_blocks(blocks: Blocks, dtype: DTypeLike = "float32", *, check: bool = True) -> Array:  # blocks.shape
    """The values of `blocks`, without the padding, saturated to `dtype`. A block with a NaN scale is NaN.

    >>> x = np.append(np.zeros(16), np.full(3, 0.01))
    >>> gk.rounding.dequantize_blocks(gk.rounding.quantize_blocks(x, "nvfp4"), "float64")[15:].round(6).tolist()
    [0.0, 0.01, 0.01, 0.01]
    """
    if not isinstance(blocks, Blocks):
        raise TypeError(f"blocks must come from quantize_blocks, got {arguments.describe(blocks)}")
    static = _static_of(blocks) | {"dtype": arguments.dtype_in("dtype", dtype, FLOATS)}
    arrays = {"codes": blocks.codes, "scales": blocks.scales, "global_scale": blocks.global_scale}
    return apply(DEQUANTIZE_BLOCKS, arrays, static, check=check)[0]


def _infer_swizzle(args: Args) -> list[Spec]:
    format = format_in(args)
    _require_stored("scales", args.scales, stored_shapes("blocks.shape", args.shape, format)[1], format.scale)
    lines, _, across = swizzled_lines(args.shape, format)
    return [Spec(((lines + 127) // 128 * ((across + 3) // 4) * 512,), args.scales.dtype)]


def _run_swizzle(backend: Computer, results: list[Array], args: Args, stream: None, origin: Origin) -> None:
    backend.swizzle_scales(results[0], bytes_of(args.scales), format_in(args), args.shape)


SWIZZLE_SCALES = Op("swizzle_scales", {"scales": _BYTES}, _infer_swizzle, _run_swizzle, uncut, constant_results=(0,))
