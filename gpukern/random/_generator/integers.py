"""Integers of any dtype."""

from typing import Any

import numpy as np

from ..._core.arguments import Shape
from ..._core.dtypes import BOOL, FLOAT32, INT64, INTEGERS, UINT8, WITHIN_INT64, DType
from ..._interop import Listed, is_array, require_readable, spec_of, to_host
from ..._interop.placing import standing_for
from ...backends.interface import Array
from .._elementwise import INTEGERS as DRAW_INTEGERS
from .._laws import law_options
from .operands import Source, are_numbers, host_array, shape_of

_LIMITS = {dtype: (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)) for dtype in INTEGERS} | {BOOL: (0, 1)}


def between(source: Source, low: Any, last: Any, shape: Shape | None, dtype: DType = INT64, **call: Any) -> Array:
    """From `low` to `last`, both included. They are valid, and go to the kernel as the bits of an int64."""
    return _draw(source, "ClosedIntegers", low, last, shape, dtype, check=False, **call)


def _draw(source: Source, law: Any, low: Any, high: Any, shape: Shape | None, dtype: DType, **call: Any) -> Array:
    static = law_options(law, shape, None, {"result": dtype, "precision": FLOAT32})
    return source.draw(DRAW_INTEGERS, {"low": low, "high": high}, static, "integers", **call)


def integers(source: Source, low: Any, high: Any, size: Any, dtype: Any, endpoint: bool) -> Any:
    result, shape = np.dtype(dtype), shape_of(size)
    if not result.isnative:
        raise ValueError(f"dtype must have this machine's byte order, got {result}")
    if result not in _LIMITS:
        raise TypeError(f"dtype must be an integer type or bool, got {result}")
    low, high = (0, _bound("high", low)) if high is None else (_bound("low", low), _bound("high", high))
    excluded = int(not endpoint)
    is_scalar = shape is None and are_numbers((low, high))
    if shape is not None and 0 in shape:
        # With nothing to draw, NumPy takes any bounds.
        low = 0 if type(low) is int else low * 0
        high = 1 if type(high) is int else high * 0 + 1
    has_array = any(type(bound) not in (int, Listed) for bound in (low, high))
    if has_array and _can_stay(low, result) and _can_stay(high, result):
        return _draw(source, "Integers" if excluded else "ClosedIntegers", low, high, shape, result)
    least, last = _closed_bounds(low, high, excluded, result)
    drawn = between(source.on_host() if is_scalar else source, least, last, shape, UINT8 if result == BOOL else result)
    if result == BOOL:
        drawn = drawn.view(BOOL) if isinstance(drawn, np.ndarray) else drawn != 0
    if is_scalar:
        return drawn.item() if dtype is int or dtype is bool else drawn[()]
    return drawn


def _bound(name: str, value: Any) -> Any:
    """An int, an array, or a `Listed`, which may hold Python's own integers."""
    if type(value) is int:
        return value
    if is_array(value) and not isinstance(value, np.ndarray):
        require_readable(name, value)
        return value
    values = host_array(name, value)
    if not values.ndim:
        return int(values.item())
    # A list of large integers would have been rounded to float64.
    return standing_for(values if values.dtype.kind in "iu" else host_array(name, value, object), value)


def _can_stay(bound: Any, result: DType) -> bool:
    """Whether the kernel can read and check this bound as it is."""
    fits = -(2**63) <= bound < 2**63 if type(bound) is int else spec_of("a bound", bound).dtype in WITHIN_INT64
    return fits and result in WITHIN_INT64


def _closed_bounds(low: Any, high: Any, excluded: int, dtype: DType) -> list[Any]:
    """The least and the greatest integer for `between`, checked exactly on the host."""
    (lowest, highest), least, end = _LIMITS[dtype], _on_host(low), _on_host(high)
    # NumPy's own words come first, for programs that look for them.
    if type(low) is int and low == 0:
        empty = "high <= 0" if excluded else "high < 0"
    else:
        empty = "low >= high" if excluded else "low > high"
    faults = {
        f"low is out of bounds for {dtype}": least < lowest,
        f"high is out of bounds for {dtype}": end > highest + excluded,
        f"{empty} leaves no integer to draw": least >= end if excluded else least > end,
    }
    for rule, is_broken in faults.items():
        if is_broken is not False and np.any(is_broken):
            place = np.argmax(np.broadcast_arrays(is_broken, least, end)[0])
            first, second = (bound.flat[place] for bound in np.broadcast_arrays(least, end))
            raise ValueError(f"{rule}, got low={first} and high={second}")
    return [_as_bits(least, 0, low), _as_bits(end, excluded, high)]


def _on_host(bound: Any) -> Any:
    if type(bound) is int:
        return bound
    values = np.asarray(bound) if isinstance(bound, np.ndarray) else to_host("a bound", bound)
    return values if values.dtype.kind in "iu" else np.asarray(np.frompyfunc(int, 1, 1)(values), object)


def _as_bits(values: Any, less: int, given: Any) -> Any:
    if type(values) is int:
        return (values - less + 2**63) % 2**64 - 2**63
    wrapped = (values + 2**63) % 2**64 - 2**63 if values.dtype == object else values
    return standing_for(np.subtract(np.asarray(wrapped).astype(INT64), less, out=np.empty(values.shape, INT64)), given)
