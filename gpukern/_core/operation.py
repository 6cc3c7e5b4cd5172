"""The one description of an operation, from which every adapter works."""

import dataclasses
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

from . import arguments
from .arguments import Shape, Size
from .dtypes import BOOL, REALS, UINT8, DType, DTypeSet, native_order, stored
from .keys import Key, Rng, take_key
from .shards import Offset, Origin, piece_of
from .splits import Split

# A call's arrays and static options, as attributes. `check` and `piece` are there too: the second is None, or the
# shape of the piece into which an adapter has cut the call.
Args: TypeAlias = SimpleNamespace
# Where `Call.arrays` holds a step that is not a number.
KEY_STEP = "the key's step"
# The arrays that choose a call's noise. An operation that gives each row a key of its own has the last two.
KEY_ARRAYS = (KEY_STEP, "row_seeds", "row_steps")


class Spec(NamedTuple):
    """An array without its values."""

    shape: Shape
    dtype: DType
    # A result with no axes is then a NumPy scalar on the host.
    scalar: bool = False


class Input(NamedTuple):
    """What one array argument takes."""

    dtypes: DTypeSet = REALS
    # `float` or `int` keeps a number as that, and `object` as either. Otherwise it becomes an array with no axes.
    number: type | None = None
    # It may be broadcast to the result, so `run` gets its axes of stride 0 with length 1.
    broadcasts: bool = False
    optional: bool = False
    # A list of arrays, or with `number` of arrays and numbers.
    many: bool = False
    # `run` gets it with the caller's strides, where it would otherwise get a dense copy.
    strided: bool = False
    # What an error calls it, if not its name.
    label: str = ""
    # The name of a list that the operation writes. An entry of this list may be that one's at the same place.
    may_be: str = ""
    # Any element of the result may read any of its elements, so it cannot be `out`.
    read_anywhere: bool = False


ARRAY, OPERAND = Input(), Input(number=float, broadcasts=True)
OPS: dict[str, "Op"] = {}


@dataclasses.dataclass(frozen=True, eq=False)
class Op:
    """Static options are numbers, strings, None, dtypes, or plain tuples of these. One that changes from call to call
    belongs among the inputs instead, as a number.

    On a backend with kernels, `check` and `run` are called once for each signature, with stand-ins for the arrays and
    the numbers. So they may not depend on a value, though they may act on the finding that data is bad.
    """

    name: str
    inputs: dict[str, Input]
    # infer(args): the results, with a Spec for each array. It refuses shapes that do not fit. Lengths may be symbolic,
    # and numbers have only their type.
    infer: Callable[[Args], Sequence[Spec]]
    # run(computer, results, args, stream, origin) fills the arrays in the list `results`, or puts others in their
    # place. Float8 results are uint8 there.
    run: Callable[[Any, list[Any], Args, Any, Origin], None]
    # split(args, results): how the call may be cut into pieces.
    split: Callable[[Args, Sequence[Spec]], Split]
    # check(computer, args) reads the arrays for the error message, before anything is written or a key is taken.
    # What it returns reaches `run` as `args.found`, which may also be None.
    check: Callable[[Any, Args], Any] | None = None
    # check_numbers(args, inputs) is called on every call that has a number, checked or not. `args` is as for `infer`.
    # `inputs` has the caller's numbers by name, as ints and floats, beside its arrays.
    check_numbers: Callable[[Args, dict[str, Any]], None] | None = None
    # The inputs that it writes. It then has no results.
    mutates: tuple[str, ...] = ()
    # gradient(call, results, cotangents): a gradient for each input in `call.wanted`, of any shape that it broadcasts
    # to. It works on the caller's kind of array, through `apply` and arithmetic. A gradient that is missing is refused
    # when a cotangent reaches a result.
    gradient: Callable[["Call", Sequence[Any], Sequence[Any]], dict[str, Any]] | None = None
    # keep(call): the arrays that `gradient` finds in `call.arrays`. It then gets no results. By default it gets all.
    keep: Callable[["Call"], dict[str, Any]] | None = None
    # Static options that replace the caller's where a gradient is taken. The call may then refuse more, and give
    # further results, which the caller does not get. They are its `constant_results`, and all that `gradient` gets.
    when_differentiated: dict[str, Any] | None = None
    # Scales and thresholds, which no gradient passes: inputs by name, and results by place.
    constant_inputs: tuple[str, ...] = ()
    constant_results: tuple[int, ...] = ()
    # Its integer results stand for floats, which another operation gives back. No cotangent can come back through
    # integers, so it refuses to be differentiated at once.
    encodes_floats: bool = False
    # Whether `out` may be an input itself.
    in_place: bool = True
    # Its results depend on each element's place. Under vmap it gets the option `item_size`, for the place in an item.
    sees_places: bool = False
    # Its results feed other operations, so they keep 64 bits where a library would narrow them.
    exact: bool = False
    # False for one that serves an object with state. No graph or Dask task holds it, so it is not among `OPS`.
    traced: bool = True
    # Without one it runs on a GPU, or else on the native backend.
    has_reference: bool = True

    def __post_init__(self) -> None:
        if self.traced:
            OPS[self.name] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return op_named, (self.name,)


