"""A call's signature, and all that follows from it before any backend is involved."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from .._core.operation import KEY_STEP, Call, Op, Spec, describe, require_out_fits
from ..backends import BY_NAME, HOST, backend_for, forced_name
from ..backends.interface import Backend
from .kinds import CUPY, KINDS, NUMPY, OWN, Listed, kind_on, require_room, require_writable


class Signature(NamedTuple):
    """All that a prepared call depends on, and so the cache's key. It holds no number, address or key."""

    op: Op
    # The forced backend's name, or None. A call with no array has (the backend that it gets, its `device`) instead.
    backend: Any
    # For each input: None, the type of a number, `Kind.fields` of an array, or for a list `list` and its entries.
    inputs: tuple[Any, ...]
    # The entries of `out`, or of the arrays that an adapter brings for the results.
    outs: tuple[Any, ...]
    # Whether the call draws random numbers. If its key's step is an array, that array's `Kind.fields` instead.
    noise: Any
    # Each option's name and value, and what tells it from an equal one: 1 from 1.0 and True, or 0.0 from -0.0.
    static: tuple[Any, ...]
    check: bool
    piece: Any
    # As its repr, since it is not checked yet and may have no hash.
    full_shape: str | None


def signature_of(
    op: Op,
    arrays: dict[str, Any],
    static: dict[str, Any],
    outs: Sequence[Any],
    draws: Any,
    check: bool,
    full_shape: Any,
    piece: Any = None,
    device: Backend | None = None,
) -> tuple[Any, ...]:
    """The fields of a `Signature`. Every call runs this, so it does nothing else, and refuses nothing."""
    inputs: tuple[Any, ...] = ()
    has_array = bool(outs)
    for name in op.inputs:
        value = arrays[name]
        own = type(value)
        if own is float or own is int:
            inputs += (own,)
        elif value is None:
            inputs += (None,)
        elif own is list and op.inputs[name].many:
            inputs += ((list, _entries(value)),)
            has_array = True
        else:
            inputs += (KINDS[own].fields(value),)
            has_array = has_array or own is not Listed
    if draws and KEY_STEP in arrays:
        draws, has_array = KINDS[type(arrays[KEY_STEP])].fields(arrays[KEY_STEP]), True
    options: tuple[Any, ...] = ()
    for name, value in static.items():
        own = type(value)
        options += (name, value, repr(value) if own is tuple or own is float else own)
    return (
        op,
        forced_name() if has_array else (backend_for(device), device),
        inputs,
        tuple([KINDS[type(out)].fields(out) for out in outs]) if outs else (),
        draws,
        options,
        check,
        piece,
        None if full_shape is None else repr(full_shape),
    )


def _entries(items: Sequence[Any]) -> Iterable[Any]:
    types = set(map(type, items))
    if types <= {float, int}:
        return tuple(map(type, items))
    if types == {type(None)}:
        return tuple(items)
    if len(types) == 1:
        return KINDS[types.pop()].fields_of_each(items)
    return tuple([_entry(item) for item in items])


def _entry(item: Any) -> Any:
    own = type(item)
    if item is None:
        return None
    return own if own in (float, int) else KINDS[own].fields(item)


class Argument(NamedTuple):
    """One of a call's arrays or numbers: `arrays[name]`, or the item `index` of that. With no `name` it is an out."""

    label: str
    name: str | None
    index: int | None  # type: ignore[assignment]
    # An array's `Layout`, or a number's type.
    layout: Any
    is_written: bool

    def find(self, arrays: dict[str, Any], outs: Sequence[Any]) -> Any:
        value = outs if self.name is None else arrays[self.name]
        return value if self.index is None else value[self.index]

    def expression(self) -> str:
        """What `find` does, as Python."""
        value = "outs" if self.name is None else f"arrays[{self.name!r}]"
        return value if self.index is None else f"{value}[{self.index}]"


def finder(arguments: Sequence[Argument]) -> Callable[[dict[str, Any], Sequence[Any]], list[Any]]:
    """`find` for each of them, with no loop: an optimizer has thousands."""
    return eval(f"lambda arrays, outs: [{', '.join(own.expression() for own in arguments)}]")


