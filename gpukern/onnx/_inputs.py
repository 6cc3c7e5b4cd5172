"""Matching a batch's arrays to the inputs that a model declares: their names, shapes and dtypes."""

import abc
import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._core import arguments
from .._core.dtypes import FLOATS
from ..backends import owner_of

Feed: TypeAlias = dict[str, np.ndarray]
# Each batch comes with what an error should call it.
NamedBatches: TypeAlias = Iterable[tuple[str, Mapping[str, Any]]]
NamedFeeds: TypeAlias = Iterable[tuple[str, Feed]]
# Smaller integers pass for counts or categories. Larger ones may be raw pixels or samples of sound.
_LEAST_RAW_PEAK = 32


class DeclaredInput(NamedTuple):
    dtype: np.dtype[Any]
    # A free dimension is its name. None if even the rank is free.
    shape: tuple[int | str, ...] | None


class OnDisk(abc.ABC):
    """An array of which only the part that is indexed is read."""

    shape: tuple[int, ...]
    fault: str | None

    @property
    @abc.abstractmethod
    def dtype(self) -> np.dtype[Any]: ...

    @abc.abstractmethod
    def __getitem__(self, index: Any) -> np.ndarray: ...


Arrays: TypeAlias = dict[str, np.ndarray | OnDisk]


def keys_for(batch: Mapping[str, Any], inputs: Mapping[str, DeclaredInput]) -> list[dict[str, str]]:
    """For each batch that this one holds, the key of each input's array. An .npy file's array has the key ""."""
    if not isinstance(batch, Mapping):
        raise TypeError(f"a batch must be a dict with the keys {list(inputs)}, got {arguments.describe(batch)}")
    keys = list(batch)
    missing = [name for name in inputs if name not in batch]
    if not missing:
        return [{name: name for name in inputs}]
    if len(inputs) == 1:
        # These are the names that numpy.savez(file, *batches) gives.
        if len(keys) == 1 or (keys and all(re.fullmatch(r"arr_\d+", str(key)) for key in keys)):
            _require_alike(batch)
            return [{missing[0]: key} for key in keys]
        fitting = _fitting(batch, inputs[missing[0]].shape)
        if len(fitting) == 1:
            return [{missing[0]: fitting[0]}]
    if keys == [""]:
        raise ValueError(f"this is one array, but the model's inputs are {list(inputs)}; save them by name in an .npz")
    faults = [f"{name!r} is missing" for name in missing]
    faults += [f"{key!r} is not one of them" for key in keys if key not in inputs]
    raise ValueError(f"the model's inputs are {', '.join(map(repr, inputs))}, but {' and '.join(faults[:5])}")


def _fitting(batch: Mapping[str, Any], wanted: tuple[int | str, ...] | None) -> list[str]:
    """The keys that may hold any number of rows of the input, or else one row. Lists cannot be ruled out."""
    if not wanted:
        return list(batch)
    rows = [key for key, x in batch.items() if not hasattr(x, "shape") or fits(x.shape, ("any", *wanted[1:]))]
    # A row with one axis would look like labels.
    return rows or [key for key, x in batch.items() if len(wanted) > 2 and fits(x.shape, wanted[1:])]


def _require_alike(batches: Mapping[str, Any]) -> None:
    """numpy.savez(file, x, labels) gives the same names as numpy.savez(file, *batches)."""
    if len(batches) > 1:
        arrays = {key: as_array(value) for key, value in batches.items()}
        kinds = {(len(x.shape), x.dtype.kind): f"{key!r} is {x.dtype} of shape {x.shape}" for key, x in arrays.items()}
        if len(kinds) > 1:
            found = " and ".join(list(kinds.values())[:2])
            raise ValueError(f"arrays without names are taken for batches, but {found}; give the input its name")


def as_array(value: Any) -> np.ndarray | OnDisk:
    if isinstance(value, OnDisk):
        if value.fault:
            raise ValueError(value.fault)
        return value
    owner = owner_of(value)
    return np.asarray(owner.memory.download(value) if owner else value)


def fits(shape: arguments.Shape, wanted: tuple[int | str, ...] | None) -> bool:
    if wanted is None:
        return True
    return len(shape) == len(wanted) and all(isinstance(n, str) or n == m for n, m in zip(wanted, shape, strict=True))


def require_shape(name: str, shape: arguments.Shape, wanted: tuple[int | str, ...] | None) -> None:
    if wanted is not None and not fits(shape, wanted):
        hint = "; is an axis missing?" if len(shape) == len(wanted) - 1 else ""
        raise ValueError(f"input {name!r} must have shape ({', '.join(map(str, wanted))}), got {shape}{hint}")


def converted(name: str, array: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    """A copy of the array as ONNX Runtime takes it. A copy, because loaders reuse their buffers."""
    if dtype.kind == "O" and array.dtype.kind in "OU":
        return array.astype(object)
    is_float = array.dtype.kind == "f" or array.dtype in FLOATS
    if dtype.kind == "O" or not (is_float or array.dtype.kind in "biu"):
        raise TypeError(f"input {name!r} must be {'text' if dtype.kind == 'O' else dtype}, got {array.dtype}")
    if dtype.kind == "f" and _looks_raw(array):
        # They would calibrate, and compare well, on a range that the model never sees in use.
        raise TypeError(
            f"input {name!r} must be {dtype}, got {array.dtype}; preprocess it as for inference, and pass floats: "
            f"integers from {array.min()} to {array.max()} look like raw pixels or samples"
        )
    with np.errstate(all="ignore"):
        result = array.astype(dtype, order="C")
        lost = np.isnan(result) | (np.isinf(result) & (result != array)) if dtype.kind == "f" else result != array
    if lost.any():
        first = int(lost.argmax())
        where = arguments.place(first, array.shape)
        raise ValueError(f"input {name!r} must hold numbers that fit {dtype}, got {array.flat[first]}{where}")
    return result


def _looks_raw(array: np.ndarray) -> bool:
    if array.dtype.kind not in "iu" or not array.size:
        return False
    peak = max(-int(array.min()), int(array.max()))
    if array.dtype == np.uint8:
        return peak > 1
    # One int64 for each row is a setting, such as a diffusion model's time step.
    return peak >= _LEAST_RAW_PEAK and (array.ndim > 1 or array.dtype.itemsize <= 2)


def rows_of(feed: Feed, rows: slice | np.ndarray) -> Feed:
    """Inputs with no axes go with any rows."""
    return {name: array[rows] if array.ndim else array for name, array in feed.items()}