def op_named(name: str) -> Op:
    return OPS[name]


@dataclasses.dataclass(slots=True)
class Call:
    op: Op
    arrays: dict[str, Any]
    static: dict[str, Any]
    rng: Rng = None
    # The names that set its stream apart from other operations'. None if it draws nothing.
    stream: tuple[str, ...] | None = None
    offset: Offset = 0
    full_shape: Size | None = None
    out: Any = None
    check: bool = True
    piece: Shape | None = None
    # For each vmap around it, from the outside in: its length, and the arrays that have a leading axis for it.
    batch: tuple[tuple[int, tuple[str, ...]], ...] = ()
    # In a backward pass, the inputs whose gradients are needed.
    wanted: tuple[str, ...] = ()

    def changed(self, **fields: Any) -> "Call":
        return dataclasses.replace(self, **fields)

    def keyed(self) -> "Call":
        """The call with its key taken, so that it can be repeated. Take it after `describe`, which may refuse."""
        key = None if self.stream is None and self.rng is None else take_key(self.rng, draws=self.stream is not None)
        if key is None or self.stream is None:
            return self.changed(rng=None)
        return self.changed(rng=Key(key.seed, 0, key.name) if KEY_STEP in self.arrays else key)

    def cut(self, whole: Shape, corner: Shape, shape: Shape, arrays: dict[str, Any]) -> "Call":
        """The call on one piece of its split's shape, `whole`."""
        if not whole:
            return self.changed(arrays=arrays, out=None)
        offset, full_shape = piece_of(self.offset, self.full_shape, whole, corner)
        return self.changed(arrays=arrays, offset=offset, full_shape=full_shape, piece=shape, out=None)


class Description(NamedTuple):
    args: Args
    results: Sequence[Spec]
    split: Split


def describe(call: Call, spec_of: Callable[[str, Any], Spec], has_numbers: bool = True) -> Description:
    """What a call will give, from its arrays' shapes and dtypes alone. Raises if they do not fit."""
    args = Args(**call.static, check=call.check, piece=call.piece)
    for name, wanted in call.op.inputs.items():
        value = call.arrays[name]
        label = wanted.label or name
        if wanted.many and value is not None:
            labels = (f"{label}[{i}]" for i in range(len(value)))
            value = [accepted(own, item, wanted, spec_of) for own, item in zip(labels, value, strict=True)]
        else:
            value = accepted(label, value, wanted, spec_of)
        setattr(args, name, value)
    results = call.op.infer(args)
    if has_numbers and call.op.check_numbers:
        call.op.check_numbers(args, call.arrays)
    return Description(args, results, call.op.split(args, results))


def accepted(label: str, value: Any, wanted: Input, spec_of: Callable[[str, Any], Spec]) -> Any:
    if value is None or arguments.is_number(value):
        return value
    shape, given = spec_of(label, value)[:2]
    dtype = UINT8 if given == BOOL and wanted.dtypes is REALS else native_order(given)
    if dtype not in wanted.dtypes:
        raise TypeError(f"{label} must be of {wanted.dtypes.description}, got {given}")
    return Spec(shape, dtype)


def require_out_fits(out: Spec, result: Spec) -> None:
    """`out` may also have the dtype that holds the result's bits."""
    if out.shape != result.shape:
        raise ValueError(f"out must have shape {result.shape}, got {out.shape}")
    if native_order(out.dtype) not in (result.dtype, stored(result.dtype)):
        raise TypeError(f"out must have dtype {result.dtype}, got {out.dtype}")
