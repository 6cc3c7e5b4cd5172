"""Hands each call to the adapter of its arrays. An adapter is imported when one of its arrays is first seen."""

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from .._core import arguments
from .._core.arguments import Shape, Size
from .._core.dtypes import DType, DTypeSet
from .._core.keys import Generator, Key, Rng, may_be_unseeded
from .._core.operation import KEY_STEP, Call, Input, Op, Spec
from .._core.shards import Offset
from .._core.tracing import is_symbolic, torch_has_modes, torch_is_recording, torch_is_watching, torch_may_differentiate
from ..backends import HOST, owner_of
from ..backends.interface import Array, Backend
from . import cache, eager, kinds
from .cache import PREPARED
from .kinds import Listed, listed
from .signature import signature_of

# The adapter, and the module and the class of its arrays. The first that fits is taken.
_ADAPTERS = (
    ("torch.dtensor", "torch.distributed.tensor", "DTensor"),
    ("torch", "torch", "Tensor"),
    ("jax", "jax", "Array"),
    ("dask", "dask.array", "Array"),
)
_ADAPTER_BY_TYPE: dict[type, ModuleType | None] = {Listed: eager}
_PLAIN_RNGS = frozenset((type(None), int, Key, Generator, np.random.Generator))


def _imported(adapter: str) -> ModuleType:
    return importlib.import_module(f"{__package__}.{adapter}")


def adapter_of(value: object) -> ModuleType | None:
    """None if it is not an array."""
    try:
        return _ADAPTER_BY_TYPE[type(value)]
    except KeyError:
        found = eager if owner_of(value) else None
    for adapter, module, array_class in _ADAPTERS:
        if found is None and isinstance(value, getattr(sys.modules.get(module), array_class, ())):
            found = _imported(adapter)
    _ADAPTER_BY_TYPE[type(value)] = found
    return found


def apply(
    op: Op,
    arrays: dict[str, Any],
    static: dict[str, Any],
    *,
    rng: Rng = None,
    stream: tuple[str, ...] | None = None,
    offset: Offset = 0,
    full_shape: Size | None = None,
    out: Any = None,
    check: Any = True,
    differentiable: bool = False,
    device: Backend | None = None,
    into: Sequence[Any] = (),
) -> list[Any]:
    """The results of `op`, as the kind of array that came in. `arrays` has each of its inputs, and is consumed.

    `stream` names the random stream, and `differentiable` lets PyTorch's autograd follow the op's `gradient`. Without
    it, a cotangent that reaches the result raises. A call with no array runs on `device`, if one is given.
    `into` has an array for each result, each also an input. They are the results unless an adapter must see the call.
    """
    if type(rng) is Key and type(rng.step) is not int and stream is not None:
        arrays[KEY_STEP] = rng.step
    # The short way. Arguments that need an adapter, or must be converted or refused, never find a prepared call.
    if (type(rng) in _PLAIN_RNGS or isinstance(rng, Generator)) and type(offset) is int and type(check) is bool:
        outs = into if out is None else (out,)
        try:
            draws = stream is not None
            prepared = PREPARED.get(signature_of(op, arrays, static, outs, draws, check, full_shape, None, device))
        except TypeError:
            # A length that PyTorch is tracing has no hash.
            prepared = None
        if prepared:
            torch_must_see_it = prepared.is_foreign and (
                torch_is_watching() or torch_may_differentiate(arrays, prepared.differentiable_inputs, out)
            )
            if not torch_must_see_it:
                return prepared.run(arrays, outs, rng, stream, offset, full_shape)
    call = Call(op, arrays, static, rng, stream, offset, full_shape, out, arguments.flag("check", check))
    adapter = _adapter_of_call(call)
    return cache.execute(call, into, device) if adapter is eager else adapter.apply(call, differentiable)


def _adapter_of_call(call: Call) -> ModuleType:
    """This also turns the inputs that are not arrays into ints, floats and `Listed`."""
    adapter: ModuleType = eager
    arrays = call.arrays
    for name, wanted in call.op.inputs.items():
        value = arrays[name]
        if type(value) is wanted.number or (value is None and wanted.optional):
            continue
        if wanted.many:
            arrays[name], adapters = _plain_list(wanted.label or name, value, wanted)
            for own in adapters:
                adapter = _joined(adapter, name, own)
        elif (own := adapter_of(value)) is None:
            arrays[name] = _plain(wanted.label or name, value, wanted)
        elif own is not adapter:
            adapter = _joined(adapter, name, own)
    if call.out is not None:
        adapter = _joined(adapter, "out", _adapter_for("out", call.out))
    adapter = _joined(_joined(adapter, "rng", adapter_of(call.rng)), KEY_STEP, adapter_of(arrays.get(KEY_STEP)))
    if adapter is eager and torch_has_modes():
        numbers = (*arrays.values(), *call.static.values(), call.offset, call.full_shape)
        return _imported("torch") if _holds(numbers, is_symbolic) else eager
    return adapter


