"""An element-wise kernel of the user's own, as an operation."""

import collections
import functools
import re
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from .._core import arguments
from .._core.arguments import Size
from .._core.array_types import AnyArray, ArrayLike
from .._core.dtypes import BOOL, FLOAT8S, FLOAT64, INT64, INTEGERS, DType, native_order
from .._core.keys import Rng
from .._core.operation import Args, Input, Op, Spec
from .._core.records import record
from .._core.shapes import result_shape, shape_or_scalar
from .._core.shards import Offset
from .._core.splits import Elementwise
from .._interop import Listed, apply, is_array, listed, require_writable, spec_of, traceable
from ..backends import HOST
from ..backends.interface import Array, Body, Computer, KernelParameter, Origin, Stream
from ._text import TYPES, Declared, Text, explained, parsed

# An operation has a fixed list of inputs, so a kernel's parameters take these in order. An output takes one too, which
# holds the values that it starts with.
_ELEMENTS = tuple(f"parameter {number}" for number in range(16))
_TABLES = tuple(f"raw parameter {number}" for number in range(4))
# By the name of its type. PyTorch traces a number as one of the last two.
_DTYPE_OF_NUMBER = {"float": FLOAT64, "int": INT64, "SymFloat": FLOAT64, "SymInt": INT64}
_RANGES = {BOOL: (0, 1)} | {dtype: (np.iinfo(dtype).min, np.iinfo(dtype).max) for dtype in INTEGERS}


def _inputs_of(parameters: Sequence[Declared]) -> list[str]:
    elements, tables = iter(_ELEMENTS), iter(_TABLES)
    return [next(tables if parameter.is_raw else elements) for parameter in parameters]


def _text_and_dtypes(args: Args) -> tuple[Text, list[DType]]:
    """The options hold these as strings, which a call looks up soonest."""
    return parsed(args.in_params, args.out_params, args.operation), [TYPES.by_name[own] for own in args.dtypes.split()]


def _infer(args: Args) -> list[Spec]:
    text, dtypes = _text_and_dtypes(args)
    triples = list(zip(text.parameters, _inputs_of(text.parameters), dtypes, strict=True))
    shapes = {own.name: shape_or_scalar(getattr(args, name)) for own, name, _ in triples if not own.is_raw}
    shape = result_shape({name: own for name, own in shapes.items() if own}, args.piece or args.size)
    return [Spec(shape, dtype) for own, _, dtype in triples if own.is_output]


def _run(backend: Computer, results: list[Array], args: Args, stream: Stream | None, origin: Origin) -> None:
    text, dtypes = _text_and_dtypes(args)
    if backend is HOST:
        # The reference is asked only to word what the kernel's check has found.
        names = " or ".join(own.name for own in text.parameters if own.is_raw)
        raise IndexError(f"the kernel read {names} at an index that is out of range")
    pairs = list(zip(text.parameters, dtypes, strict=True))
    body = Body(
        args.name,
        text.body,
        tuple(KernelParameter(own.name, dtype, own.is_raw, own.is_output) for own, dtype in pairs),
        tuple({own.type: dtype for own, dtype in pairs if isinstance(own.type, str)}.items()),
        text.draw_sites,
        text.has_loop,
    )
    values = [getattr(args, name) for name in _inputs_of(text.parameters)]
    try:
        backend.custom(body, values, results, args.check, stream, origin, args.item_size)
    except RuntimeError as error:
        if message := explained(args.operation, str(error)):
            raise ValueError(message) from None
        raise


CUSTOM = Op(
    "elementwise_kernel",
    dict.fromkeys(_ELEMENTS, Input(TYPES, number=object, broadcasts=True, optional=True))
    | dict.fromkeys(_TABLES, Input(TYPES, optional=True, read_anywhere=True)),
    _infer,
    _run,
    Elementwise(*_ELEMENTS),
    sees_places=True,
    has_reference=False,
)
COPY = Op(
    "copy_to_out",
    {"x": Input(TYPES)},
    lambda args: [args.x._replace(dtype=args.result)],
    lambda backend, results, args, *_: backend.memory.assign(results[0], args.x.view(results[0].dtype)),
    Elementwise("x"),
)


