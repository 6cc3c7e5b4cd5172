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
)
from .._core.operation import OPERAND, Args, Input, Op, Spec
from .._core.shapes import result_shape, shape_or_scalar
from .._core.splits import Elementwise
from .._interop import is_array, spec_of
from ..backends import HOST
from ..backends.interface import Array, Computer, Law, LawName, Operand, Origin, Stream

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
# Well inside the normal range of each dtype, and of the precision that it is worked in.
_PLAIN_RANGES = {dtype: (1e4, 1e-4) if dtype == FLOAT16 else (1e30, 1e-30) for dtype in FLOATS}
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
        if shapes := [operand.shape for operand in law.parameters if hasattr(operand, "shape")]:
            shape = np.broadcast_shapes(*shapes)
            if (position := backend.find_invalid(law, shape)) is not None:
                _refuse(law, parameters, position, shape)

    pick = operator.itemgetter(*parameters)

    def check_numbers(args: Args, inputs: dict[str, Any]) -> None:
        if args.check and _NUMBERS.issuperset(map(type, numbers := pick(inputs))):
            law = args.law, numbers, args.result, args.precision
            if not (_is_plainly_valid(*law) or accepts_numbers(Law(*law))):
                _refuse(Law(*law), parameters, 0, ())

    def run(backend: Computer, results: list[Array], args: Args, stream: Stream, origin: Origin) -> None:
        backend.sample(results[0], law_of(args), stream, origin)

    return Op(name, dict.fromkeys(parameters, kind), infer, run, Elementwise(*parameters), check, check_numbers, **more)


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
    """`dtypes` has `dtype` as it was asked for, that of the `result`, and the working `precision`."""
    return {"law": law, **size_options(size, out), **dtypes}


def float_dtypes(dtype: Any, out: Array | None, parameters: dict[str, Any]) -> dict[str, Any]:
    """The `dtypes` of `law_options`, for a law of floats.

    A number counts as float32, unless it lies beyond its normal range. A list is worked in float64 whatever it
    holds, or a shard of it could get other bits than the whole.
    """
    double = exact = False
    for name, value in parameters.items():
        if type(value) is not float:
            if is_array(value):
                double |= value.dtype.itemsize == 8 and spec_of(name, value).dtype.kind == "f"
                continue
            if not arguments.is_number(value):
                exact = True
                continue
            value = arguments.number(name, value)
        if value and not LEAST_FLOAT32 <= abs(value) <= LARGEST_FLOAT32:
            exact |= math.isfinite(value)
    if dtype is not None:
        result = dtype = arguments.dtype_in("dtype", dtype, FLOATS)
    elif out is not None and is_array(out):
        result = dtype_of("out", out, FLOATS)
    else:
        result = FLOAT64 if double else FLOAT32
    precision = FLOAT64 if double or exact or result.itemsize == 8 else FLOAT32
    return {"dtype": dtype, "result": result, "precision": precision}


def dtype_of(name: str, array: Array, allowed: DTypeSet) -> DType:
    given = spec_of(name, array).dtype
    if native_order(given) not in allowed:
        raise TypeError(f"{name} must be of {allowed.description}, got {given}")
    return native_order(given)


def accepts_numbers(law: Law) -> bool:
    """Whether a law with no array is valid. The reference is slow to ask, and is asked only near the limits."""
    return _is_plainly_valid(*law) or HOST.find_invalid(law, ()) is None


def _is_plainly_valid(name: LawName, numbers: tuple[Any, ...], dtype: DType, precision: DType) -> bool:
    first, second = numbers[0], numbers[1]
    if name in ("Integers", "ClosedIntegers"):
        lowest, highest = _INTEGER_LIMITS.get(dtype, (0, 0))
        return lowest <= first < second <= highest
    largest, least = _PLAIN_RANGES[dtype]
    if name == "Normal":
        return -largest <= first <= largest and 0 <= second <= largest
    if name in ("Gamma", "LogGamma", "Beta"):
        return least <= first <= largest and least <= second <= largest
    if name == "TruncatedNormal":
        loc, scale = numbers[2:]
        if not (abs(loc) <= largest and least <= scale <= largest and abs(first) <= largest):
            return False
        first, second = loc + first * scale, min(loc + second * scale, largest)
    # An interval holds a value of any float dtype if it is wide beside its ends.
    return -largest <= first and second <= largest and second - first >= least + (abs(first) + abs(second)) / 32


def _refuse(law: Law, names: tuple[str, ...], position: int, shape: Shape) -> NoReturn:
    values = dict(zip(names, (_element(own, position, shape) for own in law.parameters), strict=True))
    if law.name == "ClosedIntegers":
        values["high"] += 1
    *got, last = (f"{name}={value}" for name, value in values.items())
    raise BadData.at(position, shape, f"{_RULES[law.name].format(dtype=law.dtype)}, got {', '.join(got)} and {last}")


def _element(operand: Operand, position: int, shape: Shape) -> float:
    if not hasattr(operand, "shape"):
        return operand
    index = np.unravel_index(position, shape)[len(shape) - operand.ndim :]
    return element(operand, int(np.ravel_multi_index(index, operand.shape, "wrap")) if index else 0)