def require_valid(op: Op, arrays: dict[str, Any], static: dict[str, Any], rng: Key, stream: tuple[str, ...]) -> None:
    """Raises what `apply` would raise before it reads any data, for arrays that have memory."""
    cache.require_valid(Call(op, arrays, static, rng, stream))


def _plain_list(name: str, value: Any, wanted: Input) -> tuple[list[Any], list[ModuleType | None]]:
    """The list, and the adapters of its arrays."""
    if not isinstance(value, list | tuple):
        raise TypeError(f"{name} must be a list of arrays, got {arguments.describe(value)}")
    # One item of each type stands for the others.
    examples = dict(zip(map(type, value), value, strict=True)).values()
    for item in examples:
        if adapter_of(item) is None and not (wanted.optional if item is None else type(item) is wanted.number):
            place = list(map(type, value)).index(type(item))
            raise TypeError(f"{name}[{place}] must be an array, got {arguments.describe(value[place])}")
    return list(value), list(map(adapter_of, examples))


def _plain(name: str, value: Any, wanted: Input) -> Any:
    """What is not an array, as a number or a `Listed`."""
    if wanted.number and arguments.is_number(value):
        if wanted.number is float or (wanted.number is object and isinstance(value, float)):
            return arguments.number(name, value)
        return arguments.integer(name, value, -(2**63), arguments.WORD_MAX)
    return as_listed(name, value, wanted.dtypes)


def as_listed(name: str, value: Any, allowed: DTypeSet) -> Listed:
    if torch_is_recording() and _holds(value, lambda item: adapter_of(item) not in (None, eager)):
        raise TypeError(f"{name} must be one array, not a list of traced arrays: stack them")
    return listed(name, value, allowed)


def _joined(adapter: ModuleType, name: str, other: ModuleType | None) -> ModuleType:
    """The adapter for the arrays so far and one more. NumPy's and CuPy's go with any, and tensors with DTensors."""
    if other is None or other is eager or other is adapter:
        return adapter
    if adapter is eager:
        return other
    if other.LIBRARY != adapter.LIBRARY:
        kinds = f"{name} is of {other.LIBRARY} and another of {adapter.LIBRARY}"
        raise TypeError(f"arrays must be of one library: {kinds}")
    return _imported("torch.dtensor")


def _holds(value: Any, is_sought: Callable[[Any], bool]) -> bool:
    return any(_holds(item, is_sought) for item in value) if isinstance(value, tuple | list) else is_sought(value)


def is_array(value: object) -> bool:
    return adapter_of(value) is not None


def of_one_library(value: object, array: object) -> bool:
    """Whether `value` is an array of the library that `array` is of, and so may meet it in arithmetic."""
    return getattr(adapter_of(value), "LIBRARY", None) == getattr(adapter_of(array), "LIBRARY", "")


def spec_of(name: str, value: Any) -> Spec:
    """The shape and dtype of any library's array, or of a list. This reads no array's values."""
    adapter = adapter_of(value)
    return adapter.spec_of(name, value) if adapter else eager.spec_of(name, listed(name, value))


def require_writable(name: str, array: Any) -> None:
    _adapter_for(name, array).require_writable(name, array)


def _adapter_for(name: str, array: Any) -> ModuleType:
    if (adapter := adapter_of(array)) is None:
        raise TypeError(f"{name} must be a NumPy or CuPy array or a tensor, got {arguments.describe(array)}")
    return adapter


def can_write(array: Any) -> bool:
    """Whether it is one piece of memory that a call can write, with no tracer looking on."""
    try:
        require_readable("an array", array)
        require_writable("an array", array)
    except (TypeError, ValueError):
        return False
    return True


def one_key(rng: Rng, arrays: Sequence[Any]) -> Key:
    """A key for calls on each of `arrays`, from the adapter of the array that asks the most of it."""

    def concern(array: Any) -> tuple[bool, bool, bool]:
        # First one whose ranks must agree, then one whose GPU may be capturing, then one with a generator of its own.
        adapter = adapter_of(array)
        return hasattr(adapter, "local_shard"), _place(array) != HOST.memory.place, adapter is not eager

    array = max(arrays, key=concern, default=None)
    return (adapter_of(array) or eager).one_key(rng, array)


