"""The operation behind an element-wise law, and the checks of its parameters."""

import math
import operator
from typing import Any, NoReturn

import numpy as np

from .._core import arguments
from .._core.arguments import Shape, Size
from .._core.data_checks import BadData, element
from .._core.dtypes import (
    FLOAT16,
    FLOAT32,
    FLOAT64,
    FLOATS,
    LARGEST_FLOAT32,
    LEAST_FLOAT32,
    WITHIN_INT64,
    DType,
    DTypeSet,
    native_order,
    wide,
)
from .._core.operation import OPERAND, Args, Input, Op, Spec
from .._core.shapes import result_shape, shape_or_scalar
from .._core.splits import Elementwise
from .._interop import is_array, is_chunked, spec_of
from ..backends import HOST, owner_of
from ..backends.interface import Array, Computer, Law, LawName, Operand, Origin, Stream
from ..backends.numpy.float32_fit import EXTENTS

_INTEGERS = "low must be below high, and the integers between must fit {dtype}"
_GAMMA = "shape and scale must be finite and not negative"
_RULES: dict[LawName, str] = {
    "Integers": _INTEGERS,
    "ClosedIntegers": _INTEGERS,
    "Uniform": "[low, high) must hold a {dtype} value, and its ends and width must be finite there",
    "Normal": "loc must be finite, and scale finite and not negative",
    "TruncatedNormal": (
        "lower must be below upper, loc finite, scale finite and positive, and the bounds must hold a {dtype} value"
    ),
    "Gamma": _GAMMA,
    "LogGamma": _GAMMA,
    "Beta": "a and b must be finite and positive",
}
TOO_NARROW = "the draws must lie within the range of float32, the default dtype, and spread over 64 of its last places"
WIDEN = ': pass dtype="float64", or dtype="float32" to have them rounded'
# A location within this many spreads of 0 leaves them well over 64 last places of float32.
_PLAIN_SPREADS = 2.0**15
# Well inside the normal range of each dtype, and of the precision that it is worked in.
_PLAIN_RANGES = {dtype: (1e4, 1e-4) if dtype == FLOAT16 else (1e30, 1e-30) for dtype in FLOATS}
_FLOAT32_BY_DEFAULT = {"sized_by": "size", "dtype": None, "result": FLOAT32, "precision": FLOAT32, "by_default": True}
_CHOSEN_BY_OUT = {
    dtype: {"sized_by": "out of shape", "dtype": None, "result": dtype, "precision": wide(dtype)} for dtype in FLOATS
}
_NUMBERS = frozenset((int, float))
_INTEGER_LIMITS = {dtype: (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)) for dtype in WITHIN_INT64}


def sampler(name: str, *parameters: str, kind: Input = OPERAND, **more: Any) -> Op:
    """The operation of a law with these `parameters`. `law_options` gives its static options."""

    def law_of(args: Args) -> Law:
        return Law(args.law, tuple([getattr(args, name) for name in parameters]), args.result, args.precision)

    def infer(args: Args) -> list[Spec]:
        return [Spec(law_shape(args, parameters), args.result)]

    def check(backend: Computer, args: Args) -> None:
        law = law_of(args)
        require_unread_fit(backend, args)
        if shapes := [operand.shape for operand in law.parameters if hasattr(operand, "shape")]:
            _require_valid(backend, law, parameters, np.broadcast_shapes(*shapes), getattr(args, "by_default", False))

    pick = operator.itemgetter(*parameters)

    def check_numbers(args: Args, inputs: dict[str, Any]) -> None:
        if not (args.check and _NUMBERS.issuperset(map(type, numbers := pick(inputs)))):
            return
        if not _is_plainly_valid(args.law, numbers, args.result, args.precision):
            law = Law(args.law, numbers, args.result, args.precision)
            _require_valid(HOST, law, parameters, (), getattr(args, "by_default", False))

    def run(backend: Computer, results: list[Array], args: Args, stream: Stream, origin: Origin) -> None:
        backend.sample(results[0], law_of(args), stream, origin)

    return Op(name, dict.fromkeys(parameters, kind), infer, run, Elementwise(*parameters), check, check_numbers, **more)