@record()
class ElementwiseKernel:
    """A kernel of your own that can draw random numbers, with the same bits on a GPU and on a CPU.

    `in_params` and `out_params` are written as for `cupy.ElementwiseKernel`, and `operation` is the C++ for one
    element. [Kernels of your own](custom-kernels.md) lists what it can use. `name` is what a profiler shows.
    On a CPU it is compiled as the `native` backend is, whichever backend is chosen.

    >>> walk = gk.ElementwiseKernel("float32 start, int64 steps", "float32 end",
    ...                             "end = start; for (i64 t = 0; t < steps; ++t) end += rng.normal();")
    >>> round(float(walk(0.0, 100, size=10_000, rng=7).std()))
    10
    """

    def __init__(self, in_params: str, out_params: str, operation: str, name: str = "kernel") -> None:
        self.in_params = arguments.text("in_params", in_params)
        self.out_params = arguments.text("out_params", out_params)
        self.operation = arguments.text("operation", operation)
        self.name = arguments.text("name", name)
        if not re.fullmatch(r"\w+", name, re.ASCII):
            raise ValueError(f"name must be of letters, digits and underscores, got {name!r}")
        are_raw = [parameter.is_raw for parameter in parsed(in_params, out_params, operation).parameters]
        if are_raw.count(True) > len(_TABLES) or are_raw.count(False) > len(_ELEMENTS):
            raise ValueError(f"a kernel has at most {len(_TABLES)} raw parameters and {len(_ELEMENTS)} others")

    @traceable
    def __call__(
        self,
        *args: ArrayLike,
        size: Size | None = None,
        rng: Rng = None,
        offset: Offset = 0,
        full_shape: Size | None = None,
        out: AnyArray | Sequence[AnyArray] | None = None,
        check: bool = True,
    ) -> Any:
        """The output, or a tuple of several. The inputs broadcast together, and to `size`.

        An array must have its parameter's dtype. A number, a list or an array with no axes is converted.
        Outputs start as 0, or as what `out` holds, which is an array or a tuple and may also follow the inputs. With
        `check`, an index out of a raw input's range is an error, and otherwise it reads 0.
        """
        source = self.in_params, self.out_params, self.operation
        text = parsed(*source)
        values, outs = _inputs_and_outs(text.parameters, args, out)
        dtypes, dtype_names = _dtypes(source, _given_dtypes(text.parameters, values))
        arrays = dict.fromkeys(CUSTOM.inputs)
        for name, own, value, dtype in zip(_inputs_of(text.parameters), text.parameters, values, dtypes, strict=True):
            arrays[name] = _converted(own, value, dtype)
        shape = None if size is None else arguments.shape_of("size", size)
        static = {
            "in_params": self.in_params,
            "out_params": self.out_params,
            "operation": self.operation,
            "name": self.name,
            "dtypes": dtype_names,
            "size": _shape_of_outs(outs, shape) if outs else shape,
            "item_size": 0,
        }
        # A failed check must leave `out` as it was.
        direct = () if outs and check and any(own.is_raw for own in text.parameters) else outs
        try:
            results = apply(
                CUSTOM,
                arrays,
                static,
                rng=rng,
                stream=("ElementwiseKernel", text.digest) if text.draw_sites else None,
                offset=offset,
                full_shape=full_shape,
                out=direct[0] if len(direct) == 1 else None,
                check=check,
                into=direct,
            )
        except (TypeError, ValueError) as error:
            _use_own_names(error, text.parameters)
            raise
        if outs and len(direct) != 1 and results[0] is not outs[0]:
            triples = zip(results, dtypes[-len(outs) :], outs, strict=True)
            results = [apply(COPY, {"x": result}, {"result": dtype}, out=own)[0] for result, dtype, own in triples]
        return results[0] if len(results) == 1 else tuple(results)

    def __reduce__(self) -> tuple[Any, ...]:
        return ElementwiseKernel, (self.in_params, self.out_params, self.operation, self.name)

    def __repr__(self) -> str:
        return f"<gpukern.ElementwiseKernel {self.name}({self.in_params}) -> {self.out_params}>"


ElementwiseKernel.__module__ = "gpukern"


def _use_own_names(error: Exception, parameters: Sequence[Declared]) -> None:
    """Rewords a refusal that names the operation's inputs."""
    names = dict(zip(_inputs_of(parameters), (own.name for own in parameters), strict=True))
    if len(error.args) == 1:
        error.args = (re.sub(r"(raw )?parameter \d+", lambda found: names.get(found[0], found[0]), str(error)),)


def _is_scalar(parameter: Declared, array: Any) -> bool:
    """Whether it is an input array that counts as a number. A reduction on a device gives one, and so does tracing."""
    return not (parameter.is_raw or parameter.is_output or len(array.shape))


