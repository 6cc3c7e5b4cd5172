"""The adapter for Dask's arrays. Each chunk of the split is a piece, and results are lazy."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NoReturn

import dask.array as da
import numpy as np

from .._core.arguments import Shape
from .._core.dtypes import bytes_of, stored
from .._core.keys import Key, Rng, take_key
from .._core.operation import Call, Spec, describe
from .._core.splits import NEVER_CUT, Axes, Split
from ..backends import HOST, owner_of
from . import eager
from .kinds import Listed, typed
from .pieces import arrays_in, through_parts, with_totals

LIBRARY = "Dask"
Chunks = tuple[tuple[int, ...], ...]
# How many pieces one task merges.
_FAN_IN = 8
# Dask's size for a chunk that spans its axis.
_WHOLE_AXIS = -1
# The meta of an array whose chunks are not arrays.
_OBJECTS = np.empty(0, object)


def spec_of(name: str, array: Any) -> Spec:
    if math.isnan(array.size):
        raise ValueError(f"{name} has chunks of unknown size: call its compute_chunk_sizes()")
    return Spec(array.shape, array.dtype)


def require_readable(name: str, array: Any) -> NoReturn:
    raise TypeError(f"{name} cannot be a Dask array here: compute it first")


require_writable = require_readable


def one_key(rng: Rng, array: Any) -> Key:
    return take_key(rng)


def _downloaded(chunk: Any) -> Any:
    return eager.to_host("a chunk", chunk) if owner_of(chunk) else chunk


def on_host(array: Any) -> Any:
    if isinstance(array._meta, np.ndarray | np.generic):
        return array
    return array.map_blocks(_downloaded, meta=np.empty((0,) * array.ndim, array.dtype))


def apply(call: Call, differentiable: bool = False) -> list[Any]:
    if call.out is not None or call.op.mutates:
        raise TypeError(f"{(*call.op.mutates, 'out')[0]} cannot be used with Dask arrays, whose results are lazy")
    description = _, results, split = describe(call, spec_of)
    split.origin(call.offset, call.full_shape, split.shape)
    chunks = _chunks(call, split)
    is_reduced = any(len(chunks[axis]) > 1 for axis in split.reduced)
    if split.through and is_reduced:
        return through_parts(call, description, apply)
    pieces = _pieces(with_totals(call.keyed(), description, apply), split, chunks)
    if split.merge and is_reduced:
        merge = functools.partial(_merge, split.merge)
        options = {"concatenate": False, "keepdims": True, "split_every": _FAN_IN, "dtype": object, "meta": _OBJECTS}
        pieces = da.reduction(pieces, merge, merge, split.reduced, **options)
    metas = [array._meta for array in arrays_in(call, da.Array) if not isinstance(array._meta, np.ndarray | np.generic)]
    return [_result(pieces, i, spec, split, chunks, metas) for i, spec in enumerate(results)]


def _chunks(call: Call, split: Split) -> Chunks:
    """Along each axis, those of the first Dask array that spans it, moved to where a cut is allowed."""
    wanted: dict[int, Any] = {}
    for name, axes in split.arrays.items():
        for along, lengths in zip(axes, getattr(call.arrays[name], "chunks", ()), strict=False):
            if along and along.per_multiple:
                lengths = tuple(-(-n // along.per_multiple) * split.multiples[along.axis] for n in lengths)
            if along:
                wanted.setdefault(along.axis, lengths)
    sizes: list[Any] = []
    for axis, (multiple, length) in enumerate(zip(split.multiples, split.shape, strict=True)):
        if multiple == NEVER_CUT or 0 in split.shape:
            sizes.append(_WHOLE_AXIS)
        elif axis in wanted:
            sizes.append(_moved_to_multiples(wanted[axis], multiple, length))
        else:
            sizes.append("auto")
    found = da.core.normalize_chunks(tuple(sizes), split.shape, dtype=np.float64)
    return tuple(map(_moved_to_multiples, found, split.multiples, split.shape))


def _moved_to_multiples(lengths: Sequence[int], multiple: int, length: int) -> tuple[int, ...]:
    ends = {min(end + -end % (multiple or 1), length) for end in itertools.accumulate(lengths)}
    return tuple(np.diff(sorted({0, *ends, length})).tolist()) or (0,)


def _own_chunks(shape: Shape, axes: Axes, split: Split, chunks: Chunks) -> Chunks:
    return tuple(
        tuple(split.stretch(along, n) for n in chunks[along.axis]) if along else (length,)
        for length, along in zip(shape, axes, strict=True)
    )


def _labels(axes: Axes, name: str) -> tuple[str, ...]:
    return tuple(f"axis {along.axis}" if along else f"{name} {i}" for i, along in enumerate(axes))


def _location(block_info: Any = None) -> Any:
    # In an array, since Dask would take a tuple for a task.
    return np.array(block_info[None]["array-location"], np.int64).reshape(-1, 2)


def _pieces(call: Call, split: Split, chunks: Chunks) -> Any:
    """An array with a chunk for each piece, which holds the list of its results."""
    all_labels = tuple(f"axis {axis}" for axis in range(len(chunks)))
    locations = da.map_blocks(_location, chunks=chunks, meta=_OBJECTS) if chunks else np.empty((0, 2), np.int64)
    pairs = [locations, all_labels if chunks else None]
    kept = call.arrays.copy()
    names = [name for name, array in kept.items() if isinstance(array, da.Array) or any(split.arrays.get(name, ()))]
    for name in names:
        array = kept.pop(name)
        axes = split.arrays.get(name, (None,) * array.ndim)
        own = _own_chunks(array.shape, axes, split, chunks)
        if not isinstance(array, da.Array):
            array = da.from_array(array, own, name=False, asarray=False)
        elif not array.size:
            # rechunk would leave empty chunks in place, or make NumPy's of CuPy's.
            array = da.from_array(np.empty_like(array._meta, shape=array.shape), own, name=False, asarray=False)
        pairs += [array.rechunk(own), _labels(axes, name)]
    run = functools.partial(_run_piece, call.changed(arrays=kept), split.shape, names)
    return da.blockwise(run, all_labels, *pairs, align_arrays=False, meta=_OBJECTS, token=f"gpukern-{call.op.name}")


def _only(nested: Any) -> Any:
    """Dask wraps a chunk in a list for each axis that the result lacks."""
    return _only(nested[0]) if type(nested) is list else nested


def _run_piece(call: Call, whole: Shape, names: Sequence[str], location: Any, *parts: Any) -> tuple[Any, ...]:
    arrays, chunks = call.arrays.copy(), list(map(_only, parts))
    is_on_a_device = any(owner_of(chunk) not in (None, HOST) for chunk in chunks)
    for name, chunk in zip(names, chunks, strict=True):
        # Thresholds and scales are reduced on the host, and go with the chunks of any device.
        is_scalar = isinstance(chunk, np.ndarray | np.generic) and not chunk.ndim
        follows = is_scalar or (is_on_a_device and type(chunk) is np.ndarray)
        arrays[name] = np.asarray(chunk).view(Listed) if follows else chunk
    corner, ends = (tuple(column) for column in location.T.tolist())
    shape = tuple(end - start for start, end in zip(corner, ends, strict=True))
    try:
        return tuple(eager.apply(call.cut(whole, corner, shape, arrays)))
    except ValueError as error:
        if any(corner):
            error.args = (f"{error}, in the chunk that starts at {corner if any(corner[1:]) else corner[0]}",)
        raise


def _merge(merge: Any, nested: Any, axis: Any = None, keepdims: bool = True, computing_meta: bool = False) -> Any:
    if computing_meta or type(nested) is not list:
        return nested
    pieces = list(da.core.flatten(nested))
    return tuple(merge(*map(np.stack, zip(*pieces, strict=True))))


def _pick(index: int, nested: Any) -> Any:
    return _only(nested)[index]


def _result(pieces: Any, index: int, spec: Spec, split: Split, chunks: Chunks, device_metas: Sequence[Any]) -> Any:
    axes = split.results[index]
    own, labels = _own_chunks(spec.shape, axes, split, chunks), _labels(axes, "result")
    all_labels = tuple(f"axis {axis}" for axis in range(len(chunks)))
    # Along the other axes the pieces agree, or have been merged into one.
    if any(label not in labels for label in all_labels):
        pieces = pieces.blocks[tuple(slice(None) if label in labels else 0 for label in all_labels)]
    empty = (0,) * len(spec.shape)
    meta = (
        typed(np.empty_like(bytes_of(device_metas[0]), stored(spec.dtype), shape=empty), spec.dtype)
        if device_metas
        else np.empty(empty, spec.dtype)
    )
    lengths = dict(zip(labels, own, strict=True))
    new_axes = {label: lengths[label] for label in labels if label not in all_labels}
    pick = functools.partial(_pick, index)
    return da.blockwise(
        pick, labels, pieces, all_labels, new_axes=new_axes, adjust_chunks=lengths, meta=meta, token="gpukern"
    )
