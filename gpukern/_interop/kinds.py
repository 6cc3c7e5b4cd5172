"""The kinds of array whose memory a backend can work on: NumPy's and CuPy's here, and tensors in torch/memory.py."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .._core import arguments
from .._core.arguments import Shape
from .._core.dtypes import FLOAT8S, REALS, UINT8, DType, DTypeSet, bytes_of, stored
from .._core.keys import entropy_seed
from ..backends import BY_ARRAY_TYPE, HOST, cuda_on, owner_of
from ..backends.interface import Array, Backend
from .float8 import Float8Array

_LISTABLE = (list, tuple, range, np.generic)


class Layout(NamedTuple):
    """All that a prepared call knows of an array."""

    kind: "Kind"
    # The backend in whose memory it lies. None for a list, which goes wherever the call runs.
    device: Any
    shape: Shape
    dtype: DType
    # In bytes.
    strides: Shape
    is_aligned: bool
    is_writable: bool


class Kind:
    """How to read, make and copy one kind of array.

    This class goes through the backend that owns the array. The subclasses for NumPy and CuPy are shortcuts.
    """

    is_foreign = False
    # The seed of a call with no `rng`.
    fresh_seed = staticmethod(entropy_seed)

    def fields(self, array: Any) -> tuple[Any, ...]:
        """The fields of its `Layout`, in whatever form is quickest to read. They are part of the call's signature."""
        aligned = self.address(array) % array.itemsize == 0
        return self, owner_of(array), array.shape, array.dtype, array.strides, aligned, True

    def fields_of_each(self, arrays: Sequence[Any]) -> Iterable[tuple[Any, ...]]:
        """`fields` of each array of a list. The result has a hash, and is equal for lists that are laid out alike."""
        return tuple(map(self.fields, arrays))

    def layout(self, name: str, fields: tuple[Any, ...]) -> Layout:
        """Raises if the memory cannot be used."""
        return Layout(*fields)

    def address(self, array: Any) -> int:
        return (owner_of(array) or HOST).memory.address(bytes_of(array))

    def stream_getter(self, device: Backend) -> Callable[[], Any]:
        """Gives the current stream of `device`, which has a runtime."""
        assert device.runtime
        return device.runtime.current_stream

    def allocator(self, device: Backend, shape: Shape, dtype: DType) -> Callable[[], Any]:
        """Makes results for `device`, which has a runtime and is current."""
        assert device.runtime
        make = device.runtime.allocator(shape, stored(dtype))
        return (lambda: Float8Array(make(), dtype)) if dtype in FLOAT8S else make

    def scratch_allocator(self, device: Backend, size: int) -> tuple[Callable[[], Any], Callable[[Any], int]]:
        """As `allocator`, for bytes that the caller never sees, and what gives their address."""
        return self.allocator(device, (size,), UINT8), self.address

    def writing(self, run: Callable[..., list[Any]], written: Sequence[Any]) -> Callable[..., list[Any]]:
        """`Prepared.run`, with what the library needs done around a call that writes these arguments."""
        return run

    def empty(self, like: Any, shape: Shape, dtype: DType) -> Any:
        """On the device of `like`."""
        return typed((owner_of(like) or HOST).memory.empty(shape, stored(dtype)), dtype)

    def assign(self, target: Any, source: Any) -> None:
        (owner_of(target) or HOST).memory.assign(bytes_of(target), bytes_of(source))

    def to_host(self, array: Any) -> np.ndarray:
        """Over the same memory if that is the host's, and else a copy, which waits for the device."""
        return (owner_of(array) or HOST).memory.download(bytes_of(array)).view(array.dtype)

    def from_host(self, values: np.ndarray, device: Backend) -> Any:
        return typed(device.memory.upload(bytes_of(values)), values.dtype)


def typed(bits: Array, dtype: DType) -> Array:
    """An array of the dtype that stores `dtype`, as one of `dtype`."""
    if dtype not in FLOAT8S:
        return bits
    return bits.view(dtype) if isinstance(bits, np.ndarray) else Float8Array(bits, dtype)


class _Numpy(Kind):
    def fields(self, array: Any) -> tuple[Any, ...]:
        flags = array.flags
        return self, HOST, array.shape, array.dtype, array.strides, flags.aligned, flags.writeable

    def address(self, array: Any) -> int:
        return array.ctypes.data

    def allocator(self, device: Backend, shape: Shape, dtype: DType) -> Callable[[], Any]:
        return lambda: np.empty(shape, dtype)

    def to_host(self, array: Any) -> np.ndarray:
        # A subclass such as numpy.matrix reshapes by rules of its own.
        return np.asarray(array)

    def from_host(self, values: np.ndarray, device: Backend) -> Any:
        return values


