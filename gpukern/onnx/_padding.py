"""Keeping padding out of the ranges. Its activations can be far louder than any real token's, and reach no result."""

import dataclasses
import functools
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from ._evidence import Run, agree, differences, shows, tolerance_of
from ._inputs import Feed
from ._model import Model

# Each input's shape in the model, where a free length is its name.
_Declared: TypeAlias = Mapping[str, tuple[int | str, ...]]
_ROWS_TRIED = 4
# A mask that is added to the scores holds this or less for padding, and 0 for a token.
_MILDEST_PENALTY = -1e4
# Any small integers look like lengths, and a model that never looks ahead cannot show otherwise, so the name must say.
_NAME_OF_LENGTHS = re.compile(r"(?!.*(past|cache|max|min)).*len(gth)?s?", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class _Padded:
    """A batch, taken to be padded wherever the marks of its input `mask` are not `token_mark`."""

    feed: Feed
    mask: str
    token_mark: int
    # The inputs that have an entry for each token, and the axis of the tokens.
    token_axes: Mapping[str, int]

    @property
    def is_token(self) -> np.ndarray:
        name, axis = next(iter(self.token_axes.items()))
        return np.asarray(_marks(self.feed[self.mask], self.feed[name].shape[axis]) == self.token_mark)

    def rows(self, rows: np.ndarray | list[int]) -> "_Padded":
        shared = self.feed[self.mask].shape[:1]
        feed = {name: x[rows] if x.shape[:1] == shared else x for name, x in self.feed.items()}
        return dataclasses.replace(self, feed=feed)

    def shortest_first(self) -> np.ndarray:
        """The rows that have a token."""
        lengths = self.is_token.sum(1)
        return np.argsort(lengths, kind="stable")[np.count_nonzero(lengths == 0) :]

    def trimmed(self) -> list[Feed]:
        """Each row that has a token, alone and without its padding."""
        result = []
        for row, is_token in enumerate(self.is_token):
            if is_token.any():
                feed = self.rows([row]).feed
                cut = {name: feed[name].compress(is_token, axis) for name, axis in self.token_axes.items()}
                if _is_square(feed[self.mask]):
                    cut[self.mask] = feed[self.mask].compress(is_token, -1).compress(is_token, -2)
                result.append(feed | cut)
        return result

    def overwritten(self) -> list[Feed]:
        """For a model of fixed shape: the padding stays masked, but holds copies of its row's tokens."""
        has_a_token = np.asarray(self.is_token.any(1))
        filled = self.rows(np.where(has_a_token, np.arange(len(has_a_token)), has_a_token.argmax()))
        for row, is_token in enumerate(filled.is_token):
            places = np.arange(len(is_token))
            places[~is_token] = np.resize(places[is_token], np.count_nonzero(~is_token))
            for name in self.token_axes.keys() - {self.mask}:
                filled.feed[name][row] = filled.feed[name][row].take(places, self.token_axes[name] - 1)
        return [filled.feed]

    def trimming_changes_nothing(self, run: Run) -> bool:
        few = self.rows(self.shortest_first()[:_ROWS_TRIED])
        pieces = [run(feed) for feed in few.trimmed()]
        wholes = run(few.feed)
        return all(
            agree(_part_of(whole, part.shape, few.is_token, row), part, tolerance)
            for whole, tolerance, *parts in zip(wholes, map(tolerance_of, wholes), *pieces, strict=True)
            for row, part in enumerate(parts)
        )

    def overwriting_changes_nothing(self, run: Run) -> bool:
        return self._only_padding_differs(run, lambda batch: batch.overwritten()[0])

    def hides_padding_from_all(self) -> bool:
        """A square mask's diagonal marks padding only if no place attends to it. A graph without loops does not."""
        mask, is_token = self.feed[self.mask], self.is_token
        is_seen = (mask == self.token_mark).reshape(len(mask), -1, mask.shape[-1]).any(1)
        return not (is_seen & ~is_token).any()

    def mask_hides_something(self, run: Run) -> bool:
        unmasked = {self.mask: np.full_like(self.feed[self.mask], self.token_mark)}
        return not self._only_padding_differs(run, lambda batch: batch.feed | unmasked)

    def _only_padding_differs(self, run: Run, change: Callable[["_Padded"], Feed]) -> bool:
        # With all rows alike, it does not matter which axis of a result runs along them.
        alike = self.rows(np.repeat(self.shortest_first()[0], len(self.is_token)))
        is_token = alike.is_token[0]

        def without_padding(x: np.ndarray) -> np.ndarray:
            for axis, length in enumerate(x.shape):
                if length and length % len(is_token) == 0:
                    x = x.compress(np.resize(is_token, length), axis)
            return x

        pairs = zip(map(without_padding, run(alike.feed)), map(without_padding, run(change(alike))), strict=True)
        return not any(differences(before, after, tolerance_of(before)).any() for before, after in pairs)


def _part_of(whole: np.ndarray, shape: tuple[int, ...], is_token: np.ndarray, row: int) -> np.ndarray:
    """The part of a padded batch's result that one row gives, with `shape`, when it is trimmed."""
    rows, length = is_token.shape
    tokens = np.flatnonzero(is_token[row])
    places = {(is_token.size, len(tokens)): row * length + tokens, (length, len(tokens)): tokens, (rows, 1): [row]}
    for axis, lengths in enumerate(zip(whole.shape, shape, strict=True)):
        if lengths[0] != lengths[1] and lengths in places:
            whole = whole.take(places[lengths], axis)
    return whole


class _Remedy(NamedTuple):
    token_mark: int
    apply: Callable[[_Padded], list[Feed]]
    changes_nothing: Callable[[_Padded, Run], bool]


_REMEDIES = [
    _Remedy(token_mark, *functions)
    for token_mark in (1, 0)
    for functions in (
        (_Padded.trimmed, _Padded.trimming_changes_nothing),
        (_Padded.overwritten, _Padded.overwriting_changes_nothing),
    )
]


class Padding:
    """Any input with a mask's shape and values may be one, and so may the rows' lengths.

    The model is asked once for each side on which one pads.
    """

    def __init__(self, model: Model) -> None:
        self._model, self._inputs = model, model.inputs
        self._remedies: dict[str, dict[tuple[bool, bool], _Remedy | None]] = {name: {} for name in self._inputs}
        # A batch as it was before its padding was removed.
        self.example: tuple[str, Feed] | None = None

    def removed(self, source: str, feed: Feed) -> list[Feed]:
        feeds = [feed]
        for mask in self._inputs:
            feeds = [piece for feed in feeds for piece in self._removed(source, feed, mask)]
        return feeds

    @property
    def notes(self) -> list[str]:
        notes = []
        for mask, remedies in self._remedies.items():
            if any(remedies.values()):
                notes.append(f"The padding that {mask!r} marks was left out.")
            if None in remedies.values() and (_is_named_as_a_mask(mask) or _NAME_OF_LENGTHS.fullmatch(mask)):
                notes.append(f"Places that {mask!r} masks were counted, as the model's results depend on them.")
        return notes

    def _removed(self, source: str, feed: Feed, mask: str) -> list[Feed]:
        given, known = feed[mask], self._remedies[mask]
        if len(feed) < 2 or not (_may_be_a_mask(given) or _may_be_lengths(mask, given)):
            return [feed]
        declared = {name: self._inputs[name].shape or ("any",) * x.ndim for name, x in feed.items()}
        time_first = _with_rows_second(feed, mask, declared)
        declared |= {name: (declared[name][1], declared[name][0], *declared[name][2:]) for name in time_first}
        by_row = _swapped(feed, time_first)
        found = (
            (given.shape[-1], declared[mask][-1]) if _may_be_a_mask(given) else _measured_by(by_row, given, declared)
        )
        if found is None:
            return [feed]
        length, declared_as = found
        axes = _token_axes(by_row, mask, length, declared_as, declared)
        marks = _marks(given, length)
        if marks.min() == marks.max():
            is_all_padding = any(remedy and remedy.token_mark != marks.max() for remedy in known.values())
            return [] if is_all_padding else [feed]
        if not axes.keys() - {mask}:
            return [feed]
        # Trimming on the left moves the tokens, which changes more models' results than trimming on the right.
        sides = bool((marks[..., 1:] < marks[..., :-1]).any()), bool((marks[..., 1:] > marks[..., :-1]).any())
        if sides not in known:

            def serves(remedy: _Remedy, run: Run) -> bool:
                return _serves(remedy, by_row, mask, axes, lambda own: run(_swapped(own, time_first)))

            number = shows(self._model, *(functools.partial(serves, remedy) for remedy in _REMEDIES))
            known[sides] = None if number is None else _REMEDIES[number]
        if (remedy := known[sides]) is None:
            return [feed]
        batch = _Padded(by_row, mask, remedy.token_mark, axes)
        if _is_square(given) and not batch.hides_padding_from_all():
            return [feed]
        self.example = self.example or (source, feed)
        return [_swapped(piece, time_first) for piece in remedy.apply(batch)]


def _serves(remedy: _Remedy, feed: Feed, mask: str, token_axes: Mapping[str, int], run: Run) -> bool:
    """Where no token affects another, any places could be dropped unnoticed, so only the mask's name can say."""
    batch = _Padded(feed, mask, remedy.token_mark, token_axes)
    is_usual = remedy.token_mark == 1 and _is_named_as_a_mask(mask) and "pad" not in mask.lower()
    if not batch.is_token.any():
        return False
    if _may_be_lengths(mask, feed[mask]):
        return remedy.token_mark == 1 and remedy.changes_nothing(batch, run)
    return (
        batch.hides_padding_from_all()
        and remedy.changes_nothing(batch, run)
        and (is_usual or batch.mask_hides_something(run))
    )


def _may_be_a_mask(x: np.ndarray) -> bool:
    if x.ndim < 2 or not x.size or x.shape[-1] == 1 or not (x.size == len(x) * x.shape[-1] or _is_square(x)):
        return False
    others = x[x != 0]
    return bool((others == 1).all() or (x.dtype.kind == "f" and (others <= _MILDEST_PENALTY).all()))


def _is_square(mask: np.ndarray) -> bool:
    return bool(mask.ndim > 2 and mask.shape[-1] == mask.shape[-2] > 1)


def _may_be_lengths(name: str, x: np.ndarray) -> bool:
    is_one_for_each_row = x.ndim > 0 and x.size == len(x) > 0
    return bool(is_one_for_each_row and x.dtype.kind in "iu" and x.min() >= 0 and _NAME_OF_LENGTHS.fullmatch(name))


def _marks(mask: np.ndarray, length: int) -> np.ndarray:
    """(rows, length), from a mask of (rows, 1..., length) or (rows, ..., length, length), or from the rows' lengths."""
    if mask.size == len(mask):
        return np.arange(length) < mask.reshape(-1, 1)
    if _is_square(mask):
        mask = mask.diagonal(0, -2, -1)
    return mask.reshape(len(mask), -1, length)[:, 0]


def _with_rows_second(feed: Feed, mask: str, declared: _Declared) -> list[str]:
    """The inputs of a model that has time on axis 0, as PyTorch's recurrent layers and transformers do by default."""
    rows, others = len(feed[mask]), {name: x.shape for name, x in feed.items() if name != mask and x.ndim > 1}
    second = [
        name
        for name, shape in others.items()
        if shape[1] == rows and (shape[0] != rows or declared[name][1] == declared[mask][0] != declared[name][0])
    ]
    return [] if any(shape[0] == rows and name not in second for name, shape in others.items()) else second


def _swapped(feed: Feed, names: list[str]) -> Feed:
    return feed | {name: np.ascontiguousarray(feed[name].swapaxes(0, 1)) for name in names}


def _measured_by(feed: Feed, lengths: np.ndarray, declared: _Declared) -> tuple[int, int | str] | None:
    """The length of the first axis that can hold the rows, and how it is declared. Fixed ones come second."""
    axes = [
        (x.shape[axis], declared[name][axis])
        for name, x in feed.items()
        for axis in range(1, x.ndim)
        if len(x) == len(lengths)
    ]
    axes = [axis for axis in axes if isinstance(axis[1], str)] or axes
    return next((axis for axis in axes if axis[0] >= max(lengths.max(), 2)), None)


def _is_named_as_a_mask(name: str) -> bool:
    return "mask" in name.lower()


def _token_axes(feed: Feed, mask: str, length: int, declared_as: int | str, declared: _Declared) -> dict[str, int]:
    """The axes that the model declares as it does the mask's length. If there are none, any free ones as long."""
    rows = len(feed[mask])
    as_long = [
        (name, axis)
        for name, x in feed.items()
        # The first of an input's axes wins.
        for axis in reversed(range(1, x.ndim))
        if (len(x), x.shape[axis]) == (rows, length)
    ]
    alike = {name: axis for name, axis in as_long if declared[name][axis] == declared_as}
    free = {name: axis for name, axis in as_long if isinstance(declared[name][axis], str)}
    return alike if alike.keys() - {mask} else alike | free