def require_unread_fit(backend: Computer, args: Args) -> None:
    """For the parameters that `float_dtypes` left unread on their device."""
    for name in getattr(args, "unread", "").split():
        value = getattr(args, name)
        if (position := backend.find_unfit("Number", (value,), value.shape)) is not None:
            got = f"{name} is {element(value, position)}, beyond the normal range of float32"
            raise ValueError(f'{got}, in which the draws are worked: pass dtype="float64", or float({name})')


def law_shape(args: Args, parameters: tuple[str, ...]) -> Shape:
    shapes = {name: shape_or_scalar(getattr(args, name)) for name in parameters}
    return result_shape(shapes, args.size if args.piece is None else args.piece, args.sized_by)


def size_options(size: Size | None, out: Array | None) -> dict[str, Any]:
    """The static options that `law_shape` reads."""
    if size is not None:
        return {"size": arguments.shape_of("size", size), "sized_by": "size"}
    shape = spec_of("out", out).shape if out is not None and is_array(out) else None
    return {"size": shape, "sized_by": "out of shape"}


def law_options(law: LawName, size: Size | None, out: Array | None, dtypes: dict[str, Any]) -> dict[str, Any]:
    """Adds to `dtypes`, which has that of the `result` and the working `precision`."""
    dtypes["law"] = law
    if size is None:
        return dtypes | size_options(size, out)
    dtypes["size"], dtypes["sized_by"] = arguments.shape_of("size", size), "size"
    return dtypes


def float_dtypes(dtype: Any, out: Array | None, parameters: dict[str, Any]) -> dict[str, Any]:
    """The `dtypes` of `law_options`, for a law of floats.

    A number counts as float32, unless it lies beyond its normal range. So does a NumPy, CuPy or Dask array with no
    axes, since `x.max()` is a number in one and an array in the other. On a device it stays `unread`, and its range is
    checked there. A list is worked in float64 whatever it holds, or a shard of it could get other bits than the whole.
    The result is float32 `by_default` if nothing that the caller gave has chosen that. The last place of a
    draw is that of its `loc`, so only a `loc` of 0 leaves the choice to the other arrays.
    """
    widest, has_list, has_extreme, unread = 0, False, False, ""
    for name, value in parameters.items():
        if type(value) is not float:
            if isinstance(value, np.ndarray) and not value.ndim and arguments.is_number(value[()]):
                value = value[()]
            if is_array(value):
                own = spec_of(name, value)
                if own.shape or not (owner_of(value) or is_chunked(value)):
                    widest = max(widest, own.dtype.itemsize if native_order(own.dtype) in FLOATS else 0)
                elif own.dtype in FLOATS:
                    unread += f"{name} "
                continue
            if not arguments.is_number(value):
                has_list = True
                continue
            value = arguments.number(name, value)
        if value and not LEAST_FLOAT32 <= abs(value) <= LARGEST_FLOAT32:
            has_extreme |= math.isfinite(value)
    by_default = False
    if dtype is not None:
        result = dtype = arguments.dtype_in("dtype", dtype, FLOATS)
    elif out is not None and is_array(out):
        result = dtype_of("out", out, FLOATS)
    elif widest == 8:
        result = FLOAT64
    else:
        result = FLOAT32
        by_default = has_extreme or not widest or _is_an_unrounded_shift(parameters.get("loc", 0))
    precision = FLOAT64 if widest == 8 or has_list or has_extreme or result.itemsize == 8 else FLOAT32
    dtypes = {"dtype": dtype, "result": result, "precision": precision, "by_default": by_default}
    if unread and precision == FLOAT32:
        dtypes["unread"] = unread
    return dtypes


def _is_an_unrounded_shift(loc: Any) -> bool:
    if is_array(loc) and ((own := spec_of("loc", loc)).shape or not (owner_of(loc) or is_chunked(loc))):
        return native_order(own.dtype) not in FLOATS
    return not (arguments.is_number(loc) and loc == 0)