def rng_for_shards(rng: Rng, arrays: Sequence[Any]) -> Rng:
    """For a call on the local shards of the DTensors among `arrays`: an `rng` that gives every rank one key."""
    return one_key(rng, arrays) if may_be_unseeded(rng) else rng


def _place(array: Any) -> str:
    owner = owner_of(array)
    place = owner.memory.place if owner else str(getattr(array, "device", "cpu"))
    return HOST.memory.place if place == "cpu" else place


def require_step_beside(rng: Rng, name: str, array: Any) -> None:
    """A key's step must be on the host, or on the array's device."""
    if isinstance(rng, Key) and is_array(rng.step) and _place(rng.step) not in (HOST.memory.place, _place(array)):
        raise ValueError(
            f"arrays must be on one device: {name} is on {_place(array)} and {KEY_STEP} on {_place(rng.step)}"
        )


def require_room(shape: Shape, dtype: DType, beside: Any) -> None:
    """Raises unless an array of `shape` fits on the device of `beside`, or on the host if that is another library's."""
    if not any(map(is_symbolic, shape)) and _place(beside) != "meta":
        kinds.require_room(shape, dtype)
        (owner_of(beside) or HOST).memory.empty(shape, dtype)


def module_tensors(value: object) -> tuple[dict[str, Any], dict[str, Any]] | None:
    """The parameters and the buffers of a torch.nn.Module. None for anything else."""
    if not isinstance(value, getattr(sys.modules.get("torch.nn"), "Module", ())):
        return None
    return _imported("torch.modules").named_tensors(value)


def may_be_buffers(named: Mapping[Any, Any]) -> set[Any]:
    """The names of those tensors that may be a module's buffers."""
    has_tensors = any(getattr(adapter_of(value), "LIBRARY", None) == "Torch" for value in named.values())
    return _imported("torch.modules").may_be_buffers(named) if has_tensors else set()


def is_chunked(array: Any) -> bool:
    """Whether it is a Dask array, and so stands for a NumPy or CuPy one."""
    return hasattr(adapter_of(array), "on_host")


def lazily_on_host(array: Any) -> Any:
    """A Dask array with its chunks on the host. Any other array comes back as it is."""
    adapter = adapter_of(array)
    return adapter.on_host(array) if adapter and hasattr(adapter, "on_host") else array


def local_shard(name: str, dtensor: Any) -> tuple[Any, Shape, Shape]:
    """A DTensor's tensor on this rank, its offset along each axis, and the whole's shape."""
    return _imported("torch.dtensor").local_shard(name, dtensor)


def require_readable(name: str, value: Any) -> None:
    """For code that keeps state between calls, and so cannot be traced or cut. Raises if `value` has no memory."""
    (adapter_of(value) or eager).require_readable(name, value)


def require_untraced(name: str, rng: Rng, out: Any) -> None:
    """For a call that takes state of its own into `apply`."""
    if torch_is_recording():
        raise TypeError(f"{name} keeps state, so it cannot be traced")
    for value in (getattr(rng, "step", rng), out):
        require_readable(f"an argument of {name}", value)


def is_capturing(array: Any) -> bool:
    """Whether work on an array that has memory would go into a CUDA graph."""
    return bool(_adapter_for("an array", array).is_capturing(array))


def to_host(name: str, value: Any) -> np.ndarray:
    """A copy of any library's array. This waits for the device."""
    require_readable(name, value)
    adapter = adapter_of(value)
    return np.array(adapter.to_host(name, value) if adapter else value)


def host_values(value: Any) -> Any:
    """A number, a list or an array on the host as Python's numbers. None where reading it would wait, or is traced."""
    if type(value) in (int, float, bool):
        return value
    if (adapter := adapter_of(value)) is None:
        return np.asarray(value).tolist() if isinstance(value, list | tuple | np.generic) else None
    try:
        adapter.require_readable("an array", value)
    except (TypeError, ValueError):
        return None
    return value.tolist() if _place(value) == HOST.memory.place else None


def in_library(values: np.ndarray, like: Any, exact: bool = False) -> Array:
    """Values on the host, as the kind of array that `like` is and on its device. With `exact` none is narrowed."""
    require_readable("an array", like)
    return _adapter_for("an array", like).from_host(values, like, exact)


def beside(array: Any, like: Any) -> Any:
    """`array`, copied if it must be to join `like` in a call."""
    alike = adapter_of(array) is adapter_of(like) and owner_of(array) is owner_of(like)
    devices = getattr(array, "device", None), getattr(like, "device", None)
    if alike and (None in devices or devices[0] == devices[1]):
        return array
    return in_library(to_host("an array", array), like, exact=True)
