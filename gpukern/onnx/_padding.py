"""Keeping padding out of the ranges. Its activations can be far louder than any real token's, and reach no result."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from ._evidence import Run, agree, differences, shows, tolerance_of
from ._inputs import DeclaredInput, Feed
from ._model import Model

_ROWS_TRIED = 4
# A mask that is added to the scores holds this or less for padding, and 0 for a token.
_MILDEST_PENALTY = -1e4


@dataclasses.dataclass(frozen=True)
class _Padded:
    """A batch, taken to be padded wherever its input `mask`, of shape (rows, 1..., length), is not `token_mark`."""

    feed: Feed
    mask: str
    token_mark: int
    # The inputs that have an entry for each token, and the axis of the tokens.
    token_axes: Mapping[str, int]

    @property
    def is_token(self) -> np.ndarray:
        return np.asarray(self.feed[self.mask] == self.token_mark).reshape(len(self.feed[self.mask]), -1)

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
                result.append(feed | {name: feed[name].compress(is_token, a) for name, a in self.token_axes.items()})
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
    """Any input with a mask's shape and values may be one. The model is asked once for each side on which one pads."""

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
            if None in remedies.values() and _is_named_as_a_mask(mask):
                notes.append(f"Places that {mask!r} masks were counted, as the model's results depend on them.")
        return notes

    def _removed(self, source: str, feed: Feed, mask: str) -> list[Feed]:
        marks, known = feed[mask], self._remedies[mask]
        if len(feed) < 2 or not _may_be_a_mask(marks):
            return [feed]
        if marks.min() == marks.max():
            is_all_padding = any(remedy and remedy.token_mark != marks.max() for remedy in known.values())
            return [] if is_all_padding else [feed]
        axes = _token_axes(feed, mask, self._inputs)
        if len(axes) < 2:
            return [feed]
        # Trimming on the left moves the tokens, which changes more models' results than trimming on the right.
        sides = bool((marks[..., 1:] < marks[..., :-1]).any()), bool((marks[..., 1:] > marks[..., :-1]).any())
        if sides not in known:
            number = shows(self._model, *(functools.partial(_serves, r, feed, mask, axes) for r in _REMEDIES))
            known[sides] = None if number is None else _REMEDIES[number]
        if (remedy := known[sides]) is None:
            return [feed]
        self.example = self.example or (source, feed)
        return remedy.apply(_Padded(feed, mask, remedy.token_mark, axes))


def _serves(remedy: _Remedy, feed: Feed, mask: str, token_axes: Mapping[str, int], run: Run) -> bool:
    """Where no token affects another, any places could be dropped unnoticed, so only the mask's name can say."""
    batch = _Padded(feed, mask, remedy.token_mark, token_axes)
    is_usual = remedy.token_mark == 1 and _is_named_as_a_mask(mask) and "pad" not in mask.lower()
    if not batch.is_token.any():
        return False
    return remedy.changes_nothing(batch, run) and (is_usual or batch.mask_hides_something(run))


def _may_be_a_mask(x: np.ndarray) -> bool:
    if x.ndim < 2 or not x.size or x.shape[-1] == 1 or x.size != len(x) * x.shape[-1]:
        return False
    others = x[x != 0]
    return bool((others == 1).all() or (x.dtype.kind == "f" and (others <= _MILDEST_PENALTY).all()))


def _is_named_as_a_mask(name: str) -> bool:
    return "mask" in name.lower()


def _token_axes(feed: Feed, mask: str, inputs: Mapping[str, DeclaredInput]) -> dict[str, int]:
    """The axes that the model declares as it does the mask's length. If there are none, any free ones as long."""
    rows, *_, length = feed[mask].shape
    declared = {name: inputs[name].shape or ("any",) * x.ndim for name, x in feed.items()}
    as_long = [
        (name, axis)
        for name, x in feed.items()
        # The first of an input's axes wins.
        for axis in reversed(range(1, x.ndim))
        if (len(x), x.shape[axis]) == (rows, length)
    ]
    alike = {name: axis for name, axis in as_long if declared[name][axis] == declared[mask][-1]}
    free = {name: axis for name, axis in as_long if isinstance(declared[name][axis], str)}
    return alike if len(alike) > 1 else alike | free