def float_options(
    law: LawName, size: Size | None, dtype: Any, out: Array | None, parameters: dict[str, Any]
) -> dict[str, Any]:
    """`law_options` with `float_dtypes`. Small calls are mostly of ordinary floats, and those get them sooner."""
    is_ordinary = dtype is None
    for value in parameters.values():
        if type(value) is not float or (value and not LEAST_FLOAT32 <= abs(value) <= LARGEST_FLOAT32):
            is_ordinary = False
    if is_ordinary and out is None and size is not None:
        return {"law": law, "size": arguments.shape_of("size", size), **_FLOAT32_BY_DEFAULT}
    if is_ordinary and size is None and is_array(out):
        shape, result, _ = spec_of("out", out)
        if result in _CHOSEN_BY_OUT:
            return {"law": law, "size": shape, **_CHOSEN_BY_OUT[result]}
    return law_options(law, size, out, float_dtypes(dtype, out, parameters))


def dtype_of(name: str, array: Array, allowed: DTypeSet) -> DType:
    given = spec_of(name, array).dtype
    if native_order(given) not in allowed:
        raise TypeError(f"{name} must be of {allowed.description}, got {given}")
    return native_order(given)


def accepts_numbers(law: Law) -> bool:
    """Whether a law with no array is valid. The reference is slow to ask, and is asked only near the limits."""
    return _is_plainly_valid(*law) or HOST.find_invalid(law, ()) is None


def _is_plainly_valid(name: LawName, numbers: tuple[Any, ...], dtype: DType, precision: DType) -> bool:
    """If so, a law of floats also fits float32."""
    first, second = numbers[0], numbers[1]
    if name in ("Integers", "ClosedIntegers"):
        lowest, highest = _INTEGER_LIMITS.get(dtype, (0, 0))
        return lowest <= first < second <= highest
    largest, least = _PLAIN_RANGES[dtype]
    if name == "Normal":
        return least <= second <= largest and abs(first) <= min(largest, second * _PLAIN_SPREADS)
    if name in ("Gamma", "LogGamma", "Beta"):
        # The spread of a beta draw near 1 is the first to be lost.
        most = min(largest, _PLAIN_SPREADS)
        return least <= first <= most and least <= second <= most
    if name == "TruncatedNormal":
        loc, scale = numbers[2:]
        if not (least <= scale <= largest and abs(loc) <= scale * 64 and -largest <= first <= 16 and second >= -16):
            return False
        if not (second - first >= 1 / 16 and abs(loc) + 32 * scale <= largest):
            return False
        first, second = loc + first * scale, min(loc + second * scale, largest)
    # An interval holds a value of any float dtype if it is wide beside its ends.
    return -largest <= first and second <= largest and second - first >= least + (abs(first) + abs(second)) / 32


def _require_valid(backend: Computer, law: Law, names: tuple[str, ...], shape: Shape, by_default: bool) -> None:
    position = backend.find_invalid(law, shape)
    if position is not None:
        in_float64 = law._replace(dtype=FLOAT64, precision=FLOAT64)
        if not by_default or backend.find_invalid(in_float64, shape) == position:
            _refuse(_RULES[law.name].format(dtype=law.dtype), law, names, position, shape)
    elif by_default and law.name in EXTENTS:
        position = backend.find_unfit(law.name, law.parameters, shape)
    if position is not None:
        _refuse(TOO_NARROW, law, names, position, shape, WIDEN)


def _refuse(rule: str, law: Law, names: tuple[str, ...], position: int, shape: Shape, advice: str = "") -> NoReturn:
    values = dict(zip(names, (_element(own, position, shape) for own in law.parameters), strict=True))
    if law.name == "ClosedIntegers":
        values["high"] += 1
    *got, last = (f"{name}={value}" for name, value in values.items())
    raise BadData.at(position, shape, f"{rule}, got {', '.join(got)} and {last}", after=advice)


def _element(operand: Operand, position: int, shape: Shape) -> float:
    if not hasattr(operand, "shape"):
        return operand
    index = np.unravel_index(position, shape)[len(shape) - operand.ndim :]
    return element(operand, int(np.ravel_multi_index(index, operand.shape, "wrap")) if index else 0)
