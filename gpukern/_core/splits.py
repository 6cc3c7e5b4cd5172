"""How an operation may be cut into pieces whose results make up the whole's. Dask, DTensor and vmap work from this."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from .arguments import Shape, Size
from .shards import Offset, Origin, first_position, origin_of

NEVER_CUT = 0


class Along(NamedTuple):
    """An array's axis that runs along `axis` of the split. It has an entry for each place there, or `per_multiple`
    entries for each of that axis's multiples."""

    axis: int
    per_multiple: int | None = None


# One entry for each axis of an array. With None, every piece gets that axis whole.
Axes: TypeAlias = tuple[Along | None, ...]


@dataclasses.dataclass(frozen=True)
class Split:
    # The places that are shared out among pieces. `offset` and `full_shape` refer to this shape.
    shape: Shape
    # A cut along an axis falls on a multiple of its entry.
    multiples: tuple[int, ...]
    # An array that is not here goes whole to every piece.
    arrays: dict[str, Axes]
    results: Sequence[Axes]
    origin: Callable[[Offset, Size | None, Shape], Origin] = origin_of
    # (op, names): these inputs are missing, and depend on all the data. The op gives them, from the same arguments.
    totals: tuple[Any, tuple[str, ...]] | None = None
    # merge(*parts) reduces each result over a new first axis, along which the pieces' results are stacked.
    merge: Callable[..., Sequence[Any]] | None = None
    # (op, finish): results that cannot be merged are finish(args, *results of the op), whose own can.
    through: tuple[Any, Callable[..., Sequence[Any]]] | None = None

    @property
    def reduced(self) -> tuple[int, ...]:
        """The axes along which no result runs."""
        kept = {along.axis for axes in self.results for along in axes if along}
        return tuple(axis for axis in range(len(self.shape)) if axis not in kept)

    def stretch(self, along: Along, length: int) -> int:
        """The entries of an array's axis for a piece of `length`."""
        if along.per_multiple is None:
            return length
        return -(-length // self.multiples[along.axis]) * along.per_multiple


def broadcast_axes(own: Shape, shape: Shape) -> Axes:
    """The axes of an array of shape `own` that broadcasts to `shape`."""
    first = len(shape) - len(own)
    return tuple(Along(axis) if n == shape[axis] else None for axis, n in enumerate(own, first))


def _shapes(args: Any, names: Sequence[str]) -> dict[str, Shape]:
    return {name: value.shape for name in names if hasattr(value := getattr(args, name), "shape")}


def _result_axes(results: Sequence[Any], shape: Shape) -> list[Axes]:
    """A result starts with the split's axes, unless it is a scalar."""
    leading = broadcast_axes(shape, shape)
    return [(*leading, *[None] * (len(result.shape) - len(shape))) if result.shape else () for result in results]


class Elementwise:
    """Any box of the first result is a piece. The arrays `names` broadcast to it."""

    def __init__(self, *names: str) -> None:
        self._names = names

    def __call__(self, args: Any, results: Sequence[Any]) -> Split:
        shape = results[0].shape
        arrays = {name: broadcast_axes(own, shape) for name, own in _shapes(args, self._names).items()}
        return Split(shape, (1,) * len(shape), arrays, _result_axes(results, shape))


class Rows:
    """Rows lie along the last axis of the arrays `names`, and `per_row` have one value for each. `offset` counts along
    axis 0, so no other axis is cut.

    The rows' shape is that of the first array, or `shape(args)`. The stream has `positions_each(args)` for a row.
    """

    def __init__(
        self,
        *names: str,
        per_row: Sequence[str] = (),
        shape: Callable[[Any], Shape] | None = None,
        positions_each: Callable[[Any], int] = lambda _: 1,
    ) -> None:
        self._names = names
        self._per_row = per_row
        self._shape = shape
        self._positions_each = positions_each

    def __call__(self, args: Any, results: Sequence[Any]) -> Split:
        shape = self._shape(args) if self._shape else getattr(args, self._names[0]).shape[:-1]
        arrays = {name: (*broadcast_axes(own[:-1], shape), None) for name, own in _shapes(args, self._names).items()}
        arrays |= {
            name: broadcast_axes(own, shape)
            for name, own in _shapes(args, self._per_row).items()
            if len(own) <= len(shape)
        }

        def first_row(offset: Offset, full_shape: Size | None, shape: Shape) -> Origin:
            if full_shape is None:
                return first_position(offset, shape, self._positions_each(args))
            return origin_of(offset, full_shape, shape)

        multiples = tuple(NEVER_CUT if axis else 1 for axis in range(len(shape)))
        return Split(shape, multiples, arrays, _result_axes(results, shape), first_row)


class Reduce:
    """Any box of the arrays `names`, which have one shape, is a piece. See `Split` for `merge` and `through`.

    If the call has an `axis`, the results' first axis runs along it.
    """

    def __init__(
        self,
        *names: str,
        merge: Callable[..., Sequence[Any]] | None = None,
        through: tuple[Any, Callable[..., Sequence[Any]]] | None = None,
    ) -> None:
        self._names, self._merge, self._through = names, merge, through

    def __call__(self, args: Any, results: Sequence[Any]) -> Split:
        shape, axis = getattr(args, self._names[0]).shape, getattr(args, "axis", None)
        kept = () if axis is None else (Along(axis % len(shape)),)
        axes = [(*kept, *[None] * (len(result.shape) - len(kept))) for result in results]
        arrays = dict.fromkeys(self._names, broadcast_axes(shape, shape))
        return Split(shape, (1,) * len(shape), arrays, axes, merge=self._merge, through=self._through)


def uncut(args: Any, results: Sequence[Any]) -> Split:
    """The split of an operation that is always one piece."""
    return Split((), (), {}, [(None,) * len(result.shape) for result in results])


def add_parts(*parts: Any) -> list[Any]:
    """The `merge` of results that add up."""
    return [part.sum(0) for part in parts]
