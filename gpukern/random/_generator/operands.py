"""Arguments, read as NumPy's Generator reads them, and with its kinds of error."""

import operator
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from ..._core import arguments
from ..._core.arguments import Shape
from ..._core.dtypes import BOOL, FLOAT64, FLOATS, INT64, WITHIN_INT64, DType
from ..._core.keys import Generator
from ..._core.operation import Op
from ..._interop import Listed, apply, is_array, require_readable, spec_of, to_host
from ..._interop.placing import standing_for
from ...backends import HOST
from ...backends.interface import Array, Backend


class Source(NamedTuple):
    """A generator, and the device for its results where no array decides."""

    rng: Generator
    device: Backend | None

    def draw(self, op: Op, arrays: dict[str, Any], static: dict[str, Any], stream: str, **call: Any) -> Array:
        call.setdefault("device", self.device)
        return apply(op, arrays, static, rng=self.rng, stream=(stream,), **call)[0]

    def on_host(self) -> "Source":
        return Source(self.rng, HOST)


def read_if_scalar(value: Any) -> Any:
    """A device's array with no axes, as the number that NumPy's reduction would have given. This waits for it."""
    return value.item() if is_array(value) and not value.shape and not isinstance(value, np.ndarray) else value


def read_to_host(name: str, value: Any) -> Any:
    """`value`, with any library's arrays in it as NumPy's. This waits for them."""
    if isinstance(value, list | tuple):
        return [read_to_host(name, item) for item in value]
    if not is_array(value) or isinstance(value, np.ndarray):
        return value
    return to_host(name, value)[()]


def host_array(name: str, value: Any, dtype: DType | type | None = None) -> np.ndarray:
    """As `np.asarray`, but a device's arrays are read too. In a list they stand where NumPy would have had numbers."""
    try:
        return np.asarray(read_to_host(name, value) if is_array(value) else value, dtype)
    except (TypeError, ValueError):
        # Only now is a list searched, since that is slow.
        value = read_to_host(name, value)
    return np.asarray(value, dtype)


def shape_of(size: Any) -> Shape | None:
    if size is None:
        return None
    if type(size) is int:
        return arguments.shape_of("size", size)
    is_sequence = isinstance(size, Iterable) and getattr(size, "ndim", None) != 0
    return arguments.shape_of("size", tuple(map(read_if_scalar, size)) if is_sequence else read_if_scalar(size))


def float_dtype(dtype: Any) -> DType:
    if dtype is np.float64 or dtype is None:
        return FLOAT64
    try:
        return arguments.dtype_in("dtype", dtype, FLOATS)
    except ValueError as error:
        raise TypeError(str(error)) from None


def operand(name: str, value: Any, kind: type = float) -> Any:
    """A number of this `kind`, which cuts a float to an int as NumPy does; or an array; or else a `Listed`."""
    if type(value) is kind:
        return value
    if is_array(value) and not (isinstance(value, np.ndarray) and value.ndim == 0):
        require_readable(name, value)
        return _as_counts(name, value) if kind is int else value
    if isinstance(value, complex | np.complexfloating):
        raise TypeError(f"{name} must be real, got {arguments.describe(value)}")
    if arguments.is_number(value) or isinstance(value, np.ndarray):
        return kind(value)
    if value is None:
        raise TypeError(f"{name} must be a number or an array, got None")
    values = host_array(name, value, FLOAT64 if kind is float else INT64)
    return values.view(Listed) if values.ndim else kind(values)


def _as_counts(name: str, array: Array) -> Array:
    """NumPy counts with bools too, and with a reduction of any dtype, which a device gives as an array."""
    dtype = spec_of(name, array).dtype
    if dtype == BOOL:
        return array * 1
    if array.shape or dtype in WITHIN_INT64:
        return array
    return standing_for(np.array(int(array.item()), INT64), array)


def vector(name: str, value: Any) -> Array:
    """An `operand` of one axis."""
    values = operand(name, value)
    if type(values) is float:
        raise TypeError(f"{name} must be a sequence or an array, got {values}")
    if len(shape := getattr(values, "shape", ())) != 1:
        raise ValueError(f"{name} must have one axis, got shape {tuple(shape)}")
    return values


def are_numbers(values: Iterable[Any]) -> bool:
    return {float, int}.issuperset(map(type, values))


def axis_of(axis: Any, axes: int) -> int:
    return int(np.lib.array_utils.normalize_axis_index(operator.index(axis), axes))
