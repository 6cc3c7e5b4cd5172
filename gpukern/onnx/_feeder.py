"""From the user's batches to those that the model runs on: matched to its inputs, cut to size, and unpadded."""

import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from .._core.files import reading
from ._evidence import rows_ignore_neighbours, rows_stand_alone, shows, takes_only
from ._inputs import Arrays, Feed, NamedBatches, as_array, converted, fits, keys_for, require_shape, rows_of
from ._model import Model
from ._padding import Padding

# A token becomes thousands of activations, so the default batch is small: one picture, or a few sentences.
BATCH_VALUES = 2**12
# The floats on which a model is asked about its rows. One row may affect only others that are far from it.
_FLOATS_TRIED = 2**18
_NOT_A_BATCH_AXIS = "the model's results show that its rows affect each other, so axis 0 is not a batch axis"


class Feeder:
    """A free axis 0 is cut into `batch_size` rows: with 0 never, and with None to about BATCH_VALUES values.

    `advance` is told of each share of a source that has been fed.
    """

    def __init__(
        self, model: Model, batch_size: int | None = 0, advance: Callable[[str, float], None] = lambda *_: None
    ) -> None:
        self._model = model
        self._inputs = model.inputs
        self._batch_size = batch_size
        self._advance = advance
        self.padding = Padding(model)
        self._weights = {tensor.name for tensor in model.proto.graph.initializer}
        self._left_out: set[str] = set()
        # Whether axis 0 is a batch axis, once the model has shown it.
        self._is_batched: bool | None = None
        self._has_tried_a_size = False
        lengths = {shape[0] if shape else "any" for _, shape in self._inputs.values() if shape != ()}
        self._is_free = all(isinstance(length, str) for length in lengths)
        fixed = [length for length in lengths if isinstance(length, int)]
        self._fixed_rows = fixed[0] if len(fixed) == 1 else None

    @property
    def notes(self) -> list[str]:
        names = ", ".join(map(repr, sorted(self._left_out)))
        return [*([f"Left out, as the model has no such input: {names}."] if names else []), *self.padding.notes]

    def check(self, source: str, batch: Mapping[str, Any]) -> None:
        """Refuses wrong names and shapes, without running the model."""
        for label, arrays in self._matched(source, batch):
            with reading(label, keep_type=True):
                if not self._is_one_item(arrays):
                    self._require_shapes(arrays)

    def feeds(self, batches: NamedBatches, purpose: str) -> Iterator[tuple[str, Feed]]:
        """The batches that hold values. There must be one."""
        found, cause = False, ""
        for source, batch in batches:
            matched = self._matched(source, batch)
            for label, arrays in matched:
                for piece_label, feed, share in self._pieces(label, arrays):
                    if feed and not any(array.size for array in feed.values()):
                        cause = cause or f"{source} is empty, and "
                        continue
                    found = True
                    yield from ((piece_label, unpadded) for unpadded in self.padding.removed(piece_label, feed))
                    self._advance(source, share / len(matched))
        if not found:
            raise ValueError(f"{cause}there are no batches to {purpose} on")

    def can_cut(self, arrays: Mapping[str, Any]) -> bool:
        """Whether any rows of these arrays give alone what they give together."""
        rows = self.free_rows(arrays)
        if rows < 2:
            return False
        if self._is_batched is not None:
            return self._is_batched
        has_tokens = any(dtype.kind != "f" for dtype, _ in self._inputs.values())
        count = np.clip((BATCH_VALUES if has_tokens else _FLOATS_TRIED) * rows // _values_in(arrays), 2, rows)
        feed = self._read(arrays, np.linspace(0, rows - 1, count).astype(np.intp))
        is_batched = shows(self._model, lambda run: rows_stand_alone(run, feed, count)) is not None
        # Rows that are all alike say nothing of other rows.
        if not is_batched or any((array != array[0]).any() for array in feed.values()):
            self._is_batched = is_batched
        return is_batched

    def free_rows(self, arrays: Mapping[str, Any]) -> int:
        """The length of axis 0 if all inputs share it and the model leaves it free, and otherwise 1."""
        lengths = {array.shape[0] if array.shape else 1 for array in arrays.values()}
        return lengths.pop() if self._is_free and len(lengths) == 1 else 1

    def _matched(self, source: str, batch: Mapping[str, Any]) -> list[tuple[str, Arrays]]:
        with reading(source, keep_type=True):
            batches = keys_for(batch, self._inputs)
            unused = set(batch) - {key for keys in batches for key in keys.values()}
            if stored := unused & self._weights:
                raise ValueError(f"{min(stored)!r} is a weight that the model stores, and cannot be fed; leave it out")
            self._left_out.update(map(str, unused))
            return [
                (
                    f"{source}: array {min(keys.values())!r}" if len(batches) > 1 else source,
                    {name: as_array(batch[key]) for name, key in keys.items()},
                )
                for keys in batches
            ]

    def _pieces(self, source: str, arrays: Arrays) -> Iterator[tuple[str, Feed, float]]:
        """Each piece's name, its arrays, and its share of the whole."""
        with reading(source, keep_type=True):
            if self._is_one_item(arrays):
                arrays = self._as_one_row(arrays)
            self._require_shapes(arrays)
            rows = _shared_rows(arrays)
            step = rows and (self._fixed_rows or self._step(arrays, rows))
        for start in range(0, rows, step) if step else [0]:
            label = f"{source}, in the batch from row {start}" if start else source
            with reading(label, keep_type=True):
                feed = self._read(arrays, slice(start, start + step) if step else slice(None))
                if self._fixed_rows and 0 < rows - start < self._fixed_rows:
                    feed = self._filled(feed, rows - start, self._fixed_rows)
            yield label, feed, min(step, rows - start) / rows if step else 1

    def _read(self, arrays: Mapping[str, Any], rows: slice | np.ndarray) -> Feed:
        return {
            name: converted(name, array[rows if array.shape else ...], self._inputs[name].dtype)
            for name, array in arrays.items()
        }

    def _require_shapes(self, arrays: Arrays) -> None:
        any_rows_fit = self._fixed_rows and _shared_rows(arrays)
        for name, array in arrays.items():
            wanted = self._inputs[name].shape
            if not (any_rows_fit and wanted and fits(array.shape, ("any", *wanted[1:]))):
                require_shape(name, array.shape, wanted)

    def _step(self, arrays: Arrays, rows: int) -> int:
        """The rows to run at once, where the model does not fix them."""
        if self._batch_size == 0 or self.free_rows(arrays) != rows:
            return rows
        step = self._batch_size or max(1, BATCH_VALUES * rows // _values_in(arrays))
        # A vector may be one signal rather than many samples.
        if step >= rows or (self._batch_size is None and all(len(array.shape) == 1 for array in arrays.values())):
            return rows
        if self.can_cut(arrays):
            return step
        if self._takes_only(arrays, self._batch_size or 1):
            return self._fixed_rows or rows
        if self._batch_size:
            raise ValueError(f"--batch-size cannot cut it: {_NOT_A_BATCH_AXIS}; drop the option, or save smaller files")
        return rows

    def _takes_only(self, arrays: Arrays, rows: int) -> bool:
        """Whether the model needs that many rows after all. It is then fed as if it had declared so."""
        if not self._has_tried_a_size:
            self._has_tried_a_size, feed = True, self._read(arrays, slice(2 * rows))
            if shows(self._model, lambda run: takes_only(run, feed, rows)) is not None:
                self._is_free, self._fixed_rows, self._is_batched = False, rows, None
        return not self._is_free

    def _is_one_item(self, arrays: Arrays) -> bool:
        """Whether they have all of the model's axes but the first, as one picture or one sentence has."""
        shapes = [(array.shape, wanted) for name, array in arrays.items() if (wanted := self._inputs[name].shape)]
        lack_an_axis = all(fits(shape, wanted[1:]) for shape, wanted in shapes)
        return lack_an_axis and any(shape for shape, _ in shapes) and bool(self._is_free or self._fixed_rows)

    def _as_one_row(self, arrays: Arrays) -> Arrays:
        row: Arrays = {name: x[...][None] if self._inputs[name].shape else x for name, x in arrays.items()}
        if self._is_free:
            # One sequence, for a model that has time on axis 0, would become a batch of single steps.
            feed = self._read(row, slice(None))
            pair = {name: np.concatenate([x, np.roll(x, 1, -1)]) if x.ndim else x for name, x in feed.items()}
            if self._is_batched or not self._takes_only(dict(pair), 1):
                fault = "an axis is missing"
                self._require_batched(lambda run: rows_stand_alone(run, pair, 2), fault, "add the axis")
        return row

    def _filled(self, feed: Feed, rows: int, size: int) -> Feed:
        """A short batch, with its rows repeated, which adds no value that was not there."""
        fault = f"it has {rows} row(s) where the model takes {size}"
        self._require_batched(lambda run: rows_ignore_neighbours(run, feed, rows, size), fault, "give whole inputs")
        return rows_of(feed, np.arange(size) % rows)

    def _require_batched(self, test: Callable[..., bool], fault: str, advice: str) -> None:
        if self._is_batched is None:
            self._is_batched = shows(self._model, test) is not None
        if not self._is_batched:
            shapes = ", ".join(f"{name} {shape}" for name, (_, shape) in self._inputs.items()).replace("'", "")
            raise ValueError(f"{fault}, and {_NOT_A_BATCH_AXIS}; {advice}, to fit {shapes}")


def _shared_rows(arrays: Arrays) -> int:
    """The length of axis 0 in all the arrays that have one, or 0 if they differ."""
    lengths = {array.shape[0] for array in arrays.values() if array.shape}
    return lengths.pop() if len(lengths) == 1 else 0


def _values_in(arrays: Mapping[str, Any]) -> int:
    return max(1, sum(math.prod(array.shape) for array in arrays.values()))
