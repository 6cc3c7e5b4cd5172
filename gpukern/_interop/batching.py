"""A call under vmap. Each item gets what a call of its own would, but for the noise.

Each item draws noise of its own, as if the mapped axis were axis 0 of the whole. The exceptions are a key that is
mapped too, and a vmap that asks for the same noise in every item.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

from .._core import arguments
from .._core.arguments import Shape
from .._core.operation import KEY_STEP, Call, Description, Spec, describe
from .._core.shapes import is_contiguous
from .._core.shards import corner_of
from .._core.splits import NEVER_CUT, Along, Axes, Split
from ..backends.interface import Array
from . import cache
from .kinds import layout_of

# Among a vmap's mapped names, it says that every item draws the same noise.
SAME_NOISE = "the same noise"


def _spec_of(name: str, array: Any) -> Spec:
    layout = layout_of(name, array)
    return Spec(layout.shape, layout.dtype)


def _empty(like: Array, spec: Spec) -> Array:
    return layout_of("an array", like).kind.empty(like, spec.shape, spec.dtype)


def _assign(target: Array, source: Array) -> None:
    layout_of("an array", target).kind.assign(target, source)


def mapped(call: Call, length: int, names: Sequence[str]) -> Call:
    """The call inside one more vmap, whose axis is now the first of the arrays `names`."""
    return call.changed(batch=((length, tuple(names)), *call.batch))


def _depth(call: Call, name: str) -> int:
    """How many of the vmaps map this array."""
    return sum(name in names for _, names in call.batch)


def _describe_item(call: Call, spec_of: Callable[[str, Any], Spec]) -> Description:
    arrays = call.arrays.copy()
    for name, value in arrays.items():
        if depth := _depth(call, name):
            shape, dtype = spec_of(name, value)[:2]
            arrays[name] = Spec(shape[depth:], dtype)
    return describe(call.changed(arrays=arrays), lambda name, own: own if type(own) is Spec else spec_of(name, own))


def result_specs(call: Call, spec_of: Callable[[str, Any], Spec]) -> list[Spec]:
    lengths = tuple(length for length, _ in call.batch)
    return [Spec((*lengths, *spec.shape), spec.dtype) for spec in _describe_item(call, spec_of).results]


def execute(call: Call, into: Sequence[Array]) -> None:
    """Fills `into` from a call on arrays that have memory, which may have a batch."""
    if not call.batch:
        cache.execute(call, into)
        return
    if not all(length for length, _ in call.batch):
        return
    for level, (length, names) in enumerate(call.batch):
        if KEY_STEP in names or SAME_NOISE in names:
            for index in range(length):
                execute(_item(call, level, index), [array[(*[slice(None)] * level, index, ...)] for array in into])
            return
    length = math.prod(length for length, _ in call.batch)
    dense = list(map(_dense, into))
    flat = _one_level(call)
    results = [array.reshape(length, *array.shape[len(call.batch) :]) for array in dense]
    split = _describe_item(flat, _spec_of).split
    if call.op.sees_places:
        item_shape = split.shape if call.full_shape is None else arguments.shape_of("full_shape", call.full_shape)
        flat = flat.changed(static=flat.static | {"item_size": math.prod(item_shape)})
    if whole := _as_one_call(flat, split):
        _execute_at_once(whole, split, results)
    else:
        _execute_each(flat, split, results)
    for array, result in zip(into, dense, strict=True):
        if result is not array:
            _assign(array, result)


def _item(call: Call, level: int, index: int) -> Call:
    """The call on item `index` of the vmap at `level`, with the other vmaps still around it."""
    arrays = call.arrays.copy()
    for name in arrays.keys() & call.batch[level][1]:
        before = sum(name in names for _, names in call.batch[:level])
        arrays[name] = arrays[name][(*[slice(None)] * before, index, ...)]
    return call.changed(arrays=arrays, batch=call.batch[:level] + call.batch[level + 1 :])


def _dense(array: Array) -> Array:
    layout = layout_of("an array", array)
    if is_contiguous(layout.shape, layout.strides, layout.dtype.itemsize):
        return array
    copy = _empty(array, Spec(layout.shape, layout.dtype))
    _assign(copy, array)
    return copy


def _expanded(array: Array, own: Sequence[int], shape: Sequence[int]) -> Array:
    """A dense `array`, seen with shape `own` and broadcast to `shape`."""
    result = source = _dense(array).reshape(tuple(own))
    if tuple(own) != tuple(shape):
        result = _empty(source, _spec_of("an array", source)._replace(shape=tuple(shape)))
        _assign(result, source)
    return result


def _one_level(call: Call) -> Call:
    """Nested vmaps as one, whose length is the product of theirs."""
    lengths = [length for length, _ in call.batch]
    arrays = call.arrays.copy()
    names = tuple(name for name in arrays if _depth(call, name))
    for name in names:
        rest = arrays[name].shape[_depth(call, name) :]
        own = [length if name in level else 1 for length, level in call.batch]
        arrays[name] = _expanded(arrays[name], (*own, *rest), (*lengths, *rest)).reshape(math.prod(lengths), *rest)
    return call.changed(arrays=arrays, batch=((math.prod(lengths), names),))


def _can_join(call: Call, split: Split) -> bool:
    """Whether items that follow one another along axis 0 give, in one call, what each would alone."""
    if split.merge or split.through or split.totals:
        # A reduction would mix the items.
        return False
    if call.full_shape is not None or split.results[0][:1] != _first_axis(split.shape):
        return False
    # An item must end where a cut may fall.
    return not split.shape or (split.multiples[0] != NEVER_CUT and split.shape[0] % split.multiples[0] == 0)


def _spans_first_axis(axes: Axes | None, shape: Shape) -> bool:
    return bool(shape and axes and axes[0] and axes[0].axis == 0)


def _must_repeat(axes: Axes | None, shape: Shape, gives_the_shape: bool) -> bool:
    """Whether an input that is not mapped needs a copy for each item, when items of `shape` are joined."""
    if gives_the_shape:
        return True
    if shape:
        return _spans_first_axis(axes, shape)
    # An item is one row, so the joined call has a new first axis, and every array of rows needs it.
    return bool(axes)


def _as_one_call(call: Call, split: Split) -> Call | None:
    """The items joined along their axis 0, which undoes a cut there. None if they cannot be."""
    if not _can_join(call, split):
        return None
    ((length, mapped_names),) = call.batch
    shape, arrays = split.shape, call.arrays.copy()
    for place, (name, wanted) in enumerate(call.op.inputs.items()):
        array, axes, is_mapped = arrays[name], split.arrays.get(name), name in mapped_names
        if not (is_mapped or _must_repeat(axes, shape, gives_the_shape=place == 0 and not wanted.broadcasts)):
            continue
        if axes is None:
            return None
        item = array.shape[1:] if is_mapped else array.shape
        own = (length if is_mapped else 1, *item)
        if wanted.broadcasts:
            own = (own[0], *[1] * (len(shape) - len(item)), *item)
            item = shape
        elif shape and not _spans_first_axis(axes, shape):
            return None
        array = _expanded(array, own, (length, *item))
        arrays[name] = array.reshape(length * item[0], *item[1:]) if shape else array
    rows_each = shape[0] if shape else 1
    offset = arguments.integer("offset", call.offset) * rows_each
    return call.changed(arrays=arrays, batch=(), piece=(length * rows_each, *shape[1:]), offset=offset)


def _first_axis(shape: Sequence[int]) -> tuple[Along, ...]:
    return (Along(0),) if shape else ()


def _execute_at_once(whole: Call, split: Split, results: Sequence[Array]) -> None:
    specs = describe(whole, _spec_of).results
    shared = [math.prod(spec.shape) != math.prod(result.shape) for spec, result in zip(specs, results, strict=True)]
    into = [
        _empty(result, spec) if is_shared else result.reshape(spec.shape)
        for spec, result, is_shared in zip(specs, results, shared, strict=True)
    ]
    cache.execute(whole, into)
    # A result such as a given global scale is the same for every item.
    for result, array, is_shared in zip(results, into, shared, strict=True):
        if is_shared:
            _assign(result, array)


def _execute_each(call: Call, split: Split, results: Sequence[Array]) -> None:
    length = call.batch[0][0]
    for index in range(length):
        cache.execute(_placed(_item(call, 0, index), split, index, length), [array[index, ...] for array in results])


def _placed(item: Call, split: Split, index: int, length: int) -> Call:
    """Items follow one another along axis 0 of the whole, each with its padding."""
    if item.stream is None and not item.op.sees_places:
        return item
    if not split.shape:
        return item.changed(offset=arguments.integer("offset", item.offset) + index)
    multiple = split.multiples[0] or 1
    if item.full_shape is None:
        place = arguments.integer("offset", item.offset) + index
        return item.changed(offset=place * (split.shape[0] + -split.shape[0] % multiple))
    (first, *corner), (rows, *whole) = corner_of(item.offset, item.full_shape, split.shape)
    stride = rows + -rows % multiple
    return item.changed(offset=(index * stride + first, *corner), full_shape=(index * stride + rows, *whole))