def _inputs_and_outs(parameters: Sequence[Declared], args: Sequence[Any], out: Any) -> tuple[list[Any], list[Any]]:
    """A value for each parameter, which is None for an output that is not given; and the outputs that are."""
    inputs = [own.name for own in parameters if not own.is_output]
    if out is not None and len(args) == len(inputs):
        args = (*args, *(out if isinstance(out, tuple | list) else [out]))
        if len(args) != len(parameters):
            raise TypeError(f"out must have an array for each of the {len(parameters) - len(inputs)} outputs")
    elif len(args) != len(inputs) and (out is not None or len(args) != len(parameters)):
        raise TypeError(f"the kernel takes {len(inputs)} inputs ({', '.join(inputs)}), got {len(args)}")
    outs = list(args[len(inputs) :])
    for own in outs:
        require_writable("out", own)
    if len(set(map(id, outs))) < len(outs):
        raise ValueError("out must have another array for each output")
    return [*args, *[None] * (len(parameters) - len(args))], outs


def _shape_of_outs(outs: Sequence[Any], size: Any) -> Any:
    shapes = {spec_of("out", out).shape for out in outs} | (set() if size is None else {size})
    if len(shapes) > 1:
        raise ValueError(f"size and each out must have one shape, got {' and '.join(map(str, shapes))}")
    return shapes.pop() if shapes else None


def _given_dtypes(parameters: Sequence[Declared], values: Sequence[Any]) -> tuple[tuple[DType, bool] | None, ...]:
    """For each value that says something of its parameter's type: its dtype, and whether it will be converted."""
    found: list[Any] = []
    for own, value in zip(parameters, values, strict=True):
        if is_array(value):
            found.append((spec_of(own.name, value).dtype, _is_scalar(own, value)))
        elif value is None or not isinstance(own.type, str):
            found.append(None)
        else:
            dtype = _DTYPE_OF_NUMBER.get(type(value).__name__)
            found.append((listed(own.name, value).dtype if dtype is None else dtype, True))
    return tuple(found)


@functools.lru_cache(maxsize=1024)
def _dtypes(source: tuple[str, str, str], given: tuple[tuple[DType, bool] | None, ...]) -> tuple[list[DType], str]:
    """Each parameter's, and their names. A letter stands for that of its arrays, or else NumPy's for its numbers."""
    parameters = parsed(*source).parameters
    letters: dict[Any, DType] = {}
    numbers = collections.defaultdict(list)
    for own, (dtype, is_converted) in ((own, entry) for own, entry in zip(parameters, given, strict=True) if entry):
        dtype = native_order(dtype)
        if is_converted:
            numbers[own.type].append(dtype)
            continue
        wanted = letters.setdefault(own.type, dtype) if isinstance(own.type, str) else own.type
        if dtype != wanted or dtype not in TYPES:
            rule = wanted if wanted in TYPES else TYPES.description
            raise TypeError(f"{own.name} must be of {rule}, got {dtype}: convert it, or declare that type")
    for letter in {own.type for own in parameters if isinstance(own.type, str)} - letters.keys():
        if letter not in numbers:
            raise TypeError(f"no argument says what type {letter} is: pass out")
        letters[letter] = np.result_type(*numbers[letter])
        if letters[letter] not in TYPES:
            raise TypeError(f"{letter} must be {TYPES.description}, got {letters[letter]}")
    dtypes = [letters[own.type] if isinstance(own.type, str) else own.type for own in parameters]
    return dtypes, " ".join(dtype.name for dtype in dtypes)


def _converted(parameter: Declared, value: Any, dtype: DType) -> Any:
    """An array as it is, a number as an int or a float, and a list as an array of `dtype`."""
    name = parameter.name
    is_whole = dtype in _RANGES
    if is_array(value):
        if is_whole and _is_scalar(parameter, value) and not np.can_cast(spec_of(name, value).dtype, dtype):
            # Its range must be checked, which waits for a device.
            return arguments.integer(name, value, *_RANGES[dtype])
        return value
    if value is None and parameter.is_output:
        return None
    low, high = _RANGES.get(dtype, (0, 0))
    if isinstance(value, bool | np.bool_):
        value = int(value)
    if arguments.is_number(value) and not parameter.is_raw:
        return arguments.integer(name, value, low, high) if is_whole else arguments.number(name, value)
    values = listed(name, value)
    if is_whole and values.size:
        for end in (values.min(), values.max()):
            arguments.integer(f"each value of {name}", int(end) if values.dtype == BOOL else end, low, high)
    if dtype in FLOAT8S:
        largest = float(ml_dtypes.finfo(dtype).max)
        return np.clip(values, -largest, largest).astype(dtype).view(Listed)
    return values.astype(dtype).view(Listed)
