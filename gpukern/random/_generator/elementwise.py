"""An operation for each row of the table."""

import math
from typing import Any, NoReturn

import numpy as np

from ..._core.data_checks import BadData
from ..._core.dtypes import FLOAT32, FLOAT64, INT64, WITHIN_INT64
from ..._core.operation import OPERAND, Args, Input, Op, Spec
from ..._core.splits import uncut
from ...backends.interface import Array, Computer, Law, Origin, Stream
from ...backends.limits import RELATIONS, Limits
from .._elementwise import UNIFORM
from .._laws import float_dtypes, law_options, law_shape, require_unread_fit, size_options
from .operands import Source, are_numbers, float_dtype, operand, shape_of
from .table import FINITE_NOT_NEGATIVE, LAWS, NOT_NEGATIVE, LawRow, Range

_WHOLE = Input(WITHIN_INT64, number=int, broadcasts=True)
# The structs of laws.cuh, which work a narrow dtype in float32.
_TWO_PRECISIONS = ("Normal", "Exponential", "Gamma")


def _limits(row: LawRow) -> Limits:
    ranges = tuple((float(own.low), float(own.high)) for own in row.parameters.values())
    return Limits(ranges, not row.gives_counts, row.relation[0])


def _refuse(row: LawRow, values: list[Any], position: int = 0, shape: tuple[int, ...] = ()) -> NoReturn:
    limits = _limits(row)
    for place, (name, value) in enumerate(zip(row.parameters, values, strict=True)):
        if limits.is_outside(place, value):
            raise BadData.at(position, shape, f"{name} must be {row.parameters[name].rule}, got {value}")
    got = ", ".join(f"{name}={value}" for name, value in zip(row.parameters, values, strict=True))
    error = BadData.at(position, shape, f"{row.relation[1]}, got {got}")
    if limits.relation == "interval" and not math.isfinite(values[1] - values[0]):
        # As NumPy does.
        raise OverflowError(str(error))
    raise error


def _operation(method: str, row: LawRow) -> Op:
    names = tuple(row.parameters)
    limits = _limits(row)
    is_at_odds = RELATIONS[row.relation[0]]

    def check_numbers(args: Args, inputs: dict[str, Any]) -> None:
        values = [inputs[name] for name in names]
        for (name, own), value in zip(row.parameters.items(), values, strict=True):
            if type(value) is not own.kind or _lies_within(value, own):
                continue
            # A law of floats answers NaN with NaN.
            if row.gives_counts or value == value:
                raise ValueError(f"{name} must be {own.rule}, got {value}")
        if are_numbers(values) and is_at_odds(*values):
            _refuse(row, values)

    def check(backend: Computer, args: Args) -> None:
        require_unread_fit(backend, args)
        values = [getattr(args, name) for name in names]
        if shapes := [value.shape for value in values if hasattr(value, "shape")]:
            shape = np.broadcast_shapes(*shapes)
            if (position := backend.find_refused(limits, values, shape)) is not None:
                _refuse(row, [np.broadcast_to(value, shape).flat[position].item() for value in values], position, shape)

    def run(backend: Computer, results: list[Array], args: Args, stream: Stream, origin: Origin) -> None:
        out = results[0]
        values = tuple([getattr(args, name) for name in names])
        if row.struct in _TWO_PRECISIONS:
            backend.sample(out, Law(row.struct, values, args.result, args.precision), stream, origin)  # type: ignore[arg-type]
        elif row.struct == "Poisson":
            backend.sample_counts(out, None, *values, stream, origin)
        elif row.struct == "Binomial":
            backend.sample_counts(out, *values, stream, origin)
        else:
            backend.sample_named(out, row.struct, values, stream)

    def infer(args: Args) -> list[Spec]:
        try:
            return [Spec(law_shape(args, names), args.result)]
        except ValueError as error:
            if args.size is None:
                raise
            raise ValueError(f"Output size {args.size} is not one that the parameters fit: {error}") from None

    inputs = {name: OPERAND if own.kind is float else _WHOLE for name, own in row.parameters.items()}
    return Op(f"Generator.{method}", inputs, infer, run, uncut, check, check_numbers, traced=False)


def _lies_within(value: Any, allowed: Range) -> bool:
    # NumPy counts -0.0 as negative in a scale or a shape, though not in a probability.
    if value == 0 and allowed in (NOT_NEGATIVE, FINITE_NOT_NEGATIVE):
        return math.copysign(1, value) > 0
    return allowed.low <= value <= allowed.high


_OPS = {method: _operation(method, row) for method, row in LAWS.items()}


def draw(source: Source, method: str, given: tuple[Any, ...], size: Any, dtype: Any = None, out: Any = None) -> Any:
    row, op = LAWS[method], _OPS[method]
    arrays = {
        name: operand(name, value, own.kind) for (name, own), value in zip(row.parameters.items(), given, strict=True)
    }
    result = INT64 if row.gives_counts else float_dtype(dtype)
    static: dict[str, Any] = {"result": result, "precision": FLOAT64}
    if result.itemsize < 8 and row.struct in (*_TWO_PRECISIONS, "Interval"):
        static = float_dtypes(result, None, arrays)
    static |= size_options(shape_of(size), out)
    if method == "uniform" and result.itemsize < 8:
        # Rounding a float64 could give `high`.
        op, static = UNIFORM, static | {"law": "Uniform"}
    return _drawn(source, op, arrays, static, method, out)


def unit_uniform(source: Source, size: Any, dtype: Any, out: Any) -> Any:
    result = float_dtype(dtype)
    dtypes = {"dtype": result, "result": result, "precision": FLOAT64 if result.itemsize == 8 else FLOAT32}
    static = law_options("Uniform", shape_of(size), out, dtypes)
    return _drawn(source, UNIFORM, {"low": 0.0, "high": 1.0}, static, "uniform", out)


def _drawn(source: Source, op: Op, arrays: dict[str, Any], static: dict[str, Any], stream: str, out: Any) -> Any:
    if static["size"] is None and out is None and are_numbers(arrays.values()):
        return source.on_host().draw(op, arrays, static, stream).item()
    return source.draw(op, arrays, static, stream, out=out)