class Described:
    """What a signature says: where the call runs, and what it gives. Making one refuses what does not fit."""

    def __init__(self, signature: Signature) -> None:
        self.op, self.check, self.piece = op, check, piece = signature.op, signature.check, signature.piece
        self.static = dict(zip(signature.static[::3], signature.static[1::3], strict=True))
        self.draws = bool(signature.noise)
        self.arrays: list[Argument] = []
        self.numbers: list[Argument] = []
        self._inputs = {
            name: self._parsed(entry, wanted.label or name, name)
            for (name, wanted), entry in zip(op.inputs.items(), signature.inputs, strict=True)
        }
        self.step = self._parsed(signature.noise, KEY_STEP, KEY_STEP) if type(signature.noise) is tuple else None
        self.outs: list[Argument] = [self._parsed(entry, "out", None, i) for i, entry in enumerate(signature.outs)]
        self._locate(signature.backend[1] if type(signature.backend) is tuple else None)

        # `infer` must not depend on a number, so it gets none of the caller's.
        outlines = self.inputs(lambda own: own.layout(1) if type(own.layout) is type else _spec(own))
        call = Call(op, outlines, self.static, check=check, piece=piece)
        self.args, self.results, self.split = describe(call, lambda _, spec: spec, has_numbers=False)
        for result in self.results:
            require_room(result.shape, result.dtype)
        for out, result in zip(self.outs, self.results, strict=False):
            require_out_fits(_spec(out), result)

    def inputs(self, value_of: Callable[[Argument], Any]) -> dict[str, Any]:
        """The call's inputs by name, with a value for each array and number."""
        return {name: _filled(given, value_of) for name, given in self._inputs.items()}

    def backend_now(self, device: Backend) -> Backend:
        """If `cuda` is forced on arrays elsewhere, this depends on the current device."""
        backend = backend_for(device)
        return backend if self.op.has_reference or backend.name == "cuda" else BY_NAME["native"]()

    def _parsed(self, entry: Any, label: str, name: str | None, index: int | None = None) -> Any:
        if entry is None:
            return None
        if type(entry) is type:
            self.numbers.append(Argument(label, name, index, entry, False))
            return self.numbers[-1]
        if entry[0] is list:
            return [self._parsed(item, f"{label}[{i}]", name, i) for i, item in enumerate(entry[1])]
        layout = entry[0].layout(label, entry)
        is_written = name is None or name in self.op.mutates
        if is_written:
            require_writable(label, layout)
        self.arrays.append(Argument(label, name, index, layout, is_written))
        return self.arrays[-1]

    def _locate(self, device: Backend | None) -> None:
        """Sets `home`, which holds the arrays and gets the results, their `kind`, and the `backend` that computes.

        The arrays that lie at home are `located`. The others, such as lists, are `carried` to wherever the call runs.
        """
        is_on_a_device = any(array.layout.device not in (None, HOST) for array in self.arrays)
        self.located: list[Argument] = []
        self.carried: list[Argument] = []
        for array in self.arrays:
            # On the host, an array with no axes is as good as a number.
            is_number = array.layout.device is HOST and not array.layout.shape and not array.is_written
            if array.layout.device is None or (is_number and is_on_a_device):
                self.carried.append(array)
            else:
                self.located.append(array)
        for array in self.located:
            first = self.located[0]
            if (device := array.layout.device) is not first.layout.device:
                places = f"{first.label} is on {first.layout.device.memory.place} and {array.label} on"
                raise ValueError(f"arrays must be on one device: {places} {device.memory.place}")
        default = device or backend_for(None)
        self.home: Backend = HOST if default.memory is HOST.memory else default
        self.backend = self.backend_now(default)
        # NumPy's and CuPy's arrays may be mixed with another library's, whose kind the results then have.
        kinds = (array.layout.kind for array in self.located)
        self.kind = next((kind for kind in kinds if kind not in (NUMPY, CUPY, OWN)), kind_on(self.home))


def _filled(given: Any, value_of: Callable[[Argument], Any]) -> Any:
    if type(given) is list:
        return [_filled(item, value_of) for item in given]
    return None if given is None else value_of(given)


def _spec(array: Argument) -> Spec:
    return Spec(array.layout.shape, array.layout.dtype)
