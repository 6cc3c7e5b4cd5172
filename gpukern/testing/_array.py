"""An array in the host's memory that allows and refuses what CuPy's does."""

import functools
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .._core.dtypes import BFLOAT16
from .._interop.float8 import Float8Array

_ATTRIBUTES = {"shape", "ndim", "size", "dtype", "itemsize", "nbytes", "strides", "flags"}
# These give what the host can use, and so wait on a GPU.
_TO_THE_HOST = {"item", "tolist", "tobytes", "tofile", "dump", "dumps"}
_NOT_IN_CUPY = {"byteswap", "ctypes", "data", "getfield", "resize", "setfield", "setflags", "to_device"}
_OPTIONS_NOT_IN_CUPY = {"where", "initial", "stable", "correction", "mean", "sorted"}
# The only ufuncs that have these methods.
_UFUNCS_WITH = {"reduce": (np.add, np.multiply), "accumulate": (np.add, np.multiply), "reduceat": (np.add,)}
# For each of NumPy's functions that CuPy has, the one that works on these arrays. _namespace.py fills it.
COUNTERPARTS: dict[Any, Callable[..., Any]] = {}


def require_dtype(dtype: np.dtype[Any]) -> None:
    if not (dtype == BFLOAT16 or (dtype.isbuiltin == 1 and dtype.char in "?bhilqBHILQefdFD")):
        raise ValueError(f"Unsupported dtype {dtype}")


def on_device(result: Any) -> Any:
    """Whatever NumPy gave, with its arrays and scalars on the device."""
    if isinstance(result, np.ndarray | np.generic):
        require_dtype(result.dtype)
        return ndarray(np.asarray(result))
    if isinstance(result, tuple) and hasattr(result, "_make"):
        return result._make(map(on_device, result))
    return type(result)(map(on_device, result)) if type(result) in (tuple, list) else result


def on_host(value: Any, may_be_host: bool = False) -> Any:
    """An argument, with the values of its device arrays. Unless `may_be_host`, a NumPy array is refused."""
    if isinstance(value, ndarray):
        return value._values
    if isinstance(value, Float8Array) or (isinstance(value, np.ndarray) and not may_be_host):
        refuse(value)
    return type(value)(on_host(item, may_be_host) for item in value) if type(value) in (tuple, list) else value


def refuse(value: Any) -> NoReturn:
    raise TypeError(f"Unsupported type {type(value)}: move it to the device with xp.asarray")


def require_host_shape(shape: Any) -> None:
    if any(isinstance(length, ndarray) for length in (shape if isinstance(shape, tuple | list) else [shape])):
        raise TypeError("an array on a device cannot be interpreted as an integer: pass int(...) of it")


def _require_in_cupy(function: Callable[..., Any], options: dict[str, Any]) -> None:
    name, owner = getattr(function, "__name__", ""), getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc) and owner not in _UFUNCS_WITH.get(name, [owner]):
        raise NotImplementedError(f"CuPy has no {owner.__name__}.{name}")
    is_random = isinstance(owner, np.random.Generator | np.random.RandomState)
    if (lacked := options.keys() & _OPTIONS_NOT_IN_CUPY) and not (is_random or function is np.copyto):
        raise TypeError(f"CuPy's {name} has no option {lacked.pop()!r}")
    if name in ("sort", "argsort") and options.get("kind") not in (None, "stable"):
        raise ValueError("kind can only be None or 'stable'")


def call(function: Callable[..., Any], args: Any, options: dict[str, Any], may_be_host: bool = False) -> Any:
    _require_in_cupy(function, options)
    result = function(*on_host(args, may_be_host), **{name: on_host(own, may_be_host) for name, own in options.items()})
    # A function that gives back an argument, as one with `out` does, gives that very array.
    given = (*args, *options.values())
    return next((own for own in given if isinstance(own, ndarray) and own._values is result), on_device(result))


def call_ufunc(ufunc: Callable[..., Any], *args: Any, **options: Any) -> Any:
    for value in args:
        if isinstance(value, list | tuple | range):
            refuse(value)
    out = options.get("out")
    if type(out) is tuple and len(out) == 1:
        options["out"] = out[0]
    return call(ufunc, args, options)


