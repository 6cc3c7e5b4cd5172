"""Choosing and shuffling. A kernel draws indices, and the array's own library moves the items."""

import dataclasses
import functools
import math
import operator
from collections.abc import Callable, MutableSequence
from typing import Any

import numpy as np

from ..._core import arguments
from ..._core.data_checks import BadData, element, require_within
from ..._core.dtypes import FLOATS, INT64
from ..._core.operation import Args, Input, Op, Spec
from ..._core.shapes import as_matrix
from ..._core.splits import uncut
from ..._interop import Listed, beside, in_library, is_array, require_readable, require_writable, spec_of, to_host
from ..._interop.placing import made_beside
from ...backends.interface import Array, Computer, Origin, Stream
from .._categorical import MULTINOMIAL
from .integers import between
from .operands import Source, axis_of, host_array, read_if_scalar, shape_of, vector


def _shuffle_decks(backend: Computer, results: list[Array], args: Args, stream: Stream, origin: Origin) -> None:
    if results[0].size:
        backend.shuffle_decks(results[0].reshape(args.rows, args.draws), args.cards, stream)


_SHUFFLE = Op(
    "Generator.shuffle", {}, lambda args: [Spec((args.rows * args.draws,), INT64)], _shuffle_decks, uncut, traced=False
)


# How far from 1 floats of each size may sum: the square root of their precision, as in NumPy.
_TOLERANCES = {2: 2.0**-5, 4: 2.0**-11.5, 8: 2.0**-26}


def _check_probabilities(backend: Computer, args: Args) -> None:
    p = args.weights
    tolerance = _TOLERANCES[p.itemsize if p.dtype in FLOATS else 8]
    require_within(backend, "p", p, 0, 1 + tolerance, "be in [0, 1]")
    remainder = backend.remainders(as_matrix(p), p.size, None, 0.0)
    if backend.find_outside(remainder, -tolerance, tolerance) is not None:
        raise BadData(f"p must sum to 1, got {1 - element(remainder, 0)}")
    if not args.distinct:
        return
    counts = backend.count_positive(as_matrix(p))
    if backend.find_outside(counts, args.draws, math.inf) is not None:
        raise BadData(
            f"p must have {args.draws} positive values for that size without replacement, got {element(counts, 0)}"
        )


_WEIGHTED = dataclasses.replace(
    MULTINOMIAL, name="Generator.choice", inputs={"weights": Input(label="p")}, check=_check_probabilities, traced=False
)


def _items(name: str, value: Any) -> Array:
    """An array of any dtype. What is not one becomes a `Listed`."""
    if not is_array(value):
        return host_array(name, value).view(Listed)
    require_readable(name, value)
    # A matrix would keep two axes through every reshape.
    return np.asarray(value) if isinstance(value, np.matrix) else value


def _taken(items: Array, indices: Array, axis: int) -> Array:
    if type(items) is Listed:
        items = np.asarray(items)
        if not isinstance(indices, np.ndarray) and _is_numeric(items):
            items = in_library(items, indices)
    if isinstance(items, np.ndarray):
        return items.take(indices if isinstance(indices, np.ndarray) else to_host("the indices", indices), axis)
    return items[(slice(None),) * axis + (indices,)]


def _is_numeric(items: np.ndarray) -> bool:
    """Whether a device can hold it."""
    return items.dtype.kind in "biuf" and items.itemsize <= 8


def _indices(source: Source, items: Array | None, count: int, make: Callable[..., Array]) -> Array:
    """The `count` results of make(device=...) or make(out=...), where they are needed for `items`."""
    if items is None or type(items) is Listed:
        return make(device=(source if items is None or _is_numeric(items) else source.on_host()).device)
    return made_beside(items, (count,), INT64, make)


def _shuffled(source: Source, items: Array | None, cards: int, draws: int, rows: int = 1) -> Array:
    static = {"rows": rows, "draws": draws, "cards": cards}
    return _indices(source, items, rows * draws, functools.partial(source.draw, _SHUFFLE, {}, static, "shuffle"))


