"""Checks of the arguments that are not arrays."""

import math
import operator
import reprlib
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from .dtypes import REALS, DType, DTypeSet
from .tracing import is_symbolic

Shape = tuple[int, ...]
Size = int | Sequence[int]

WORD_MAX = 2**64 - 1
# A union written in place would be built again on each call.
_NUMBERS, _SEQUENCES = (int, float), (tuple, list)


def describe(value: object) -> str:
    if hasattr(value, "shape") and hasattr(value, "dtype") and not isinstance(value, np.generic):
        return f"an array of shape {tuple(value.shape)} and dtype {value.dtype}"
    return f"{reprlib.repr(value)} ({type(value).__name__})"


def is_number(value: object) -> bool:
    if isinstance(value, _NUMBERS):
        return True
    return value.dtype in REALS if isinstance(value, np.generic) else is_symbolic(value)


def _held(name: str, value: Any) -> Any:
    """The number in an array with no axes, of any library. Anything else comes back as it is."""
    if isinstance(value, np.generic) or getattr(value, "shape", None) != () or not hasattr(value, "item"):
        return value
    try:
        return value.item()
    except (TypeError, RuntimeError) as error:
        raise TypeError(f"{name} must be known when the call is traced, got {describe(value)}") from error


def integer(name: str, value: Any, low: float = 0, high: float = 2**63 - 1) -> int:
    if type(value) is not int:
        value = _held(name, value)
        # Its range is checked when the traced call runs.
        if type(value).__name__ == "SymInt":
            return value
        if isinstance(value, bool) or not isinstance(value, int | np.integer):
            raise TypeError(f"{name} must be an integer, got {describe(value)}")
        value = operator.index(value)
    if not low <= value <= high:
        raise ValueError(f"{name} must be in [{low}, {high}], got {value}")
    return value


def number(name: str, value: Any) -> float:
    if type(value) is float:
        return value
    if not (is_number(value) or is_number(value := _held(name, value))):
        raise TypeError(f"{name} must be a real number, got {describe(value)}")
    try:
        return float(value)
    except OverflowError:
        raise ValueError(f"{name} is too large for float64, got {describe(value)}") from None


def finite(name: str, value: Any, low: float = -math.inf) -> float:
    result = number(name, value)
    if not (math.isfinite(result) and result >= low):
        bound = f" and at least {low:g}" if math.isfinite(low) else ""
        raise ValueError(f"{name} must be finite{bound}, got {result}")
    return result


def between(name: str, value: Any, low: float, high: float) -> float:
    result = number(name, value)
    if not low <= result <= high:
        raise ValueError(f"{name} must be in [{low}, {high}], got {result}")
    return result


def axis_of(name: str, value: Any, shape: Shape) -> int:
    axis = integer(name, value, -(2**63))
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"{name} must be an axis of shape {shape}, got {axis}")
    return axis % len(shape)


def flag(name: str, value: object) -> bool:
    if value is True or value is False:
        return value
    value = _held(name, value)
    if isinstance(value, int | np.integer | np.bool_) and value in (0, 1):
        return bool(value)
    raise TypeError(f"{name} must be True or False, got {describe(value)}")


def text(name: str, value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, got {describe(value)}")
    return value


def choice(name: str, value: object, options: Collection[str]) -> str:
    if isinstance(value, str) and value in options:
        return value
    raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {text(name, value)!r}")


def shape_of(name: str, size: Any) -> Shape:
    if type(size) is int and 0 <= size < 2**63:
        return (size,)
    if isinstance(size, _SEQUENCES):
        return tuple([integer(name, length) for length in size])
    return (integer(name, size),)


def dtype_in(name: str, value: Any, allowed: DTypeSet) -> DType:
    if type(value) is str and value in allowed.by_name:
        return allowed.by_name[value]
    if type(value).__module__ == "torch" and type(value).__name__ == "dtype":
        value = str(value).removeprefix("torch.")
    try:
        dtype = np.dtype(value)
    except TypeError:
        error = ValueError if isinstance(value, str) else TypeError
        raise error(f"{name} must be {allowed.description}, got {describe(value)}") from None
    if value is None:
        raise TypeError(f"{name} must be {allowed.description}, got None")
    if dtype not in allowed:
        raise ValueError(f"{name} must be {allowed.description}, got {dtype}")
    return dtype


def place(position: int, shape: Shape, noun: str = "index") -> str:
    """Names a flat position for an error message."""
    if not shape:
        return ""
    index = tuple(int(i) for i in np.unravel_index(position, shape))
    return f" at {noun} {index[0] if len(index) == 1 else index}"