class _Masked(_Numpy):
    def layout(self, name: str, fields: tuple[Any, ...]) -> Layout:
        raise TypeError(f"{name} is a masked array, whose mask would be ignored: pass {name}.filled(...)")


class _Lists(_Numpy):
    def fields(self, array: Any) -> tuple[Any, ...]:
        return self, None, array.shape, array.dtype, array.strides, array.flags.aligned, False


class _Cupy(Kind):
    address = operator.attrgetter("data.ptr")  # type: ignore[assignment]

    def fields(self, array: Any) -> tuple[Any, ...]:
        data = array.data
        aligned = data.ptr % array.itemsize == 0
        return self, cuda_on(data.device_id), array.shape, array.dtype, array.strides, aligned, True

    def scratch_allocator(self, device: Any, size: int) -> tuple[Callable[[], Any], Callable[[Any], int]]:
        return device.runtime.bytes_allocator(size), operator.attrgetter("ptr")


class _Others(Kind):
    """The kind of what is no array, or must go through an adapter. A signature that has it is never prepared."""

    def fields(self, array: Any) -> tuple[Any, ...]:
        return (self,)


class _Float8(Kind):
    def fields(self, array: Any) -> tuple[Any, ...]:
        kind, device, shape, _, *others = KINDS[type(codes := bytes_of(array))].fields(codes)
        return kind, device, shape, array.dtype, *others


class Listed(np.ndarray):
    """The values of a list or a number. They have no device, so they go with the arrays of any."""


BY_ARRAY_TYPE[Listed] = lambda _: None
OWN, NUMPY, CUPY, _OTHERS = Kind(), _Numpy(), _Cupy(), _Others()


class _Kinds(dict[type, Kind]):
    """By the type of an array."""

    # By base class, what finds the kind of a type. An adapter adds its library's.
    finders: ClassVar[dict[type, Callable[[type], Kind]]] = {
        np.ma.MaskedArray: lambda _: _Masked(),
        np.ndarray: lambda _: NUMPY,
    }

    def __missing__(self, array_type: type) -> Kind:
        for base in array_type.__mro__:
            if base in self.finders:
                return self.setdefault(array_type, self.finders[base](array_type))
            if (base.__module__, base.__name__) == ("cupy", "ndarray"):
                return self.setdefault(array_type, CUPY)
        # It is not kept, since the adapter for this type may be yet to come.
        return _OTHERS


KINDS = _Kinds({Listed: _Lists(), Float8Array: _Float8()})


def kind_on(device: Backend) -> Kind:
    """The kind of the results of a call with no arrays."""
    if device.memory is HOST.memory:
        return NUMPY
    return CUPY if device.name == "cuda" else OWN


def layout_of(name: str, array: Any) -> Layout:
    fields = KINDS[type(array)].fields(array)
    return fields[0].layout(name, fields)


def is_capturing(layout: Layout) -> bool:
    """Whether work on that array would go into a CUDA graph."""
    runtime = layout.device and layout.device.runtime
    return bool(runtime and runtime.capturing(layout.kind.stream_getter(layout.device)()))


def listed(name: str, value: Any, allowed: DTypeSet = REALS) -> Listed:
    """A number or a nested list as an array."""
    if not (isinstance(value, _LISTABLE) or arguments.is_number(value)):
        raise TypeError(f"{name} must be an array, a list or a number, got {arguments.describe(value)}")
    try:
        array = np.array(value)
    except ValueError:
        raise ValueError(f"{name} must have rows of one length, got {arguments.describe(value)}") from None
    except (TypeError, RuntimeError):
        raise TypeError(f"{name} must be one array, not a list of device or traced arrays: stack them") from None
    if array.dtype.kind in "OUSc":
        raise TypeError(f"{name} must hold real numbers of at most 64 bits, got {arguments.describe(value)}")
    return (array.astype(np.int64) if array.size == 0 and array.dtype not in allowed else array).view(Listed)


def require_writable(name: str, layout: Layout) -> None:
    if not layout.is_writable:
        raise ValueError(f"{name} is read-only")
    axes = zip(layout.strides, layout.shape, strict=True)
    if 0 not in layout.shape and any(stride == 0 and length > 1 for stride, length in axes):
        raise ValueError(f"{name} is a broadcast view, whose elements share memory")


def require_room(shape: Shape, dtype: DType) -> None:
    if math.prod(shape) * dtype.itemsize >= 2**62:
        raise MemoryError(f"a result of shape {shape} and dtype {dtype} cannot fit in memory")