def _host_index(index: Any) -> tuple[Any, ...]:
    items = on_host(index if type(index) is tuple else (index,), may_be_host=True)
    return tuple(slice(*on_host((own.start, own.stop, own.step))) if type(own) is slice else own for own in items)


class Indexed:
    """One of NumPy's objects that are indexed for an array, such as `r_` or `flat`."""

    def __init__(self, source: Any) -> None:
        self._source = source

    def __getitem__(self, index: Any) -> Any:
        return on_device(self._source[on_host(index)])

    def __setitem__(self, index: Any, value: Any) -> None:
        self._source[on_host(index)] = on_host(value)


class ndarray(NDArrayOperatorsMixin):
    __slots__ = ("_values",)
    __array_priority__ = 100.0
    __hash__ = None  # type: ignore[assignment]
    device = SimpleNamespace(id=0, synchronize=lambda: None)

    def __init__(self, values: np.ndarray) -> None:
        self._values = values

    def get(self, stream: None = None, order: Any = "C", out: np.ndarray | None = None, blocking: bool = True) -> Any:
        if out is None:
            return np.array(self._values, order=order)
        np.copyto(out, self._values)
        return out

    def set(self, arr: np.ndarray, stream: None = None) -> None:
        if not isinstance(arr, np.ndarray) or arr.dtype != self.dtype:
            raise TypeError(f"Only a numpy.ndarray of dtype {self.dtype} can be set to this array")
        if arr.shape != self.shape:
            raise ValueError(f"Shape mismatch. Old shape: {self.shape}, new shape: {arr.shape}")
        self._values[...] = arr

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in _NOT_IN_CUPY:
            raise AttributeError(f"an array on a device has no attribute {name!r}")
        found = getattr(self._values, name)
        if name in _ATTRIBUTES or name in _TO_THE_HOST:
            return found
        if name == "flat":
            return Indexed(found)
        return (lambda *args, **options: self._method(name, args, options)) if callable(found) else on_device(found)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("shape", "real", "imag"):
            setattr(self._values, name, on_host(value))
        else:
            super().__setattr__(name, value)

    def _method(self, name: str, args: Any, options: dict[str, Any]) -> Any:
        for shape in args if name == "reshape" else ():
            require_host_shape(shape)
        return call(getattr(np.ndarray, name), (self, *args), options, may_be_host=name == "take")

    def __array__(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("Implicit conversion to a NumPy array is not allowed. Use gk.to_numpy, or .get()")

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **options: Any) -> Any:
        if getattr(np, ufunc.__name__, None) is ufunc and ufunc not in COUNTERPARTS:
            return NotImplemented
        return call_ufunc(getattr(ufunc, method), *args, **options)

    def __array_function__(self, function: Any, types: Any, args: Any, options: dict[str, Any]) -> Any:
        return COUNTERPARTS[function](*args, **options) if function in COUNTERPARTS else NotImplemented

    def __getitem__(self, index: Any) -> "ndarray":
        index = _host_index(index)
        # One element is a view too.
        return ndarray(self._values[index if any(item is ... for item in index) else (*index, ...)])

    def __setitem__(self, index: Any, value: Any) -> None:
        is_basic = not any(isinstance(item, ndarray | np.ndarray | list) for item in np.index_exp[index])
        if is_basic and (isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim)):
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill: move it to the device with xp.asarray")
        self._values[_host_index(index)] = on_host(value, may_be_host=True)

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator["ndarray"]:
        return (self[i] for i in range(len(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        return ndarray, (self._values.copy(),)

    def __format__(self, format: str) -> str:
        return self._values.__format__(format)


def _of_the_values(name: str) -> Callable[[ndarray], Any]:
    return functools.wraps(getattr(np.ndarray, name))(lambda self: getattr(self._values, name)())


for _name in ("__bool__", "__int__", "__float__", "__complex__", "__repr__", "__str__"):
    setattr(ndarray, _name, _of_the_values(_name))