def choice(source: Source, a: Any, size: Any, replace: bool, p: Any, axis: int) -> Any:
    items, shape = _items("a", a), shape_of(size)
    count = math.prod(shape or ())
    if items.ndim:
        axis = axis_of(axis, items.ndim)
        length = items.shape[axis]
    else:
        try:
            length, items = operator.index(items.item()), None
        except TypeError:
            raise ValueError(f"a must be a sequence or an integer, got {arguments.describe(a)}") from None
    if count and not 0 < length < 2**63:
        raise ValueError(f"a must have from 1 to 2**63 - 1 items, unless none is drawn; got {length}")
    if count > max(length, 0) and not replace:
        raise ValueError(f"size must be at most the {length} items of a without replacement, got {size}")
    if shape is None and (items is None or items.ndim == 1):
        source = source.on_host()

    if p is not None and (length or len(p)):
        indices = _by_weight(source, items, length, count, replace, p)
    elif replace:
        indices = _indices(source, items, count, functools.partial(between, source, 0, max(length, 1) - 1, (count,)))
    else:
        indices = _shuffled(source, items, length, count)

    if items is None:
        chosen = indices.reshape(shape or ())
        return chosen.item() if shape is None and isinstance(chosen, np.ndarray) else chosen
    chosen = _taken(items, indices, axis).reshape((*items.shape[:axis], *(shape or ()), *items.shape[axis + 1 :]))
    return chosen[()] if shape is None and isinstance(chosen, np.ndarray) and not chosen.ndim else chosen


def _by_weight(source: Source, items: Array | None, length: int, count: int, replace: bool, p: Any) -> Array:
    weights = vector("p", p)
    if weights.shape[0] != length:
        raise ValueError(f"p must have one value for each of the {length} items of a, got {weights.shape[0]}")
    distinct = not replace and count > 1
    stream = "multinomial without replacement" if distinct else "multinomial"
    make = functools.partial(
        source.draw, _WEIGHTED, {"weights": weights}, {"draws": count, "distinct": distinct}, stream
    )
    if type(weights) is Listed:
        return _indices(source, items, count, make)
    return make() if items is None or isinstance(items, np.ndarray) else beside(make(), items)


def permutation(source: Source, x: Any, axis: int) -> Array:
    if isinstance(x := read_if_scalar(x), int | np.integer):
        cards = max(int(x), 0)
        return _shuffled(source, None, cards, cards)
    items = _items("x", x)
    axis = axis_of(axis, items.ndim)
    return _taken(items, _shuffled(source, items, items.shape[axis], items.shape[axis]), axis)


def _require_writable(name: str, array: Array) -> None:
    if not isinstance(array, np.ndarray):
        require_writable(name, array)
    elif not array.flags.writeable:
        raise ValueError(f"{name} is read-only")


def shuffle(source: Source, x: Any, axis: int) -> None:
    if is_array(x):
        if not x.ndim:
            raise TypeError("x must have an axis to shuffle along")
        _require_writable("x", x)
        x[...] = permutation(source, x, axis)
        return
    if not isinstance(x, MutableSequence):
        raise TypeError(f"x must be an array or a mutable sequence, got {arguments.describe(x)}: use permutation(x)")
    if axis != 0:
        raise NotImplementedError("only an array can be shuffled along another axis than 0")
    items = list(x)
    for place, index in enumerate(permutation(source.on_host(), len(items), 0).tolist()):
        x[place] = items[index]


def permuted(source: Source, x: Any, axis: int | None, out: Array | None) -> Array:
    items = _items("x", x)
    if out is not None:
        _require_fits(out, items)
    lines = items.reshape(-1) if axis is None else items.swapaxes(axis := axis_of(axis, items.ndim), -1)
    cards = lines.shape[-1]
    indices = _shuffled(source, items if out is None else out, cards, cards, math.prod(lines.shape[:-1]))
    result = _taken(lines.reshape(-1), indices, 0)
    result = result.reshape(items.shape) if axis is None else result.reshape(lines.shape).swapaxes(axis, -1)
    if out is None:
        return result
    out[...] = result
    return out


def _require_fits(out: Any, items: Array) -> None:
    if not is_array(out):
        raise TypeError(f"out must be an array, got {arguments.describe(out)}")
    _require_writable("out", out)
    if tuple(out.shape) != tuple(items.shape):
        raise ValueError(f"out must have the same shape as x, {tuple(items.shape)}, got {tuple(out.shape)}")
    given, wanted = spec_of("x", items).dtype, spec_of("out", out).dtype
    if not np.can_cast(given, wanted):
        raise TypeError(f"Cannot cast x of {given} safely to out of {wanted}")
